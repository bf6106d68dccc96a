"""`status`, against real agents."""

import json
import os
import subprocess
import threading
from pathlib import Path

import pytest

from agent.report.server import JSON, Server
from tests.rig.command import COMMAND, command, environment, refusal
from tests.rig.host import CRITICAL
from tests.rig.stand_ins import agent_pod, own_address, silent_listener
from tests.rig.tools import tool
from tests.rig.waiting import free_port, until

ODD = "[red]x[/red]\x1b[2J:smile:" + "y" * 60


def test_the_screen_says_who_goes_who_is_spared_and_what_is_blocked(host, start_agent):
    host.declare("guarded", evictionProtection=True, priority="low")
    host.respawn("guarded")
    host.workload("shared", runtime="ollama", priority="high")
    first = host.workload("first", priority="batch")
    host.run("--alias", ODD, program="llama-server")
    agent = start_agent(*host.flags, "--discover", "--eviction-enabled", "--max-evictions=1", "--no-kernel-backstop")
    agent.await_workloads(4)

    screen = command("status", "--url", f"127.0.0.1:{agent.port}/status").stdout
    lines = [" ".join(line.split()) for line in screen.splitlines()]
    assert "Normal: enough memory is available" in lines
    assert "Host [##################...........W..C...] 512 MiB of 1.0 GiB available" in lines
    rows = [line for line in lines if line.startswith(("first", "guarded", "[red]x[/red]\\x1b[2J:smile:", "shared"))]
    assert [row.rpartition("MiB ")[2] for row in rows] == ["no: first in line", "protected", "no", "runtime ollama"]
    assert lines[-1] == f"At Critical, first (pid {first.pid}) would be evicted."
    assert "\x1b" not in screen
    assert max(map(len, screen.splitlines())) <= 80

    host.kernel.memory(CRITICAL)
    agent.await_skip("rate_limited")
    screen = command("status", env={"WATCHDOG_PORT": str(agent.port)}).stdout
    assert "Critical: available memory on the host fell below 10%" in screen
    assert "memory to stay Normal" in screen.partition("Blocked")[2]
    assert screen.endswith("At Critical, nothing would be evicted: the eviction budget is spent.\n")


def test_watch_outlasts_the_agent(host, start_agent, tmp_path):
    (host.kernel.proc / "meminfo").write_text("")
    agent = start_agent(*host.flags)
    assert "Not ready" in command("status", "--url", agent.url).stdout
    output = tmp_path / "output"
    with output.open("w") as file:
        argv = [COMMAND, "status", "--watch", "-o", "json", "--url", agent.url]
        watcher = subprocess.Popen(argv, stdout=file, stderr=file, env=environment())
    try:
        until(lambda: "\n" in output.read_text())
        assert json.loads(output.read_text().splitlines()[0])["level"] == "Unknown"
        agent.stop()
        until(lambda: "no agent answers" in output.read_text())
        assert watcher.poll() is None
    finally:
        watcher.kill()
        watcher.wait()


def test_what_is_not_an_agent_is_one_line(host, start_agent):
    assert "no agent answers" in refusal("status", "--port", free_port())
    assert "is not an llmkube-watchdog agent" in refusal("status", "--url", start_agent(*host.flags).url + "/other")
    assert "cannot ask" in refusal("status", "--url", "http://127.0.0.1:port")
    assert "does not exist" in refusal("status", "--cluster")


@pytest.mark.parametrize("key", ["claims", "orphaned"])
def test_a_status_of_another_release_is_one_line(host, start_agent, key):
    host.workload("chat")
    agent = start_agent(*host.flags)
    agent.await_workloads(1)
    answer = agent.get("/status")[1].replace(f'"{key}"', '"renamed"').encode()
    with Server("127.0.0.1", 0, {"/status": lambda: (200, JSON, answer)}) as other:
        threading.Thread(target=other.handle_request, daemon=True).start()
        assert f"of another release: its status has no `{key}`" in refusal("status", "--port", other.port)


@pytest.mark.skipif(not own_address(), reason="the pod proxy needs an address that is not loopback")
def test_the_plugin_lists_a_cluster_worst_first_and_a_silent_agent_is_a_row(cluster, new_node, start_agent):
    calm, pressed, silent, starting = (new_node() for _ in range(4))
    pressed.pod("model", 55)
    for node in (calm, pressed):
        agent = start_agent(*node.flags, f"--bind-address={own_address()}")
        agent_pod(cluster.api, node.namespace, node.name, agent.port)
    starting.close()
    agent_pod(cluster.api, calm.namespace, starting.name, 9090, "Pending")

    def kubectl(*args):
        env = environment(KUBECONFIG=str(cluster.kubeconfig), PATH=f"{Path(COMMAND).parent}:{os.environ['PATH']}")
        argv = [tool("kubectl"), "llmkube-watchdog", "-n", calm.namespace, "--context=test", *args]
        return subprocess.run(argv, env=env, capture_output=True, text=True, timeout=60)

    with silent_listener(own_address()) as listener:
        agent_pod(cluster.api, calm.namespace, silent.name, listener.getsockname()[1])
        rows = [" ".join(line.split()) for line in kubectl("status").stdout.splitlines()]
    assert set(rows[1:3]) == {
        f"{silent.name} No answer no answer within 2 s",
        f"{starting.name} No answer its pod is Pending",
    }
    assert rows[3:5] == [
        f"{pressed.name} Warning 7.0 GiB 11% 1 disabled",
        f"{calm.name} Normal 62.0 GiB 97% 0 disabled",
    ]
    assert json.loads(kubectl("status", "--node", pressed.name, "-o", "json").stdout)["workloads"][0]["name"] == "model"

    done = kubectl("doctor", "-o", "json")
    assert done.returncode == 1
    failed = [each["message"] for each in json.loads(done.stdout)["findings"] if each["verdict"] == "fail"]
    assert sorted(each.partition(":")[0] for each in failed) == sorted([silent.name, starting.name])
