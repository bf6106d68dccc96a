"""Finds the daemons in the process table, and makes a workload of each model that they have loaded."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from agent.common.jobs import Clock
from agent.host.entries import Entry
from agent.host.inspection import Inspector, ProcessInfo
from agent.host.matching import classify_model
from agent.host.models.daemon import Daemon
from agent.host.models.servers import SERVERS
from agent.node.commands import runtime_of
from agent.policy.workload import Role

Table = Mapping[int, ProcessInfo]


class Catalog:
    def __init__(
        self,
        entries: Sequence[Entry],
        discover: bool,
        inspector: Inspector,
        on_change: Callable[[], None],
        clock: Clock,
    ) -> None:
        self._entries = entries
        self._discover = discover
        self._inspector = inspector
        self._on_change = on_change
        self._clock = clock
        self._has_model_entries = any(entry.model for entry in entries)
        self._daemons: dict[str, tuple[ProcessInfo, Daemon]] = {}  # by key. One stays a daemon once it is known

    @property
    def daemons(self) -> list[tuple[ProcessInfo, Daemon]]:
        return list(self._daemons.values())

    def daemon_of(self, child: ProcessInfo) -> Daemon | None:
        return next((daemon for info, daemon in self.daemons if info.process.pid == child.origin.parent), None)

    def knows_of(self, entry: Entry) -> bool:
        """Whether a daemon has a model that the entry names, loaded or not."""
        return bool(entry.model) and any(
            entry.matches(info.argv, names) for info, daemon in self.daemons for names in daemon.names.values()
        )

    def update(self, table: Table) -> None:
        """May wait a moment for the name of a new model."""
        children = _children(table)
        daemons = {}
        for pid, info in table.items():
            if info.argv and (daemon := self._daemon(info, table, children[pid])):
                daemons[info.key] = (info, daemon)
                ids = {child.key: daemon.server.model_id(child.argv) for child in children[pid]}
                daemon.refresh_if_due({key: model_id for key, model_id in ids.items() if model_id})
        self._daemons = daemons

    def split(self, table: Table) -> Table:
        """The table with each daemon and model marked for what it is. Any thread may ask: it changes nothing."""
        if not self._daemons:
            return table
        children = _children(table)
        marked = dict(table)
        for known, daemon in self.daemons:
            pid = known.process.pid
            if pid in table and table[pid].key == known.key:
                marked |= {info.process.pid: info for info in self._mark(table[pid], daemon, children[pid], table)}
        return marked

    def _daemon(self, info: ProcessInfo, table: Table, children: list[ProcessInfo]) -> Daemon | None:
        if info.key in self._daemons:
            return self._daemons[info.key][1]
        parent = table.get(info.origin.parent)
        is_about_to_exec = parent and parent.argv == info.argv
        if is_about_to_exec or not (info.match or self._has_model_entries):
            return None
        runtime = runtime_of(info.argv)
        for server in SERVERS:
            if server.runtime == runtime and server.is_daemon(info.argv, [child.argv for child in children]):
                return Daemon(server(info.argv), info.process.pid, self._on_change, self._clock)
        return None

    def _mark(
        self, info: ProcessInfo, daemon: Daemon, children: list[ProcessInfo], table: Table
    ) -> Iterator[ProcessInfo]:
        # An entry for the daemon, or for what launched it, means the whole tree, less the models with an entry.
        owner = _configured_owner(info, table)
        owners_entries = owner.match.entries if owner and owner.match else frozenset()
        if info.workload and not owner:
            yield info.as_workload(replace(info.workload, role=Role.DAEMON, group=""))
        for child in children:
            if not (model_id := daemon.server.model_id(child.argv)):
                continue
            names = daemon.names.get(model_id, ())
            match = classify_model(child.argv, info.argv, model_id, names, self._entries)
            if owner and owner.workload and not names and self._has_model_entries:
                yield owner.as_workload(replace(owner.workload, policy_known=False))  # it may hold a protected model
            if match.entries - owners_entries or (self._discover and not owner):
                yield self._inspector.with_match(child, match)


def _configured_owner(info: ProcessInfo, table: Table) -> ProcessInfo | None:
    """The process itself or its nearest ancestor, if an entry matches it."""
    visited = set()  # an old table can hold a cycle
    ancestor: ProcessInfo | None = info
    while ancestor and ancestor.key not in visited:
        if ancestor.match and ancestor.match.entries:
            return ancestor
        visited.add(ancestor.key)
        ancestor = table.get(ancestor.origin.parent)
    return None


def _children(table: Table) -> dict[int, list[ProcessInfo]]:
    """Only those whose command line is known, as that of every server and worker is."""
    children = defaultdict(list)
    for info in table.values():
        if info.argv:
            children[info.origin.parent].append(info)
    return children
