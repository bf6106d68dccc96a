"""Where the list of runtimes puts a workload in line ahead of a less important one."""

from collections.abc import Iterator

from agent.policy.config import Policy
from agent.policy.selector import has_evictable_runtime
from agent.policy.snapshot import Snapshot
from agent.policy.workload import Role, Workload


def runtime_inversions(snapshot: Snapshot, policy: Policy) -> Iterator[str]:
    """One for each runtime that shields a workload which would otherwise go first."""
    exposed = [
        workload
        for workload in snapshot.workloads
        if not (workload.protected or workload.terminating or workload.role == Role.DAEMON)
    ]
    if all(has_evictable_runtime(workload, policy) for workload in exposed):
        return
    exposed.sort(key=lambda workload: (workload.importance, workload.title))
    first = next((workload for workload in exposed if has_evictable_runtime(workload, policy)), None)
    if not first:
        return
    shielded: dict[str, Workload] = {}
    for workload in exposed:
        if workload.importance < first.importance:
            shielded.setdefault(workload.runtime, workload)
    for runtime, workload in shielded.items():
        yield (
            f"{_ranked(first)} would be evicted before {_ranked(workload)}, whose runtime {runtime} is not in "
            f"--evictable-runtimes; add it there, or protect {first.title}"
        )


def _ranked(workload: Workload) -> str:
    pod_priority = f", PriorityClass {workload.pod_priority}" if workload.pod_priority else ""
    return f"{workload.title} ({workload.priority}{pod_priority})"
