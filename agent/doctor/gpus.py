"""Whether each GPU can be read, and what the agent lacks where one cannot."""

from collections.abc import Iterator

from agent.common.types import Json
from agent.doctor.finding import Finding, Verdict, fail_if
from agent.policy.config import Mode

_ON_A_HOST = {
    "nvidia": "install the driver's libnvidia-ml; in a container, use `--gpus all --pid=host`",
    "amd": "run the agent as the workloads' user, or with CAP_SYS_PTRACE",
    "intel": "run the agent as the workloads' user, or with CAP_SYS_PTRACE",
}


def check_gpus(gpus: list[Json], mode: Mode, is_needed: bool) -> Iterator[Finding]:
    """`gpus` are those of /status. With none, there is nothing to say."""
    for gpu in gpus:
        title = f"GPU {gpu['index']} ({gpu['name'] or gpu['vendor']})"
        if not gpu["unknown"]:
            kind = "shares the host's memory" if gpu["unified"] else "has memory of its own"
            yield Finding("gpu", Verdict.OK, f"{title} can be read, and {kind}")
            continue
        if not gpu["lacks_access"]:
            fix = "see the vendor's own tool and the kernel's log; --gpu=false stops the agent from asking"
        elif mode == Mode.KUBERNETES:
            fix = f"set the chart's value gpu.{gpu['vendor']}.enabled=true; docs/security.md says what it grants"
        else:
            fix = _ON_A_HOST[gpu["vendor"]]
        yield Finding("gpu", fail_if(is_needed), f"{title} is unknown: {gpu['unknown']}", fix)
