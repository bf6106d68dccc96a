"""Host mode: the workloads are process trees."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from agent.common.jobs import Clock, Job
from agent.host.entries import GROUP_PREFIX, Entry
from agent.host.scanner import Scanner
from agent.host.sizes import TreeSizes
from agent.host.stopper import Stopper
from agent.host.trees import Tree
from agent.host.unblock import Requests
from agent.node.processes import can_see_others
from agent.policy.decide import Step
from agent.policy.ledger import Attempt, Block, Ledger
from agent.policy.level import Level
from agent.policy.outcome import Outcome, Result
from agent.policy.snapshot import EntryMatches, Inventory, Memory
from agent.policy.workload import Workload

# Soon enough to catch a respawn before it has loaded its model, within half a percent of a core.
ALERT_SCAN_SECONDS, ALERT_PROCESSES_PER_SECOND = 0.5, 1000


class HostBackend:
    """Also the sampler's `Sizer`, since it is what knows each workload's processes."""

    def __init__(
        self,
        *,
        entries: Sequence[Entry],
        discover: bool,
        proc_root: str,
        interval: float,
        ledger: Ledger,
        requests: Requests,
        memory: Callable[[], Memory],
        on_change: Callable[[], None],
        clock: Clock,
    ) -> None:
        self._entries = {entry: entry.group for entry in entries}
        self._is_looking = discover or bool(entries)
        self._proc_root = proc_root
        self._interval = interval
        self._ledger = ledger
        self._requests = requests
        self._on_change = on_change
        self._clock = clock
        self._scanner = Scanner(entries, discover, [attempt.victim for attempt in ledger.attempts], clock)
        self._sizes = TreeSizes(proc_root)
        self._stopper = Stopper(self._scanner, memory, on_change, clock)
        self._scanned: list[Tree] = []
        self._offered: dict[str, Tree] = {}
        self._is_alert = False
        self._scan_job = Job("process scan", self._scan, stuck_after_seconds=60)
        self._scan()

    @property
    def jobs(self) -> list[Job]:
        return [self._scan_job, self._stopper.job, self._requests.job]

    def rescan(self) -> None:
        """Waits for it, for half a second at most."""
        self._scan_job.wait_for_turn(ALERT_SCAN_SECONDS)

    def inventory(self) -> Inventory:
        stopping = self._stopper.stopping()
        leaving = {process.pid for tree in stopping for process in tree.processes}
        running = [tree for tree in self._scanned if tree.members[0].process.pid not in leaving and self._runs(tree)]
        self._offered = {tree.workload.key: tree for tree in (*running, *stopping)}
        trees = self._offered.values()
        return Inventory(
            workloads=tuple(tree.workload for tree in trees),
            notes=tuple(_near_misses(running)),
            entries=self._count_matches(trees),
            ended=(*self._without_an_entry(), *self._requests.ended),
        )

    def measure(self, workloads: tuple[Workload, ...]) -> tuple[tuple[Workload, ...], str]:
        sizes = self._sizes.sizes([self._offered[workload.key] for workload in workloads])
        sized = tuple(replace(workload, size=size) for workload, size in zip(workloads, sizes, strict=True))
        has_running = any(not workload.terminating for workload in sized)
        if self._is_looking and not any(sizes) and (has_running or not can_see_others()):
            return sized, f"other processes cannot be read under {self._proc_root}; is it the host's, without hidepid?"
        return sized, ""

    def stop(self, attempt: Attempt, block: Block | None, is_still_needed: Callable[[], bool]) -> Outcome:
        """There is no block to set: the rules ask for a respawn to be stopped when they see one."""
        victim = attempt.victim
        if any(tree.workload.key == victim.key for tree in self._stopper.stopping()):
            return Outcome(attempt.id, Result.CANCELLED, "it is stopping already")
        known = self._offered.get(victim.key)
        tree = self._scanner.reread(known) if known else None
        if not tree or _policy_of(tree.workload) != _policy_of(victim):
            if known:
                self._doubt(known)
            return Outcome(attempt.id, Result.CANCELLED, "it has exited or changed")
        if not is_still_needed():
            return Outcome(attempt.id, Result.CANCELLED, "memory has recovered")
        try:
            self._stopper.stop(replace(tree, workload=replace(tree.workload, size=victim.size)), attempt.grace_seconds)
        except PermissionError as error:
            return Outcome(attempt.id, Result.DENIED, str(error))
        return Outcome(attempt.id, Result.ACCEPTED)

    def follow(self, step: Step) -> None:
        self._ledger = step.state.ledger
        self._requests.follow(self._ledger)
        is_alert = step.state.pressure.level > Level.NORMAL or bool(self._ledger.blocks)
        if is_alert != self._is_alert and not step.decision.eviction:  # a scan would compete with the eviction
            self._is_alert = is_alert
            self._scan_job.wake()

    def _runs(self, tree: Tree) -> bool:
        if tree.members[0].is_alive:
            return True
        self._doubt(tree)
        return self._scanner.outlives_its_root(tree) and any(member.is_alive for member in tree.members)

    def _doubt(self, tree: Tree) -> None:
        self._scanner.doubt(tree)
        self._scan_job.wake()

    def _count_matches(self, trees: Iterable[Tree]) -> tuple[EntryMatches, ...]:
        counts = Counter[Entry]()
        for tree in trees:
            matches = [member.match for member in tree.members if member.match]
            counts.update({entry for match in matches for entry in (*match.exact, *match.near)})
        return tuple(EntryMatches(entry.name, group, counts[entry]) for entry, group in self._entries.items())

    def _without_an_entry(self) -> list[str]:
        """A block and its history end with the config entry that they were for."""
        return [
            eviction.id
            for eviction in self._ledger.history
            if eviction.victim.group.startswith(GROUP_PREFIX) and eviction.victim.group not in self._entries.values()
        ]

    def _scan(self) -> float:
        trees = self._scanner.scan() if self._is_looking else []
        self._sizes.measure_sharing(trees, self._clock())
        before, self._scanned = self._scanned, trees
        if [tree.workload for tree in before] != [tree.workload for tree in trees]:
            self._on_change()
        alert_seconds = max(ALERT_SCAN_SECONDS, self._scanner.process_count / ALERT_PROCESSES_PER_SECOND)
        return min(self._interval, alert_seconds) if self._is_alert else self._interval


def _policy_of(workload: Workload) -> tuple[object, ...]:
    return workload.group, workload.runtime, workload.priority, workload.protected


def _near_misses(trees: Iterable[Tree]) -> Iterator[str]:
    for tree in trees:
        match = tree.members[0].match
        for entry in match.near if match else ():
            yield (
                f"the config entry {entry.name} only nearly matches {tree.workload.instance}, and applies to it "
                "to be safe; compare its `match` with `ps -eo args`"
            )
