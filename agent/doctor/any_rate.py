"""Whether a workload that takes its memory at once would survive, and what the kernel backstop needs."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from agent.backstop.scores import may_adjust
from agent.common.errors import UserError
from agent.common.quantity import GIB, MIB
from agent.declared.pods import PREFIX
from agent.doctor.finding import Finding, Verdict, fail_if
from agent.node.cgroups import Cgroups
from agent.policy.config import Mode
from agent.policy.selector import is_evictable
from agent.policy.snapshot import Snapshot
from agent.policy.workload import Role, Workload
from agent.report.client import fetch_status, local_url
from agent.settings import Settings

MOST_SUGGESTIONS = 5
_CAP_SYS_RESOURCE = 24
_HOW_TO_GRANT = {
    Mode.HOST: "run the agent as root, with CAP_DAC_OVERRIDE and CAP_SYS_RESOURCE",
    Mode.KUBERNETES: "set the chart's metalAgent.kernelBackstop, with eviction on",
}


def suggest_claims(snapshot: Snapshot, settings: Settings) -> Iterator[Finding]:
    """For the workloads to which another would give way."""
    policy, peaks = settings.policy(), _peaks(settings)
    least = min(
        (workload.importance for workload in snapshot.workloads if is_evictable(workload, policy)), default=None
    )
    favoured = [
        workload
        for workload in snapshot.workloads
        if least and workload.importance > least and workload.size and workload.role != Role.DAEMON
    ]
    undeclared = {workload.title: workload for workload in favoured if not workload.expects_memory}
    for workload in sorted(undeclared.values(), key=lambda workload: -workload.resident_bytes)[:MOST_SUGGESTIONS]:
        figures = _declaration(workload, *peaks.get((workload.namespace, workload.name), (0, 0)))
        message = f"{workload.title} does not say what it will hold, so no room is made before it loads"
        yield Finding("room", Verdict.TIP, message, f"going by the most that it has held, give it {figures}")
    if favoured and not settings.kernel_backstop:
        message = "if memory fills faster than a victim can stop, the kernel chooses by size and not by priority"
        yield Finding("backstop", Verdict.TIP, message, "--kernel-backstop has it choose as the agent would")


def check_backstop(processes: Mapping[str, Sequence[str]], settings: Settings) -> Iterator[Finding]:
    faults = []
    if not all(may_adjust(key) for keys in processes.values() for key in keys):
        faults.append("it may not write the workloads' oom_score_adj")
    if settings.mode == Mode.KUBERNETES and not _has_capability(_CAP_SYS_RESOURCE):
        faults.append("it may not lower a pod's oom_score_adj")
    for fault in faults:
        yield Finding("backstop", fail_if(settings.policy().may_act), fault, _HOW_TO_GRANT[settings.mode])
    kubepods = Cgroups(settings.cgroup_root).kubepods
    if settings.mode == Mode.KUBERNETES and not os.access(f"{kubepods}/cgroup.kill", os.W_OK):
        fix = f"that takes cgroup v2, Linux 5.14 and a writable mount; {_HOW_TO_GRANT[settings.mode]}"
        yield Finding("backstop", Verdict.WARN, "it cannot end an evicted pod that the kubelet is slow to stop", fix)
    elif not faults:
        yield Finding("backstop", Verdict.OK, "it may tell the kernel whom to take")


def _peaks(settings: Settings) -> dict[tuple[str, str], tuple[int, int]]:
    """Of host and GPU memory, as the agent that runs here has seen them."""
    with suppress(UserError, KeyError):
        workloads = fetch_status(local_url(settings.bind_address, settings.port))["workloads"] if settings.port else []
        return {(seen["namespace"], seen["name"]): (seen["peak_bytes"], seen["peak_gpu_bytes"]) for seen in workloads}
    return {}


def _declaration(workload: Workload, peak_bytes: int, peak_gpu_bytes: int) -> str:
    host_bytes, gpu_bytes = workload.own_sizes
    names = (f"{PREFIX}expected-memory", f"{PREFIX}expected-gpu-memory")
    names = names if workload.namespace else ("expectedMemory", "expectedGpuMemory")
    sizes = (max(host_bytes, peak_bytes), max(gpu_bytes, peak_gpu_bytes))
    return " and ".join(f"{name}: {_rounded(size)}" for name, size in zip(names, sizes, strict=True) if size)


def _rounded(size: int) -> str:
    """Down, or the claim would stay open for its ten minutes."""
    return f"{math.floor(size / GIB)}Gi" if size >= 32 * GIB else f"{max(1, size // MIB)}Mi"


def _has_capability(bit: int) -> bool:
    found = re.search(r"^CapEff:\s*(\w+)", Path("/proc/self/status").read_text(), re.MULTILINE)
    return bool(found and int(found[1], 16) >> bit & 1)
