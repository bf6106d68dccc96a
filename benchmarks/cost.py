"""The agent's CPU and RSS on a full node. Every agent and the peer run side by side, through the same windows."""

import json
import secrets
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from agent.kube.objects import uid
from benchmarks import pods
from benchmarks.audit import Audit
from benchmarks.figures import Row, cpu_seconds, note, rss_mib
from benchmarks.lab import Lab
from benchmarks.processes import show_in_pod, sleeper
from tests.chart.release import Release
from tests.rig.agent import RunningAgent
from tests.rig.kernel import Kernel
from tests.rig.node import Node
from tests.rig.waiting import until

PROCESSES = 2000
MANAGED_GIB = 40
NORMAL_GIB, CRITICAL_GIB = 20, 3
NEARLY_CRITICAL_GIB = 6.42  # 20 MiB above the threshold, where the polls come fastest
WARM_UP_SECONDS, NORMAL_SECONDS, PRESSURE_SECONDS = 20, 60, 30
PEER = """
import psutil, time
while True:
    for process in psutil.process_iter(["name", "cmdline", "memory_info"]):
        pass
    time.sleep(5)
"""
# A real memory.stat has some fifty lines that the agent must read past, and so has a real meminfo.
_OTHER_STATS = "".join(f"other_counter_{n} {n * 1234567}\n" for n in range(50))
_OTHER_MEMINFO = {f"OtherFigure{n}": 0.1 for n in range(50)}


@dataclass
class _Subject:
    title: str
    agent: RunningAgent
    workloads: int
    kernel: Kernel | None = None
    audit: Audit | None = None
    cpu: dict[str, float] = field(default_factory=dict)  # the percentage of a core, in each window


def measure() -> list[Row]:
    with Lab() as lab:
        cluster = lab.cluster()
        releases = [lab.release(lab.node(cluster)) for _ in range(3)]
        cluster.stop("kube-controller-manager", "kube-scheduler")
        keys = [
            _fill(releases[0].node, pods.FULL_NODE),
            _fill(releases[1].node, pods.FULL_NODE, services=True),
            _fill(releases[2].node, 10 * pods.FULL_NODE),
        ]
        name = f"worker-{secrets.token_hex(8)}"
        pids = [lab.process(**sleeper(name if n < pods.FULL_NODE else "idle")).pid for n in range(PROCESSES)]
        titles = ("110 opted-in pods", "110 InferenceServices", "1,100 pods")
        in_cluster = [_in_cluster(lab, *each, pids) for each in zip(titles, releases, keys, strict=True)]
        opted_in, served, tenfold = in_cluster
        calm_host = _on_host(lab, name, "--memory-pressure-warning=2Mi", "--memory-pressure-critical=1Mi")
        peer = lab.process([sys.executable, "-c", PEER])
        _settle([*in_cluster, calm_host], "Normal")
        starts = [cpu_seconds(each.agent.process.pid) for each in (opted_in, tenfold)]
        time.sleep(WARM_UP_SECONDS)
        peer_began = cpu_seconds(peer.pid), time.monotonic()
        _window([*in_cluster, calm_host], "Normal", NORMAL_SECONDS)
        peer_cpu = 100 * (cpu_seconds(peer.pid) - peer_began[0]) / (time.monotonic() - peer_began[1])
        resting = {each.title: rss_mib(each.agent.process.pid)[0] for each in (*in_cluster, calm_host)}
        calm_peaks = [rss_mib(each.agent.process.pid)[1] for each in (opted_in, tenfold)]
        for process in (peer, calm_host.agent.process, tenfold.agent.process):
            process.kill()

        pressed_host = _on_host(lab, name, "--memory-pressure-warning=99.95%", "--memory-pressure-critical=99.9%")
        _press([opted_in], NEARLY_CRITICAL_GIB)
        _press([served], CRITICAL_GIB)
        _settle([opted_in], "Warning")
        _settle([served, pressed_host], "Critical")
        _window([opted_in], "Warning", PRESSURE_SECONDS / 2)
        _press([opted_in], CRITICAL_GIB)
        _settle([opted_in], "Critical")
        _window([opted_in, served, pressed_host], "Critical", PRESSURE_SECONDS)
        peaks = {each.title: rss_mib(each.agent.process.pid)[1] for each in (opted_in, served)}

    rows = [note("CPU of a plain psutil scan every 5 s", f"{peer_cpu:.2f}% of a core")]
    for each in (opted_in, served, calm_host):
        cpu, share = each.cpu["Normal"], 0.15 if each is calm_host else 0.25
        result = f"{cpu:.2f}%, {cpu / peer_cpu:.2f} times the scan"
        rows.append((f"CPU at Normal, {each.title}", result, f"{share} times at most", cpu <= share * peer_cpu))
    for each in (opted_in, served, pressed_host):
        cpu = each.cpu["Critical"]
        rows.append((f"CPU while Critical, {each.title}", f"{cpu:.2f}%", "2% at most", cpu <= 2))
    cpu = opted_in.cpu["Warning"]
    rows.append((f"CPU 20 MiB short of Critical, {opted_in.title}", f"{cpu:.2f}%", "2% at most", cpu <= 2))
    for each in (opted_in, served):
        result = f"{resting[each.title]:.1f} MiB at Normal, peak {peaks[each.title]:.1f} MiB"
        rows.append((f"RSS, {each.title}", result, "64 MiB at most", peaks[each.title] <= 64))
    rows.append(note(f"RSS, {calm_host.title}", f"{resting[calm_host.title]:.1f} MiB"))
    return [
        *rows,
        _growth("CPU to start and write every condition", *starts, " s"),
        _growth("CPU at Normal", opted_in.cpu["Normal"], tenfold.cpu["Normal"], "%"),
        _growth("peak RSS", *calm_peaks, " MiB"),
    ]


def _growth(measure: str, before: float, after: float, unit: str) -> Row:
    result = f"{before:.3g}{unit} becomes {after:.3g}{unit}, {after / before:.1f} times"
    return f"Ten times the pods and processes: {measure}", result, "under 10 times", after < 10 * before


def _fill(node: Node, count: int, services: bool = False) -> list[str]:
    keys = [uid(pod) for pod in pods.fill(node, count, MANAGED_GIB / count, services=services)]
    node.take_over()
    node.kernel.ceiling(62, 4)
    for stat in node.kernel.cgroup.rglob("memory.stat"):
        stat.write_text(stat.read_text() + _OTHER_STATS)
    node.kernel.memory(NORMAL_GIB, **_OTHER_MEMINFO)
    node.kernel.stall(0)
    return keys


def _in_cluster(lab: Lab, title: str, release: Release, keys: list[str], pids: list[int]) -> _Subject:
    """Every process is in a managed pod. On the larger node each is shown ten times, under made-up numbers."""
    kernel = release.node.kernel
    for n in range(len(pids) * len(keys) // pods.FULL_NODE):
        show_in_pod(kernel, pids[n % len(pids)], keys[n % len(keys)], shown_as=1000 + n)
    # With no budget, each decision goes through every rule and the node stays Critical.
    return _Subject(title, lab.node_agent(release, "--max-evictions=0"), len(keys), kernel, Audit(release))


def _on_host(lab: Lab, name: str, *thresholds: str) -> _Subject:
    """On the real /proc, as a dry run."""
    config = lab.folder() / "watchdog.yaml"
    config.write_text(json.dumps({"workloads": [{"name": "worker", "match": {"executable": name}}]}))
    agent = lab.agent(f"--config={config}", "--dry-run", "--friendly-fire-guard=0", *thresholds)
    return _Subject("host mode with 110 workloads", agent, pods.FULL_NODE)


def _press(subjects: Sequence[_Subject], available_gib: float) -> None:
    """With some stall, which has the agent read every pod's."""
    for kernel in (each.kernel for each in subjects if each.kernel):
        kernel.memory(available_gib, **_OTHER_MEMINFO)
        kernel.stall(5)


def _settle(subjects: Sequence[_Subject], level: str) -> None:
    """Until the reports of the change are out."""
    for each in subjects:
        each.agent.await_level(level)

    def are_quiet() -> bool:
        time.sleep(2)
        return not [request for each in subjects if each.audit for request in each.audit.news() if request.is_write]

    until(are_quiet, "the agents' reports", 300)


def _window(subjects: Sequence[_Subject], level: str, seconds: float) -> None:
    """With the chart's probes, and its scrape every 15 s."""
    began, before = time.monotonic(), [cpu_seconds(each.agent.process.pid) for each in subjects]
    for second in range(0, int(seconds), 5):
        routes = [
            route for route, period in (("/readyz", 10), ("/metrics", 15), ("/healthz", 30)) if not second % period
        ]
        assert all(each.agent.get(route)[0] == 200 for each in subjects for route in routes)
        time.sleep(max(0, began + second + 5 - time.monotonic()))
    for each, start in zip(subjects, before, strict=True):
        each.cpu[level] = 100 * (cpu_seconds(each.agent.process.pid) - start) / seconds
    for each in subjects:
        assert each.agent.metric("managed_processes") == each.workloads, each.title
        assert each.agent.metric("memory_pressure_level") == ("Normal", "Warning", "Critical").index(level), each.title
        assert each.agent.metric("process_rss_bytes"), each.title
