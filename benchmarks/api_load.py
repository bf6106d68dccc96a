"""What one agent asks of the API server. The same nodes run side by side in a small cluster and in a large one."""

import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from agent.common.types import Json
from agent.kube.objects import pod_path, service_of_pod
from benchmarks import pods
from benchmarks.audit import Audit
from benchmarks.figures import Row, note, rss_mib
from benchmarks.lab import Lab
from benchmarks.meter import Meter
from tests.rig.cluster import Cluster
from tests.rig.node import Node
from tests.rig.waiting import until

FLEET = 5000
MODELS = 4
OTHER_NODES, OTHER_PODS, REPLICAS = 20, 500, 500
# The longest period of anything that the agent repeats, but for reading each controller again every five minutes.
REST_SECONDS = 120
CALM_GIB, CRITICAL_GIB = 25, 3  # the victim's return leaves the node Normal
# A watch is renewed after 45 to 60 s, at random, so two windows never match exactly.
TOLERANCE = 1.25
TYPICAL, FULL, SHARED = f"{MODELS} models", "110 InferenceServices", f"{MODELS} models, one with {REPLICAS} replicas"


class Load(NamedTuple):
    requests: int
    writes: int
    watches: int
    bytes: int

    def __str__(self) -> str:
        return f"{self.requests} requests ({self.writes} writes, {self.watches} watches), {self.bytes / 1000:,.0f} kB"


class _Subject:
    """A node of 110 pods, of which the first model is the victim."""

    def __init__(self, lab: Lab, cluster: Cluster, kind: str) -> None:
        self.node = node = lab.node(cluster)
        self.loads: dict[str, Load] = {}
        self._lab, self._release = lab, lab.release(node)
        self._audit, self._meter, self._counted = Audit(self._release), lab.enter_context(Meter(cluster.port)), 0
        self._workloads = pods.FULL_NODE if kind == FULL else MODELS
        pods.fill(node, pods.FULL_NODE - MODELS, 0.01, services=kind == FULL, managed=False)
        for index in range(MODELS):
            pods.deploy(node, f"llm-{index}", 10 - index, service=True)
        self._await(lambda: all(node.running(f"llm-{index}") for index in range(MODELS)), "the models")

    def start(self) -> None:
        user = json.loads(self._release.agent_kubeconfig().read_text())["users"][0]["user"]
        metered = self.node.cluster.write_kubeconfig(f"metered-{self.node.name}.conf", user, self._meter.url)
        self.node.squeeze(CALM_GIB)
        # The node stays Critical until every report is out, however long that takes; hence the budget.
        flags = (f"--kubeconfig={metered}", "--recovery-period=5s", "--max-evictions=1")
        self.agent = self._lab.node_agent(self._release, *flags)
        self.agent.await_workloads(self._workloads)
        self._await_silence()
        self.count("start")

    def incident(self) -> None:
        """Critical, one eviction, Normal again, and the victim's return."""
        self.node.squeeze(CRITICAL_GIB)
        until(lambda: self.agent.logs("evicted", name="llm-0"), "the eviction", 120)
        self._await_silence()
        self._await(lambda: self.agent.logs("block_lifted") and self.node.running("llm-0"), "the victim's return")
        self._await_silence()
        self.count("incident")

    def count(self, phase: str) -> None:
        requests, before, self._counted = self._audit.news(), self._counted, self._meter.bytes
        writes, watches = sum(each.is_write for each in requests), sum(each.verb == "watch" for each in requests)
        self.loads[phase] = Load(len(requests), writes, watches, self._counted - before)

    def _await(self, condition: Callable[[], object], what: str) -> None:
        until(lambda: self.node.squeeze(CALM_GIB) or time.sleep(1) or condition(), what, 120)

    def _await_silence(self) -> None:
        def is_silent() -> bool:
            before = self._meter.bytes
            time.sleep(2)
            return self._meter.bytes - before < 5000

        until(is_silent, "the agent's reports", 300)


def measure() -> list[Row]:
    with Lab() as lab:
        small_cluster, large_cluster = lab.cluster(), lab.cluster()
        small = {kind: _Subject(lab, small_cluster, kind) for kind in (TYPICAL, FULL)}
        large = {kind: _Subject(lab, large_cluster, kind) for kind in (TYPICAL, FULL, SHARED)}
        others = _grow(lab, large_cluster, [large[TYPICAL].node, large[FULL].node], large[SHARED].node)
        subjects = [*small.values(), *large.values()]
        _together(_Subject.start, subjects)
        _rest(large[TYPICAL].node, others)
        for each in subjects:
            each.count("rest")
        _together(_Subject.incident, subjects)
        peaks = {kind: rss_mib(large[kind].agent.process.pid)[1] for kind in (FULL, SHARED)}
    rows = [row for kind in small for row in _rows(kind, small[kind].loads, large[kind].loads)]
    rows += _compared(SHARED, large[SHARED].loads, large[TYPICAL].loads, "that with no replica elsewhere")
    rows += [(f"{kind}: peak RSS", f"{peak:.1f} MiB", "64 MiB at most", peak <= 64) for kind, peak in peaks.items()]
    writes = sum(each.loads["rest"].writes for each in subjects)
    return [*rows, (f"API writes in steady Normal, {len(subjects)} agents", str(writes), "0", writes == 0)]


def _rows(kind: str, small: dict[str, Load], large: dict[str, Load]) -> list[Row]:
    rows = _compared(kind, large, small, "the small cluster's")
    rest, scale = large["rest"], FLEET / REST_SECONDS
    fleet = f"{rest.requests * scale:,.0f} requests/s, {rest.bytes * scale / 1e6:.2f} MB/s"
    return [*rows, note(f"{kind}: {FLEET:,} such nodes at rest", fleet)]


def _compared(kind: str, loads: dict[str, Load], baseline: dict[str, Load], baseline_name: str) -> list[Row]:
    rows = []
    for phase, load in loads.items():
        ratios = load.requests / baseline[phase].requests, load.bytes / baseline[phase].bytes
        result = f"{load}; {ratios[0]:.2f} and {ratios[1]:.2f} times {baseline_name}"
        rows.append((f"{kind}: {phase}", result, f"{TOLERANCE} times at most", max(ratios) <= TOLERANCE))
    return rows


def _grow(lab: Lab, cluster: Cluster, measured: Sequence[Node], shared: Node) -> list[Json]:
    """Other nodes' pods and services, in the measured nodes' own namespaces."""
    names = [lab.node(cluster).name for _ in range(OTHER_NODES)]
    pods.spread(shared, names, ["llm-0"] * REPLICAS)
    others = []
    for node in measured:
        services = [f"other-{index}" for index in range(OTHER_PODS // len(measured))]
        for name in services:
            node.declare_service(name)
        others += pods.spread(node, names, services)
    return others


def _rest(node: Node, others: list[Json]) -> None:
    """The rest of the large cluster keeps changing."""
    began = time.monotonic()
    for second in range(REST_SECONDS):
        pod, change = others[second * 37 % len(others)], {"metadata": {"annotations": {"touched": str(second)}}}
        for where in (pod_path(pod), service_of_pod(pod).path()):
            node.patch(where, change)
        time.sleep(max(0, began + second + 1 - time.monotonic()))


def _together(action: Callable[[_Subject], None], subjects: Sequence[_Subject]) -> None:
    with ThreadPoolExecutor(len(subjects)) as pool:
        list(pool.map(action, subjects))
