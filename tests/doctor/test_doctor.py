"""`doctor`, on a host and with the chart's own token in a real cluster."""

import json
import socket
import ssl
import threading
from contextlib import contextmanager

import pytest

from agent.kube.api import path
from agent.report.server import Server
from tests.chart.helm import EVICTION_ON, PROJECT, variables
from tests.chart.release import Release
from tests.rig.command import command
from tests.rig.stand_ins import own_address
from tests.rig.waiting import until


def doctor(*flags, env=None):
    """The messages of each verdict and check."""
    done = command("doctor", "--port=0", "--discover=false", "-o", "json", *flags, env=env)
    found = {}
    for each in json.loads(done.stdout)["findings"]:
        assert each["fix"] or each["verdict"] == "ok"
        key = f"{each['verdict']} {each['check']}"
        found[key] = found.get(key, "") + each["message"]
    assert done.returncode == any(key.startswith("fail") for key in found)
    return found


def failures(found):
    return {key.removeprefix("fail ") for key in found if key.startswith("fail")}


def test_a_healthy_host_with_no_workloads_passes_and_nothing_changes(host, tmp_path):
    folders = (f"--state-dir={tmp_path}/state", f"--record-dir={tmp_path}/records")
    before = set(tmp_path.iterdir())
    done = command("doctor", *host.flags, "--port=0", "--eviction-enabled", *folders)
    assert done.returncode == 0
    assert "no managed workload runs here" in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80
    assert set(tmp_path.iterdir()) == before


def test_a_watchdog_that_could_choose_nobody_is_a_warning(host):
    processes = [host.workload("a", evictionProtection=True), host.workload("b", runtime="vllm")]
    host.declare("absent")
    found = doctor(*host.flags, "--eviction-enabled")
    assert "every eligible workload is protected" in found["warn workloads"]
    assert "no process runs as absent" in found["warn workloads"]
    assert "warn psi" in found
    assert not failures(found)

    found = doctor(*host.flags, "--eviction-enabled", "--evictable-runtimes=vllm", "--friendly-fire-guard=0.5")
    assert "b would go first" in found["ok workloads"]
    assert "warn guard" in found
    assert [process.poll() for process in processes] == [None, None]


def test_what_keeps_a_host_agent_from_its_job_fails(host, tmp_path):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        flags = (f"--port={taken.getsockname()[1]}", f"--state-dir={host.config}/state", "--evict-on-thrashing")
        found = doctor(*host.flags, *flags, "--memory-pressure-warning=2Gi")
    assert failures(found) == {"port", "state", "psi", "memory"}
    assert failures(doctor(f"--proc-root={tmp_path}/unmounted", "--discover")) == {"memory", "workloads"}


def test_with_the_charts_token_it_passes_and_says_what_it_could_not_check(node):
    node.service("chat", 20)
    node.service("batch", 20, priority="batch")
    with Release(node) as release:
        release.install(EVICTION_ON)
        flags = (*node.kernel.flags, f"--node-name={node.name}", f"--kubeconfig={release.agent_kubeconfig()}")
        env = variables(release.agent_pod()["spec"]) | {"WATCHDOG_STATE_DIR": ""}
        found = until(lambda: "ok hold" in (found := doctor(*flags, env=env)) and found, "the role to take effect")
        assert not failures(found)
        assert f"{node.namespace}/batch would go first" in found["ok workloads"]
        assert "no permission" in found["skipped node"]
        assert not node.holds()

        found = doctor(*flags, "--hold-namespace=default", f"--cgroup-root={node.kernel.proc}", env=env)
        assert failures(found) == {"rbac", "hold", "cgroups", "workloads"}
        assert found["fail rbac"] == "may not create pods in default, delete pods in default"


@contextmanager
def kubelet(node, config):
    """Serves only /configz, which the API server reaches through nodes/proxy."""
    server = Server(own_address(), 0, {"/configz": lambda: (200, "application/json", json.dumps(config).encode())})
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(node.cluster.certificate, node.cluster.key)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    status = {
        "addresses": [{"type": "InternalIP", "address": own_address()}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": server.port}},
    }
    node.patch(path("v1", "nodes", name=node.name, subresource="status"), {"status": status})
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


@pytest.mark.skipif(not own_address(), reason="the node proxy needs an address that is not loopback")
def test_a_kubelet_that_evicts_first_and_a_hold_that_cannot_work_fail(node):
    flags = (*node.flags, "--eviction-enabled")
    with kubelet(node, {"kubeletconfig": {"evictionHard": {"memory.available": "750Mi"}}}):
        assert "ok kubelet" in doctor(*flags)
        node.patch(path("v1", "nodes", name=node.name), {"metadata": {"labels": {"kubernetes.io/hostname": None}}})
        found = doctor(*flags, "--memory-pressure-critical=1%", "--hold-priority-class=absent")
    assert failures(found) == {"kubelet", "hold", "node"}
    assert "750Mi" in found["fail kubelet"]
    assert "no PriorityClass with name absent" in found["fail hold"]


def test_the_example_config_suits_a_host(host, tmp_path):
    example = PROJECT / "examples/llmkube-watchdog.yaml"
    host.run("--alias", "chat-prod", "--mib=4", program="llama-server")
    host.run(program="embed.py")
    folders = (f"--state-dir={tmp_path}", f"--record-dir={tmp_path}")
    found = doctor(*host.kernel.flags, f"--config={example}", *folders)
    assert "nightly-embeddings would go first" in found["ok workloads"]
    assert "dry run" in found["warn eviction"]
