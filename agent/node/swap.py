"""What each workload has in swap. A leak goes there first, and would otherwise look like the smaller workload."""

from contextlib import suppress
from dataclasses import replace

from agent.common.quantity import KIB
from agent.node.cgroups import Cgroups
from agent.node.files import ReadError, Table, read_number
from agent.policy.snapshot import Limit
from agent.policy.workload import Workload

_STATUS = Table("Pid", "VmSwap")


def with_swap(workloads: tuple[Workload, ...], host: Limit, proc_root: str, cgroups: Cgroups) -> tuple[Workload, ...]:
    """The kernel does not say whose the compressed pages are, so they are shared out by what each has swapped."""
    swapped = {workload.key: _swapped_bytes(workload, proc_root, cgroups) for workload in workloads}
    all_bytes = max(host.swapped_bytes, sum(swapped.values()))  # a page that a fork shares shows in both processes

    def with_its_part(workload: Workload) -> Workload:
        if not (workload.size and (own_bytes := swapped[workload.key])):
            return workload
        # A pod's size is its cgroup's, which has been charged for its zswap.
        compressed = host.zram_bytes + (0 if workload.namespace else host.zswap_bytes)
        size = replace(workload.size, swapped_bytes=own_bytes, compressed_bytes=compressed * own_bytes // all_bytes)
        return replace(workload, size=size)

    return tuple(map(with_its_part, workloads))


def _swapped_bytes(workload: Workload, proc_root: str, cgroups: Cgroups) -> int:
    """What cannot be read counts as none, as under cgroup v1, where Kubernetes gives a pod no swap."""
    swapped_bytes = 0
    if folder := cgroups.pods.get(workload.pod_uid):
        with suppress(ReadError):
            swapped_bytes = read_number(f"{folder}/memory.swap.current") or 0
    for key in () if workload.namespace else (workload.key, *workload.member_keys):
        with suppress(ReadError):
            status = _STATUS.read(f"{proc_root}/{key.partition('@')[0]}/status")
            swapped_bytes += status["VmSwap"] * KIB if status else 0
    return swapped_bytes
