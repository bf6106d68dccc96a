"""Whether the agent must wait for the memory that a victim has left behind, and whether it may.

The two differ because it sees only some moments, and cannot tell what a victim left from what an outsider took.
"""

from dataclasses import dataclass

from agent.kube.objects import uid
from agent.policy.snapshot import HOST
from tests.simulation.invariants import FALL_OF_AVAILABLE, FALL_OF_TOTAL, ROUNDING_GIB, Returns
from tests.simulation.promise import OVERDUE_SECONDS, TOTAL_GIB


@dataclass
class Debt:
    overdue_at: float
    least_held_gib: float  # while the victim stopped, like the next
    least_unowned_gib: float
    held_gib: float = 0
    has_gone: bool = False
    may_seem_owed: bool = True
    most_available_gib: float = 0  # at the agent's steps since the victim went


class Debts:
    def __init__(self, time, store, kernel):
        self._time, self._store, self._kernel = time, store, kernel
        self._debts = {}  # by the victim's key
        self.returns = Returns()

    @property
    def may_wait(self):
        return any(debt.has_gone and debt.may_seem_owed for debt in self._debts.values())

    def on_memory(self):
        kernel = self._kernel
        for key, debt in self._debts.items():
            if cgroup := kernel.cgroups.get(key):
                debt.least_held_gib, debt.held_gib = (
                    min(debt.least_held_gib, cgroup.gib),
                    max(debt.held_gib, cgroup.gib),
                )
                debt.least_unowned_gib = min(debt.least_unowned_gib, kernel.unowned_gib)
            elif not debt.has_gone:
                debt.has_gone = True
                self.returns.on_gone(key, {HOST: debt.held_gib}, {HOST: kernel.left_gib.get(key, 0)})
                if self._time.now > debt.overdue_at:  # the choice is made without it
                    self.returns.forget(key)
        self.returns.on_memory(self._limits())

    def on_step(self, attempts, is_informed):
        """`attempts` are those that the agent is making. They say only whom to watch."""
        kernel, stopping = self._kernel, {attempt.victim.key: attempt for attempt in attempts}
        for key, attempt in stopping.items():
            if key in kernel.cgroups and key not in self._debts:
                gib, overdue_at = kernel.cgroups[key].gib, attempt.at + attempt.grace_seconds + OVERDUE_SECONDS
                self._debts[key] = Debt(overdue_at, gib, kernel.unowned_gib, gib)
                if is_informed and not attempt.adopted:
                    self.returns.on_eviction(key, {HOST: gib})
        for key, debt in list(self._debts.items()):
            if key not in stopping and not debt.has_gone:
                del self._debts[key]
                self.returns.forget(key)
            elif key not in stopping and debt.may_seem_owed and is_informed and kernel.is_readable:
                most = debt.most_available_gib = max(debt.most_available_gib, kernel.available_gib)
                fall_gib = min(FALL_OF_TOTAL * TOTAL_GIB, FALL_OF_AVAILABLE * most) + ROUNDING_GIB
                is_back = self._unowned_gib() - debt.least_unowned_gib < debt.least_held_gib / 2 - ROUNDING_GIB
                debt.may_seem_owed = not is_back and most - kernel.available_gib < fall_gib

    def on_start(self):
        """The state file may be older than what the last agent knew."""
        for debt in self._debts.values():
            debt.may_seem_owed, debt.most_available_gib = True, 0

    def _limits(self):
        return {HOST: (TOTAL_GIB, self._kernel.available_gib, self._unowned_gib())}

    def _unowned_gib(self):
        """With the pods that were deleted by force, which no list shows."""
        listed = {uid(pod) for pod in self._store.pods()}
        unlisted = (cgroup.gib for key, cgroup in self._kernel.cgroups.items() if key not in listed)
        return self._kernel.unowned_gib + sum(unlisted)
