"""How much a workload holds under a limit. The guard, the floor, the ranking and the fit all ask here."""

from collections.abc import Iterable
from dataclasses import replace

from agent.policy.snapshot import Limit, LimitKind, kind_of
from agent.policy.workload import Workload


def held_bytes(workload: Workload, limit_name: str) -> int:
    """What stopping it would free there. 0 if its size is unknown."""
    if not workload.size:
        return 0
    # Device memory is charged to no cgroup.
    match kind_of(limit_name):
        case LimitKind.HOST:
            return workload.resident_bytes
        case LimitKind.PODS:
            return workload.size.resident_bytes if workload.namespace else 0
        case LimitKind.CGROUP:
            is_inside = limit_name.partition(":")[2] in enclosing_cgroups(workload.cgroup)
            return workload.size.resident_bytes if is_inside else 0


def may_hold(workload: Workload, limit_name: str) -> bool:
    return not workload.size or held_bytes(workload, limit_name) > 0


def limits_of(workload: Workload, limits: Iterable[Limit]) -> list[Limit]:
    """Those on which its going or coming back could have an effect."""
    return [limit for limit in limits if may_hold(workload, limit.name)]


def enclosing_cgroups(path: str) -> list[str]:
    """`/a/b` gives `/a/b`, `/a` and `/`. An empty path is an unknown one, and gives none."""
    parts = path.rstrip("/").split("/") if path else []
    return ["/".join(parts[:count]) or "/" for count in range(len(parts), 0, -1)]


def credit_device_memory(workloads: tuple[Workload, ...], unexplained_bytes: int) -> tuple[Workload, ...]:
    """Counts what they declare, but only as far as the host has that much in use and unaccounted for."""
    declared = sum(workload.device_bytes for workload in workloads if workload.size)
    credited = min(declared, max(0, unexplained_bytes))

    def with_credit(workload: Workload) -> Workload:
        if not workload.size or not workload.device_bytes:
            return workload
        share = workload.device_bytes * credited // declared
        return replace(workload, size=replace(workload.size, device_bytes=share))

    return tuple(map(with_credit, workloads))
