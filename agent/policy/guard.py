"""The friendly-fire guard: are our workloads the cause?"""

from dataclasses import dataclass

from agent.policy.config import Policy
from agent.policy.reasons import Skip
from agent.policy.snapshot import HOST, Limit, Snapshot
from agent.policy.workload import Workload


@dataclass(frozen=True, slots=True)
class Share:
    managed_bytes: int
    in_use_bytes: int
    unexplained_bytes: int

    @property
    def ratio(self) -> float:
        return min(1.0, self.managed_bytes / max(1, self.in_use_bytes))


def charged_bytes(workload: Workload, limit: Limit) -> int:
    """Device memory and a host's own processes take nothing from under the pods' ceiling."""
    if limit.name == HOST:
        return workload.resident_bytes
    return workload.size.resident_bytes if workload.size and workload.namespace else 0


def share_of(limit: Limit, snapshot: Snapshot) -> Share:
    """Each page counts once, and alike on both sides. Terminating workloads count: they still hold memory."""
    # The kernel's figures give only a lower bound of the mapped pages, and so do the workloads' own.
    mapped = max(limit.mapped_bytes, sum(each.size.mapped_bytes for each in snapshot.workloads if each.size))
    return Share(
        managed_bytes=sum(charged_bytes(each, limit) for each in snapshot.workloads),
        in_use_bytes=min(limit.total_bytes, limit.total_bytes - limit.available_bytes + mapped),
        unexplained_bytes=snapshot.unexplained_bytes if limit.name == HOST else 0,
    )


def guard(limits: list[Limit], snapshot: Snapshot, policy: Policy) -> Skip | None:
    """None when our workloads are the cause under any of the limits that are in trouble."""
    shares = [share_of(limit, snapshot) for limit in limits]
    needed = policy.friendly_fire_guard
    if any(each.managed_bytes > needed * each.in_use_bytes for each in shares):
        return None
    if any(each.managed_bytes + each.unexplained_bytes > needed * each.in_use_bytes for each in shares):
        return Skip.UNATTRIBUTED
    return Skip.BELOW_GUARD
