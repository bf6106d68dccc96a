"""The workers that a server leaves when it dies."""

import shlex
import signal
import sys

import psutil

from tests.rig.command import command
from tests.rig.host import CRITICAL, is_gone
from tests.rig.waiting import until

WORKERS = ("VLLM::EngineCore", "VLLM::Worker_TP0")


def start_server(host, name):
    """A Python program of that name, with the two workers as its children."""
    script = host.folder / name
    workers = [host.argv("--mib=24", program=title) for title in WORKERS]
    script.write_text(
        f"import subprocess, time\nkept = [subprocess.Popen(argv) for argv in {workers}]\ntime.sleep(600)"
    )
    server = host.start([sys.executable, str(script), *shlex.split("serve --served-model-name big")])
    host.kernel.show(server.pid)
    children = until(lambda: len(found := psutil.Process(server.pid).children()) == 2 and found)
    until(lambda: all((host.kernel.proc / str(child.pid)).is_symlink() for child in children))
    return server, children


def test_workers_that_were_orphaned_before_the_agent_came_are_one_workload(host, start_agent):
    server, workers = start_server(host, "vllm")
    server.kill()
    server.wait()
    live = host.run("--mib=64", program="llama-server")
    agent = start_agent(*host.flags, "--discover", "--eviction-enabled", "--evictable-runtimes=vllm,llamacpp")
    assert agent.workloads()["vllm"]["resident_bytes"] > 48 * 2**20
    assert "vllm, orphaned" in command("status", "--url", agent.url).stdout

    host.kernel.memory(CRITICAL)
    until(lambda: all(map(is_gone, workers)))
    agent.await_level("Warning")
    host.kernel.memory(CRITICAL)
    agent.await_skip("floor")
    assert (live.poll(), agent.metric("evictions_total"), agent.status()["blocks"]) == (None, 1, [])


def test_orphans_keep_the_name_and_the_policy_of_their_server(host, start_agent):
    host.declare("prod", match={"cmdline": "--served-model-name big"}, evictionProtection=True)
    server, _ = start_server(host, "vllm")
    agent = start_agent(*host.flags)
    assert not agent.workloads()["prod"]["orphaned"]
    server.send_signal(signal.SIGKILL)
    until(lambda: agent.workloads()["prod"]["orphaned"])
    assert [(each["name"], each["protected"]) for each in agent.status()["workloads"]] == [("prod", True)]


def test_the_workers_of_a_script_that_uses_vllm_are_no_orphans_while_it_lives(host, start_agent):
    script, _ = start_server(host, "evaluate.py")
    agent = start_agent(*host.flags, "--discover")
    assert not agent.workloads()
    script.kill()
    until(lambda: [workload["orphaned"] for workload in agent.status()["workloads"]] == [True])
