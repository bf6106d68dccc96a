"""How fast `capacity` and `qos` answer, from the start of the process to its end."""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from agent.kube.api import path
from tests.rig.cluster import Cluster
from tests.rig.command import command

PODS, NODES = 5000, 100


def measure() -> list[tuple[str, str, str, bool]]:
    estimate = ("capacity", "estimate", "--provider", "karpenter", "--instance-type", "m5.large")
    rows = [_timed("`capacity estimate`", 0.5, estimate, "Allocatable", 1, runs=9)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cluster = Cluster(folder)
        try:
            cluster.start()
            cluster.stop("kube-controller-manager", "kube-scheduler")
            _fill(cluster)
            live = ("--kubeconfig", cluster.kubeconfig)
            rows.append(
                _timed(f"`capacity nodes`, {PODS:,} live pods", 5, ("capacity", "nodes", *live), "node-", NODES)
            )
            rows.append(_timed(f"`qos`, {PODS:,} live pods", 5, ("qos", *live), "*  default/pod-", PODS))
            for form in ("json", "yaml"):
                (folder / f"pods.{form}").write_text(cluster.kubectl("get", "pods", "-o", form))
        finally:
            cluster.stop()
        for form in ("json", "yaml"):
            title = f"`qos -f`, {PODS:,} pods as `kubectl get -o {form}` prints them"
            rows.append(_timed(title, 5, ("qos", "-f", folder / f"pods.{form}"), "*  default/pod-", PODS))
    return rows


def _timed(title, target_seconds, args, marker, count, runs=3):
    """The median. A run counts only if its screen has every row."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        done = command(*args)
        times.append(time.perf_counter() - start)
        assert (done.returncode, done.stdout.count(marker)) == (0, count), done.stderr
    seconds = statistics.median(times)
    return title, f"{seconds:.2f} s", f"under {target_seconds} s", seconds < target_seconds


def _fill(cluster):
    for index in range(NODES):
        room = {"memory": "256Gi", "cpu": "64", "pods": "110"}
        node = {"metadata": {"name": f"node-{index}"}, "status": {"capacity": room, "allocatable": room}}
        cluster.api.request("POST", path("v1", "nodes"), node)
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda index: cluster.api.request("POST", path("v1", "pods", "default"), _pod(index)), range(PODS))
        )


def _pod(index):
    request = {"cpu": "100m", "memory": f"{256 + index % 500}Mi"}
    resources = [{}, {"requests": request}, {"requests": request, "limits": {"memory": "2Gi"}}, {"limits": request}]
    containers = [
        {"name": "server", "image": "example.invalid/server", "resources": resources[index % 4]},
        {"name": "proxy", "image": "example.invalid/proxy", "resources": resources[index % 4]},
    ]
    return {
        "metadata": {"name": f"pod-{index}", "labels": {"watchdog.llmkube.dev/managed": "true"}},
        "spec": {"nodeName": f"node-{index // (PODS // NODES)}", "containers": containers},
    }
