"""What 8 GPUs with 64 processes cost, and how soon a crossing is acted on. The driver's library is a stand-in."""

import json
import os
import random
import secrets
import select
import statistics
import subprocess
import time
from collections.abc import Callable

from benchmarks.figures import Row, cpu_seconds, note, rss_mib, spread
from benchmarks.lab import Lab
from benchmarks.processes import sleeper
from tests.rig.agent import RunningAgent
from tests.rig.gpus import Nvidia
from tests.rig.kernel import Kernel
from tests.rig.waiting import until

GPUS, PROCESSES, CARD_GIB, PROCESS_GIB = 8, 64, 80, 6
WARM_UP_SECONDS, WINDOW_SECONDS, TRIALS = 10, 60, 41
THRESHOLDS = ("--gpu-memory-warning=20%", "--gpu-memory-critical=10%")


class _Host:
    """Real processes under a fixture /proc. The first is the only `batch` one."""

    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self.kernel, self.nvidia = Kernel(lab.folder()), Nvidia(lab.folder())
        self.nvidia.cards(*[CARD_GIB] * GPUS)
        names = {priority: f"{priority}-{secrets.token_hex(8)}" for priority in ("batch", "high")}
        self.processes = [lab.process(**sleeper(names["high" if n else "batch"])) for n in range(PROCESSES)]
        for n, process in enumerate(self.processes):
            self.kernel.show(process.pid)
            self.nvidia.hold(process, PROCESS_GIB, n % GPUS)
        self._config = lab.folder() / "watchdog.yaml"
        entries = [{"name": key, "priority": key, "match": {"executable": name}} for key, name in names.items()]
        self._config.write_text(json.dumps({"workloads": entries}))

    def agent(self, *flags: str, has_gpus: bool = True) -> RunningAgent:
        own = (f"--config={self._config}", "--eviction-enabled", "--friendly-fire-guard=0", "--max-evictions=1")
        agent = self._lab.agent(*self.kernel.flags, *own, *flags, env=self.nvidia.env if has_gpus else None)
        until(lambda: not has_gpus or agent.metric("workload_gpu_bytes", name="batch"), "the first reading")
        return agent


def measure() -> list[Row]:
    crossings = [_trial(_fill_a_card) for _ in range(TRIALS)]
    beside_a_hang, otherwise = ([_trial(_fill_the_host, hangs) for _ in range(7)] for hangs in (True, False))
    return [
        *_cost(),
        (
            "A GPU's crossing to the victim's exit",
            spread(crossings),
            "median 100 ms",
            statistics.median(crossings) <= 0.1,
        ),
        note("The host's crossing, while the driver hangs", spread(beside_a_hang)),
        note("The same, while it does not", spread(otherwise)),
    ]


def _cost() -> list[Row]:
    with Lab() as lab:
        host = _Host(lab)
        agents = {
            "no GPU": host.agent(has_gpus=False),
            "reading": host.agent(),
            "with thresholds": host.agent(*THRESHOLDS),
        }
        time.sleep(WARM_UP_SECONDS)
        before = {title: cpu_seconds(agent.process.pid) for title, agent in agents.items()}
        time.sleep(WINDOW_SECONDS)
        cpu = {
            title: 100 * (cpu_seconds(agents[title].process.pid) - before[title]) / WINDOW_SECONDS for title in agents
        }
        rss = {title: rss_mib(agent.process.pid)[0] for title, agent in agents.items()}
    rows = [note("With no GPU", f"{cpu['no GPU']:.2f}% of a core, {rss['no GPU']:.1f} MiB")]
    for title in ("reading", "with thresholds"):
        more = cpu[title] - cpu["no GPU"]
        result = f"{more:.2f}% of a core and {rss[title] - rss['no GPU']:.1f} MiB more"
        rows.append((f"{GPUS} GPUs, {title}", result, "0.5% more at most", more <= 0.5))
    return rows


def _fill_a_card(host: _Host) -> None:
    """To 3 GiB free, so that the victim's 6 end Critical."""
    host.nvidia.hold(host.processes[GPUS], CARD_GIB - 3 - PROCESS_GIB * (PROCESSES // GPUS - 1))


def _fill_the_host(host: _Host) -> None:
    host.kernel.memory(6.4 - 0.00001)  # by less than the victim frees


def _trial(cross: Callable[[_Host], None], hangs: bool = False) -> float:
    with Lab() as lab:
        host = _Host(lab)
        if cross is _fill_the_host:
            host.kernel.memory(6.5)  # near enough for the polls to come fast
        host.agent(*THRESHOLDS)
        if hangs:
            host.nvidia.faults("hang")
        victim: subprocess.Popen[bytes] = host.processes[0]
        exited = os.pidfd_open(victim.pid)
        lab.callback(os.close, exited)
        time.sleep(0.5 + random.uniform(0, 0.5))  # so that it comes at a random phase of the polls
        began = time.monotonic()
        cross(host)
        assert select.select([exited], [], [], 10)[0], "no answer to a crossing"
        return time.monotonic() - began
