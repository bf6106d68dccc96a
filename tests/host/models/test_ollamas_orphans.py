"""Runners that a real Ollama has lost track of. It loses one only in a race, so here it inherits one."""

import hashlib
import time

from agent.host.local_api import LocalApi
from agent.host.models.ollama import LONGEST_LAUNCH_SECONDS
from tests.rig.host import CRITICAL, is_gone
from tests.rig.model_servers import Ollama
from tests.rig.tools import tool
from tests.rig.waiting import free_port, until

EVICTING = ("--discover", "--eviction-enabled", "--max-evictions=1")
COMMIT = {"Operation": 2, "Parallel": 1, "BatchSize": 512, "KvSize": 2048, "NumThreads": 1}


def blob_of(host, models, model):
    weights = (models / f"{model}.gguf").read_bytes()
    blob = host.folder / f"sha256-{hashlib.sha256(weights).hexdigest()}"
    blob.write_bytes(weights)
    return str(blob)


def runner_since_0_30(host, blob, port):
    program = host.folder / "lib/ollama/llama-server"
    program.parent.mkdir(parents=True)
    program.symlink_to(tool("llama-server"))
    return [program, "--model", blob, "--port", str(port), "--host", "127.0.0.1", "--no-webui", "--offline"]


def orphans(agent):
    return [workload["instance"] for workload in agent.status()["workloads"] if workload["orphaned"]]


def test_a_runner_that_is_not_listed_goes_first_once_it_has_loaded(host, models, start_server, start_agent):
    host.declare("embed", match={"model": "embed"}, priority="batch")
    port = free_port()
    runner = [tool("ollama"), "runner", "--model", blob_of(host, models, "code"), "--port", str(port)]
    ollama = start_server(Ollama, stray=runner)
    (stray,) = ollama.children()
    embed = ollama.load("embed")
    until(lambda: time.time() > stray.create_time() + LONGEST_LAUNCH_SECONDS + 1, "it to be old enough to be asked")
    loading = start_agent(*host.flags, *EVICTING)
    until(lambda: loading.workloads().get("code:latest"), "the names")
    assert not orphans(loading)
    loading.stop()

    LocalApi(("127.0.0.1", port)).post("/load", COMMIT, seconds=60)
    agent = start_agent(*host.flags, *EVICTING)
    assert until(lambda: orphans(agent)) == [f"pid {stray.pid}"]
    host.kernel.memory(0.099)
    until(lambda: is_gone(stray) and agent.logs("evicted"))
    assert (ollama.children(), agent.status()["blocks"]) == ({embed}, [])


def test_the_older_of_two_runners_of_a_protected_model_goes_alone(host, models, start_server, start_agent):
    host.declare("chat", match={"model": "chat"}, evictionProtection=True)
    ollama = start_server(Ollama, stray=runner_since_0_30(host, blob_of(host, models, "chat"), free_port()))
    (stray,) = ollama.children()
    chat = ollama.load("chat")
    host.kernel.memory(CRITICAL)
    agent = start_agent(*host.flags, *EVICTING)
    until(lambda: is_gone(stray) and agent.logs("evicted"))
    assert ollama.ask("chat")
    assert ollama.children() == {chat}


def test_the_llama_server_of_an_ollama_that_has_gone_is_an_orphan_and_may_go(host, models, start_agent):
    stray = host.start(runner_since_0_30(host, blob_of(host, models, "embed"), free_port()))
    host.kernel.show(stray.pid)
    agent = start_agent(*host.flags, "--discover")
    found = agent.workloads()["ollama"]
    assert (found["orphaned"], found["spared"]) == (True, None)
