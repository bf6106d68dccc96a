"""Which processes are workloads."""

import json
import os
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from tests.rig.command import COMMAND, environment
from tests.rig.host import CRITICAL
from tests.rig.waiting import until

MIB = 2**20


def test_inference_servers_are_found_and_their_clients_are_not(host, start_agent):
    host.run("--alias", "chat", program="llama-server")
    host.run("serve", program="ollama")
    host.run("serve", "--served-model-name=big", program="vllm")
    host.run("serve", program="omlx")
    host.run("run", "llama3", program="ollama")
    host.run("--about", "llama-server", program="notes")
    agent = start_agent(*host.flags, "--discover")
    runtimes = {name: (each["runtime"], each["spared"]) for name, each in agent.workloads().items()}
    assert runtimes == {
        "chat": ("llamacpp", None),
        "ollama": ("ollama", "serves_models"),
        "big": ("vllm", "runtime_ineligible"),
        "omlx": ("omlx", "runtime_ineligible"),
    }
    assert agent.metric("managed_processes") == 4


@pytest.mark.parametrize(
    ("program", "words", "runtime"),
    [
        ("llama", "serve -m a.gguf", "llamacpp"),
        ("llama", "server -hf a/b", "llamacpp"),
        ("ik-llama-server", "-m a.gguf", "llamacpp"),
        ("sglang", "serve --model-path a/b", "sglang"),
        ("sglang.launch_server", "--model-path a/b", "sglang"),
        ("text-generation-launcher", "--model-id a/b", "tgi"),
    ],
)
def test_other_servers_are_found_and_an_entry_can_name_their_model(host, start_agent, program, words, runtime):
    host.declare("kept", match={"model": "Kept"}, evictionProtection=True)
    host.run(*words.split(), program=program)
    host.run(*words.split(), "--served-model-name=kept", program=program)
    host.run("cli", "-m", "a.gguf", program="llama")
    workloads = start_agent(*host.flags, "--discover").status()["workloads"]
    assert sorted((found["runtime"], found["protected"]) for found in workloads) == [(runtime, False), (runtime, True)]


def test_a_discovered_server_is_blocked_by_what_it_loads_and_not_by_its_port(host, start_agent):
    host.workload("prod", evictionProtection=True)
    victim = host.run("-m", "big.gguf", "--port", "8080", "--api-key", "one", program="llama-server")
    agent = start_agent(*host.flags, "--discover", "--eviction-enabled", "--recovery-period=1h")
    host.kernel.memory(CRITICAL)
    assert victim.wait(30) == -signal.SIGTERM
    host.kernel.memory(0.5)
    agent.await_steps()
    other = host.run("-m", "small.gguf", "--port", "8080", "--api-key", "one", program="llama-server")
    assert host.start(victim.args).wait(30) == -signal.SIGTERM
    relaunched = host.argv("--api-key=two", "--port=41234", "--model", "big.gguf", program="llama-server")
    assert host.start(relaunched).wait(30) == -signal.SIGTERM
    agent.await_steps()
    assert other.poll() is None


@pytest.mark.parametrize("wrapper", [["sh", "-c", "{}; true"], ["timeout", "600"], ["launcher"]])
def test_a_wrapper_that_only_quotes_the_match_is_no_workload(host, start_agent, wrapper):
    host.declare("chat")
    launcher = host.folder / "launcher"
    launcher.write_text('#!/bin/sh\n"$@"\ntrue\n')
    launcher.chmod(0o755)
    argv = host.argv("--workload=chat;")
    words = [str(launcher) if word == "launcher" else word.format(shlex.join(argv)) for word in wrapper]
    parent = host.start(words if wrapper[0] == "sh" else words + argv)
    host.kernel.show(parent.pid)
    (child,) = until(psutil.Process(parent.pid).children)
    until((host.kernel.proc / str(child.pid)).is_symlink)
    assert [each["instance"] for each in start_agent(*host.flags).status()["workloads"]] == [f"pid {child.pid}"]


def test_a_supervisor_does_not_become_a_workload_when_its_child_has_gone(host, start_agent):
    host.declare("chat")
    supervisor = host.folder / "supervisor"
    supervisor.write_text("import subprocess, sys, time\nsubprocess.run(sys.argv[1].split())\ntime.sleep(600)\n")
    parent = host.start([sys.executable, str(supervisor), " ".join(host.argv("--workload=chat;"))])
    host.kernel.show(parent.pid)
    (child,) = until(psutil.Process(parent.pid).children)
    until((host.kernel.proc / str(child.pid)).is_symlink)
    agent = start_agent(*host.flags)
    assert agent.workloads()["chat"]["instance"] == f"pid {child.pid}"
    child.kill()
    agent.await_steps(5)
    assert not agent.workloads()


def test_the_agent_and_its_ancestors_are_no_workloads(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(json.dumps({"workloads": [{"name": "self", "match": {"cmdline": str(tmp_path)}}]}))
    script = tmp_path / "parent.sh"
    thresholds = "--memory-pressure-warning=0.9999 --memory-pressure-critical=0.9999"
    script.write_text(f"{COMMAND} run --port=0 --discover=false --dry-run {thresholds} --config={config}\ntrue\n")
    with subprocess.Popen(["sh", script], stdout=subprocess.PIPE, env=environment(), start_new_session=True) as parent:
        try:
            assert next(entry for entry in map(json.loads, parent.stdout) if "reason" in entry)["reason"] == "empty"
        finally:
            os.killpg(parent.pid, signal.SIGKILL)


def test_an_earlier_entry_cannot_undo_a_protection(host, start_agent):
    host.declare("chat", match={"cmdline": "--alias chat"}, priority="batch")
    host.declare("chat-prod", match={"cmdline": "--alias chat-prod", "executable": "server"}, evictionProtection=True)
    host.run("--alias", "chat-prod", program="server")
    assert [each["protected"] for each in start_agent(*host.flags).status()["workloads"]] == [True]


def test_the_parent_of_a_protected_workload_is_protected(host, start_agent):
    host.declare("launcher", match={"executable": "launch.sh"}, priority="batch")
    host.declare("prod", evictionProtection=True)
    (host.folder / "launch.sh").write_text(shlex.join(host.argv("--workload=prod;")) + "\ntrue\n")
    host.kernel.show(host.start(["sh", str(host.folder / "launch.sh")]).pid)
    agent = start_agent(*host.flags)
    agent.await_workloads(2)
    assert agent.workloads()["launcher"]["spared"] == "protected"


def test_shared_pages_count_once_in_resident_memory_and_many_times_in_rss(host, start_agent):
    model = host.folder / "model.gguf"
    model.write_bytes(os.urandom(48 * MIB))
    for _ in range(3):
        host.workload("chat", "--mib=0", f"--map={model}")
    host.workload("forked", "--mib=48", "--children=2")
    agent = start_agent(*host.flags)
    for name in ("chat", "forked"):
        until(lambda name=name: agent.metric("process_rss_bytes", name=name) > 3 * 48 * MIB)
        assert 48 * MIB < agent.metric("workload_resident_bytes", name=name) < 2 * 48 * MIB


@pytest.mark.parametrize(("unexplained", "counted"), [(0.7, 0.6), (0.2, 0.2), (0, 0)])
def test_declared_device_memory_counts_as_far_as_nothing_else_explains_it(host, start_agent, unexplained, counted):
    host.declare("gpu", deviceMemory="0.2gi")
    for _ in range(3):
        host.respawn("gpu", "--mib=0")
    host.kernel.memory(CRITICAL, AnonPages=1 - CRITICAL - unexplained)
    agent = start_agent(*host.flags, "--dry-run", "--friendly-fire-guard=0.5")
    assert agent.metric("workload_resident_bytes", name="gpu") / 2**30 == pytest.approx(counted + 0.02, abs=0.02)
    agent.await_skip("dry_run" if counted > 0.5 else "below_guard")


def test_hidepid_is_blindness_and_not_an_empty_host(host, start_agent):
    host.declare("chat")
    (host.kernel.proc / "1").unlink()
    host.kernel.memory(CRITICAL)
    agent = start_agent(*host.flags, "--eviction-enabled")
    agent.await_skip("stale_data")
    code, why = agent.get("/readyz")
    assert (code, agent.metric("blind"), agent.metric("managed_processes")) == (503, 1, None)
    assert "hidepid" in why


def test_an_odd_name_stays_text_in_labels_and_logs(host, start_agent):
    host.workload("prod", priority="high")
    host.run("--alias", 'a"b\\\x1b[31m\n{c}\udcff', program="llama-server")
    host.kernel.memory(CRITICAL)
    agent = start_agent(*host.flags, "--discover", "--dry-run")
    assert agent.metric("process_rss_bytes", name='a"b\\\\x1b[31m\\n{c}\\udcff')
    assert agent.status()["at_critical"]["victim"]["name"].startswith('a"b')
    assert until(lambda: agent.logs("eviction_skipped"))[0]["name"].startswith('a"b\\\x1b')
    argv = [*agent.process.args, "--log-format=text"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, env=environment()) as text:
        line = next(line for line in text.stdout if b"would evict" in line)
        text.terminate()
    assert b"\x1b" not in line
    assert b"\\x1b[31m\\n{c}" in line


def test_a_script_older_than_the_agent_is_found_when_it_becomes_a_server(host, start_agent):
    gate, server = host.folder / "gate", host.argv(program="llama-server")
    os.mkfifo(gate)
    script = host.start(["sh", "-c", f"read line <{gate}; exec {shlex.join(server)}"])
    (host.kernel.proc / str(script.pid)).symlink_to(f"/proc/{script.pid}")
    agent = start_agent(*host.flags, "--discover")
    assert not agent.workloads()
    gate.write_text("go\n")
    until(lambda: "llama-server" in agent.workloads(), "the server to be found")
