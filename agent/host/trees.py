"""Groups a host's processes into workloads, each a matched process with its children."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import psutil

from agent.jobs import Clock
from agent.node.cgroups import cgroup_of
from agent.node.processes import UNREADABLE, ProcessTable
from agent.policy.matching import Entry, classify, only_quotes
from agent.policy.workload import SHARED_DAEMONS, Workload


@dataclass(frozen=True, slots=True)
class Seen:
    process: psutil.Process
    parent: int
    workload: Workload | None = None  # what it would be as the root of a tree
    argv: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Tree:
    workload: Workload
    processes: tuple[psutil.Process, ...]  # the root comes first


class Forest:
    def __init__(self, entries: Sequence[Entry], discover: bool, clock: Clock) -> None:
        self._entries, self._discover, self._clock = entries, discover, clock
        self._configured = {entry.group for entry in entries}
        self._table = ProcessTable(self._inspect)
        self._started: dict[str, float] = {}
        self._wrappers: set[str] = set()
        self._own_line: set[int] = {0, 1}
        with suppress(*UNREADABLE):
            self._own_line |= {each.pid for each in (psutil.Process(), *psutil.Process().parents())}

    def scan(self) -> list[Tree]:
        self._table.refresh(self._clock())
        seen = self._table.entries
        self._started = {each.workload.key: each.workload.started_at for each in seen.values() if each.workload}
        self._wrappers = self._wrappers_in(seen, _children(seen))
        return self._trees(seen)

    @property
    def process_count(self) -> int:
        return len(self._table.entries)

    def reread(self, tree: Tree) -> Tree | None:
        """The tree as it is this moment, or None if its root is no longer that workload."""
        trees = self._trees(self._table.current(each.pid for each in tree.processes))
        return next((each for each in trees if each.workload.key == tree.workload.key), None)

    def offspring(self, tree: Tree) -> list[psutil.Process]:
        """Children that these live processes have had since."""
        pids = [each.pid for each in tree.processes]
        seen = self._table.current(())
        members = self._members(pids, tree.workload, seen, _children(seen))[0]
        return [
            each.process for each in members if _is_child_of(each.process, {*pids, *(m.process.pid for m in members)})
        ]

    def _wrappers_in(self, seen: dict[int, Seen], children: dict[int, list[int]]) -> set[str]:
        """One stays a wrapper when its child has gone, or a supervisor would be the next victim."""
        return {
            each.workload.key
            for pid, each in seen.items()
            if each.workload
            if each.workload.key in self._wrappers
            or any(seen[child].workload and only_quotes(each.argv, seen[child].argv) for child in children[pid])
        }

    def _trees(self, seen: dict[int, Seen]) -> list[Tree]:
        children = _children(seen)
        wrappers = self._wrappers_in(seen, children)
        roots = {
            pid: each.workload for pid, each in seen.items() if each.workload and each.workload.key not in wrappers
        }
        trees, inside = [], set()
        for pid, workload in roots.items():
            members, apart = self._members([pid], workload, seen, children)
            inside |= {each.process.pid for each in members}
            daemons = [m.workload.runtime for m in members if m.workload and m.workload.runtime in SHARED_DAEMONS]
            # Stopping a parent may well take its children along.
            protected = workload.protected or _shelters(apart, seen, children)
            protected |= any(each.workload.protected for each in members if each.workload)
            workload = replace(workload, protected=protected, runtime=workload.runtime or next(iter(daemons), ""))
            trees.append(Tree(workload, (seen[pid].process, *(each.process for each in members))))
        return [tree for tree in trees if tree.processes[0].pid not in inside]

    def _members(
        self, pids: Collection[int], workload: Workload, seen: dict[int, Seen], children: dict[int, list[int]]
    ) -> tuple[list[Seen], list[int]]:
        """Their descendants, and the ones among them that the config file makes a workload of their own."""
        members, apart, visited, queue = [], [], set(pids), list(pids)
        while queue:
            for pid in set(children[queue.pop()]) - visited:
                visited.add(pid)
                own = seen[pid].workload
                if own and own.group != workload.group and own.group in self._configured:
                    apart.append(pid)
                else:
                    members.append(seen[pid])
                    queue.append(pid)
        return members, apart

    def _inspect(self, pid: int) -> Seen | None:
        if pid in self._own_line:
            return None
        process = psutil.Process(pid)
        parent, argv = process.ppid(), []
        with suppress(psutil.AccessDenied, psutil.ZombieProcess):
            argv = process.cmdline()
        workload = classify(argv, self._entries, self._discover)
        if not workload:
            return Seen(process, parent)
        since_boot = process.create_time() - psutil.boot_time()
        key = f"{pid}@{since_boot:.2f}"
        started_at = self._started.get(key) or self._clock() - (_uptime() - since_boot)
        return Seen(
            process,
            parent,
            replace(
                workload,
                key=key,
                instance=f"pid {pid}",
                started_at=started_at,
                cgroup=cgroup_of(psutil.PROCFS_PATH, pid),
            ),
            argv,
        )


def _children(seen: dict[int, Seen]) -> dict[int, list[int]]:
    children = defaultdict(list)
    for pid, each in seen.items():
        children[each.parent].append(pid)
    return children


def _shelters(pids: Iterable[int], seen: dict[int, Seen], children: dict[int, list[int]]) -> bool:
    """Whether any of these processes, or any below them, is protected."""
    below = list(pids)
    for pid in below:
        below += set(children[pid]) - set(below)
    return any(workload.protected for pid in below if (workload := seen[pid].workload))


def _is_child_of(process: psutil.Process, pids: Collection[int]) -> bool:
    """The table may be old, and the PID of the parent that it remembers may have been given out again."""
    with suppress(*UNREADABLE):
        return process.ppid() in pids
    return False


def _uptime() -> float:
    """psutil's boot time is in whole seconds, too coarse to tell a respawn from a process that was there before."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) if psutil.LINUX else time.time() - psutil.boot_time()
