"""Host mode: the workloads are process trees."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from agent.host.signals import is_alive
from agent.host.sizes import TreeSizes
from agent.host.stopper import Stopper
from agent.host.trees import Forest, Tree
from agent.host.unblock import Requests
from agent.jobs import Clock, Job
from agent.node.processes import can_see_others
from agent.policy.decide import Step
from agent.policy.ledger import Attempt, Block, Ledger
from agent.policy.level import Level
from agent.policy.matching import Entry
from agent.policy.outcome import Outcome, Result
from agent.policy.snapshot import Inventory, Memory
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
        requests: Requests,
        memory: Callable[[], Memory],
        on_change: Callable[[], None],
        clock: Clock,
    ) -> None:
        self._proc_root, self._interval = proc_root, interval
        self._requests, self._on_change, self._clock = requests, on_change, clock
        self._groups = {entry.group for entry in entries}
        self._is_looking = discover or bool(entries)
        self._forest = Forest(entries, discover, clock)
        self._sizes = TreeSizes(proc_root)
        self._stopper = Stopper(self._forest, memory, on_change, clock)
        self._scanned: list[Tree] = []
        self._offered: dict[str, Tree] = {}
        self._ledger = Ledger()
        self._alert = False
        self._scanner = Job("process scan", self._scan)
        self._scan()

    @property
    def jobs(self) -> list[Job]:
        return [self._scanner, self._stopper.job, self._requests.job]

    def inventory(self) -> Inventory:
        stopping = self._stopper.stopping()
        leaving = {process.pid for tree in stopping for process in tree.processes}
        running = [
            each for each in self._scanned if each.processes[0].pid not in leaving and is_alive(each.processes[0])
        ]
        self._offered = {tree.workload.key: tree for tree in (*running, *stopping)}
        # A block ends with the config entry that it was for.
        configured = [entry for entry in self._ledger.history if entry.victim.group.startswith("entry:")]
        ended = (*(entry.id for entry in configured if entry.victim.group not in self._groups), *self._requests.ended)
        return Inventory(tuple(tree.workload for tree in self._offered.values()), ended=ended)

    def measure(self, workloads: tuple[Workload, ...]) -> tuple[tuple[Workload, ...], str]:
        sizes = self._sizes.sizes([self._offered[each.key] for each in workloads])
        sized = tuple(replace(each, size=size) for each, size in zip(workloads, sizes, strict=True))
        if self._is_looking and not any(sizes) and (any(not w.terminating for w in sized) or not can_see_others()):
            return sized, f"other processes cannot be read under {self._proc_root}; is it the host's, without hidepid?"
        return sized, ""

    def stop(self, attempt: Attempt, block: Block | None, is_still_needed: Callable[[], bool]) -> Outcome:
        victim = attempt.victim
        if any(each.workload.key == victim.key for each in self._stopper.stopping()):
            return Outcome(attempt.id, Result.CANCELLED, "it is stopping already")
        known = self._offered.get(victim.key)
        tree = self._forest.reread(known) if known else None
        if (
            not tree
            or tree.workload.protected
            or (tree.workload.group, tree.workload.runtime) != (victim.group, victim.runtime)
        ):
            self._scanner.wake()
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
        alert = step.state.pressure.level > Level.NORMAL or bool(self._ledger.blocks)
        if alert != self._alert and not step.decision.eviction:  # a scan would compete with the eviction
            self._alert = alert
            self._scanner.wake()

    def _scan(self) -> float:
        trees = self._forest.scan() if self._is_looking else []
        self._sizes.measure_sharing(trees, self._clock())
        before, self._scanned = self._scanned, trees
        if [tree.workload for tree in before] != [tree.workload for tree in trees]:
            self._on_change()
        alert_seconds = max(ALERT_SCAN_SECONDS, self._forest.process_count / ALERT_PROCESSES_PER_SECOND)
        return min(self._interval, alert_seconds) if self._alert else self._interval
