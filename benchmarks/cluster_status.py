"""How fast `status --cluster` answers for 200 stand-in agents behind a real API server, some of which hang."""

import json
import statistics
import tempfile
import threading
import time
from pathlib import Path

from agent.report.server import Server
from benchmarks.figures import Row
from tests.rig.agent import RunningAgent
from tests.rig.cluster import Cluster
from tests.rig.command import command
from tests.rig.host import Host
from tests.rig.stand_ins import agent_pod, own_address, silent_listener

AGENTS, WORKLOADS, RUNS, TARGET_SECONDS = 200, 8, 3, 5


def measure() -> list[Row]:
    address = own_address()
    assert address, "the pod proxy needs an address that is not loopback"
    with tempfile.TemporaryDirectory() as name, silent_listener(address) as silent:
        answer = _real_status(Path(name))
        server = Server(address, 0, {"/status": lambda: (200, "application/json", answer)})
        server.socket.listen(AGENTS)  # it stands in for all of them
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cluster = Cluster(Path(name))
        try:
            cluster.start()
            namespaces = {hanging: cluster.new_namespace() for hanging in (0, 20)}
            cluster.stop("kube-controller-manager", "kube-scheduler")  # they would remove pods that have no Node
            for hanging, namespace in namespaces.items():
                for index in range(AGENTS):
                    # Spread evenly, and ending with the last to be asked, which is the worst order.
                    hangs = hanging and (index + 1) % (AGENTS // hanging) == 0
                    port = silent.getsockname()[1] if hangs else server.port
                    agent_pod(cluster.api, namespace, f"node-{index:03}", port)
            return [_timed(cluster, namespace, hanging) for hanging, namespace in namespaces.items()]
        finally:
            cluster.stop()
            server.shutdown()
            server.server_close()


def _real_status(folder):
    host = Host(folder)
    try:
        for index in range(WORKLOADS):
            host.workload(f"model-{index}")
        agent = RunningAgent(folder / "agent.log", *host.flags, "--dry-run")
        try:
            return json.dumps(agent.status()).encode()
        finally:
            agent.kill()
    finally:
        host.close()


def _timed(cluster, namespace, hanging):
    """The median, from the start of the process to its end. A run counts only if every row is right."""
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        done = command("status", "--cluster", "--kubeconfig", cluster.kubeconfig, "-n", namespace)
        times.append(time.perf_counter() - start)
        counts = (done.stdout.count(" Normal  "), done.stdout.count("no answer within"))
        assert counts == (AGENTS - hanging, hanging), done.stdout[-2000:] + done.stderr
    seconds = statistics.median(times)
    title = f"`status --cluster`, {AGENTS} agents, {hanging or 'none'} hanging"
    return title, f"{seconds:.2f} s", f"under {TARGET_SECONDS} s", seconds < TARGET_SECONDS
