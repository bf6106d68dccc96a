"""Whether the agent has what the kernel backstop needs."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from agent.backstop.scores import may_adjust
from agent.doctor.finding import Finding, Verdict, fail_if
from agent.node.cgroups import Cgroups
from agent.policy.config import Mode
from agent.settings import Settings

_CAP_SYS_RESOURCE = 24
_HOW_TO_GRANT = {
    Mode.HOST: "run the agent as root, with CAP_DAC_OVERRIDE and CAP_SYS_RESOURCE",
    Mode.KUBERNETES: "set the chart's metalAgent.kernelBackstop, with eviction on",
}


def check_backstop(processes: Mapping[str, Sequence[str]], settings: Settings) -> Iterator[Finding]:
    faults = []
    if not all(may_adjust(key) for keys in processes.values() for key in keys):
        faults.append("it may not write the workloads' oom_score_adj")
    if settings.mode == Mode.KUBERNETES and not _has_capability(_CAP_SYS_RESOURCE):
        faults.append("it may not lower a pod's oom_score_adj")
    is_required = bool(settings.kernel_backstop) and settings.policy().may_act
    for fault in faults:
        yield Finding("backstop", fail_if(is_required), fault, _HOW_TO_GRANT[settings.mode])
    kubepods = Cgroups(settings.cgroup_root).kubepods
    if settings.mode == Mode.KUBERNETES and not os.access(f"{kubepods}/cgroup.kill", os.W_OK):
        fix = f"that takes cgroup v2, Linux 5.14 and a writable mount; {_HOW_TO_GRANT[settings.mode]}"
        yield Finding("backstop", Verdict.WARN, "it cannot end an evicted pod that the kubelet is slow to stop", fix)
    elif not faults:
        yield Finding("backstop", Verdict.OK, "it may tell the kernel whom to take")


def _has_capability(bit: int) -> bool:
    found = re.search(r"^CapEff:\s*(\w+)", Path("/proc/self/status").read_text(), re.MULTILINE)
    return bool(found and int(found[1], 16) >> bit & 1)
