"""The friendly-fire guard: are our workloads the cause?"""

from dataclasses import dataclass

from agent.policy.config import Policy
from agent.policy.reasons import Skip
from agent.policy.snapshot import HOST, Limit, Snapshot
from agent.policy.usage import held_bytes


@dataclass(frozen=True, slots=True)
class Share:
    managed_bytes: int
    in_use_bytes: int
    unexplained_bytes: int

    @property
    def ratio(self) -> float:
        return min(1.0, self.managed_bytes / max(1, self.in_use_bytes))


def share_of(limit: Limit, snapshot: Snapshot) -> Share:
    """Each page counts once, and alike on both sides. Terminating workloads count: they still hold memory."""
    managed = mapped = 0
    for workload in snapshot.workloads:
        if workload.size and (held := held_bytes(workload, limit.name)):
            managed += held
            mapped += workload.size.mapped_bytes
    # The kernel's figures give only a lower bound of the mapped pages, and so do the workloads' own.
    in_use = limit.total_bytes - limit.available_bytes + max(limit.mapped_bytes, mapped)
    return Share(
        managed_bytes=managed,
        in_use_bytes=min(limit.total_bytes, in_use),
        unexplained_bytes=snapshot.unexplained_bytes if limit.name == HOST else 0,
    )


def guard(limit: Limit, snapshot: Snapshot, policy: Policy) -> Skip | None:
    """None when our workloads are the cause."""
    share = share_of(limit, snapshot)
    needed_bytes = policy.friendly_fire_guard * share.in_use_bytes
    if share.managed_bytes > needed_bytes:
        return None
    if share.managed_bytes + share.unexplained_bytes > needed_bytes:
        return Skip.UNATTRIBUTED
    return Skip.BELOW_GUARD
