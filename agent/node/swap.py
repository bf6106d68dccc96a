"""What each workload has in swap. A leak goes there first, and would otherwise look like the smaller workload."""

from contextlib import suppress
from dataclasses import replace

from agent.common.quantity import KIB
from agent.node.cgroups import Cgroups
from agent.node.files import ReadError, Table, read_number
from agent.policy.workload import Workload

_STATUS = Table("Pid", "VmSwap")


def with_swap(workload: Workload, proc_root: str, cgroups: Cgroups) -> Workload:
    """What cannot be read counts as none, as under cgroup v1, where Kubernetes gives a pod no swap."""
    swapped_bytes = 0
    if folder := cgroups.pods.get(workload.pod_uid):
        with suppress(ReadError):
            swapped_bytes = read_number(f"{folder}/memory.swap.current") or 0
    for key in () if workload.namespace else (workload.key, *workload.member_keys):
        with suppress(ReadError):
            status = _STATUS.read(f"{proc_root}/{key.partition('@')[0]}/status")
            swapped_bytes += status["VmSwap"] * KIB if status else 0
    if not (workload.size and swapped_bytes):
        return workload
    return replace(workload, size=replace(workload.size, swapped_bytes=swapped_bytes))
