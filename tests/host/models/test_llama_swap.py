"""Each child of llama-swap is a model under its own name. `make test-servers` runs these with the real llama-swap."""

import pytest

from tests.rig.host import CRITICAL, NORMAL, is_gone
from tests.rig.llama_swap import LlamaSwap
from tests.rig.waiting import until

EVICTING = ("--discover", "--eviction-enabled", "--max-evictions=1", "--max-grace-period=1m")
OTHER = "team/other one"


def models_of(agent):
    return {each["model"]: each for each in agent.status()["workloads"] if each["model"]}


def test_each_child_has_its_name_and_its_size_however_it_is_wrapped(host, start_server, start_agent):
    swap = start_server(LlamaSwap)
    holders = {name: swap.load(name) for name in ("chat", "code", "embed", "boxed", OTHER)}
    agent = start_agent(*host.flags, "--discover")
    until(lambda: set(models_of(agent)) == set(holders), "the names")
    agent.await_workloads(6)
    workloads = agent.workloads()
    assert set(workloads) == {"llama-swap", *holders}
    assert workloads["llama-swap"]["spared"] == "serves_models"
    assert [name for name in holders if workloads[name]["runtime"] != "llamacpp"] == [OTHER]
    least = {name: holder.memory_full_info().uss / 2 for name, holder in holders.items()}
    until(lambda: all(each["resident_bytes"] > least[name] for name, each in models_of(agent).items()), "the sizes")


@pytest.mark.parametrize("victim", ["boxed", OTHER])
def test_a_model_is_unloaded_through_llama_swap_and_answers_after_its_block(host, start_server, start_agent, victim):
    host.declare("victim", match={"model": victim}, priority="batch")
    swap = start_server(LlamaSwap)
    chat, holder = swap.load("chat"), swap.load(victim)
    agent = start_agent(*host.flags, *EVICTING)
    until(lambda: len(models_of(agent)) == 2, "the names")
    host.kernel.memory(0.099)
    until(lambda: is_gone(holder) and agent.logs("evicted", name="victim"))
    assert [entry["remedy"] for entry in agent.logs("remedy_taken")] == ["unload"]

    until(lambda: swap.processes() == {chat})
    if victim == OTHER:
        swap.ask(victim)
        until(lambda: agent.logs("respawn_stopped", name="victim"))
    until(lambda: swap.processes() == {chat})
    assert not agent.logs("stop_request_failed")

    host.kernel.memory(NORMAL)
    until(lambda: agent.logs("block_lifted"))
    assert swap.ask("chat")
    assert swap.load(victim).is_running()
    assert swap.ask(victim) == (victim != OTHER)


def test_an_entry_protects_a_model_by_an_alias_or_by_the_program_that_it_runs(host, start_server, start_agent):
    host.declare("alias", match={"model": "helper"}, evictionProtection=True)
    host.declare("own alias", match={"model": "own"}, priority="high")
    host.declare("wrapped", match={"executable": "llama-server", "cmdline": "code.gguf"}, evictionProtection=True)
    swap = start_server(LlamaSwap)
    for name in ("chat", "code", "embed"):
        swap.load(name)
    agent = start_agent(*host.flags, "--discover")
    agent.await_workloads(4)
    until(lambda: len(models_of(agent)) == 3, "the names")
    standing = {name: (each["priority"], each["spared"]) for name, each in models_of(agent).items()}
    assert standing == {"chat": ("high", "protected"), "code": ("normal", "protected"), "embed": ("normal", None)}


def test_it_is_asked_with_the_first_key_of_its_config(host, start_server, start_agent):
    swap = start_server(LlamaSwap, api_key="a-secret")
    host.workload("prod", evictionProtection=True)
    other = swap.load(OTHER)
    swap.config.write_text("# apiKeys: [old]\napiKeys:  # ours\n  # - older\n  - '${env.SWAP_KEY}'\n  - second\n")
    agent = start_agent(*host.flags, *EVICTING)
    until(lambda: OTHER in models_of(agent), "the name")
    host.kernel.memory(CRITICAL)
    until(lambda: is_gone(other) and agent.logs("evicted"))
    assert not agent.logs("stop_request_failed")
    assert "a-secret" not in agent.log_file.read_text() + agent.get("/status")[1]


def test_with_a_key_that_is_refused_a_child_stays_only_if_a_name_could_protect_it(host, start_server, start_agent):
    swap = start_server(LlamaSwap, api_key="a-secret")
    swap.config.write_text("apiKeys: [changed]")
    host.workload("prod", evictionProtection=True)
    chat = swap.load("chat")
    without_names = host.config.read_text()
    host.declare("chat", match={"model": "chat"}, evictionProtection=True)
    host.kernel.memory(CRITICAL)
    agent = start_agent(*host.flags, *EVICTING)
    until(lambda: any("wants an API key" in note for note in agent.status()["notes"]))
    agent.await_skip("api_error")
    agent.stop()
    assert not is_gone(chat)

    host.config.write_text(without_names)
    agent = start_agent(*host.flags, *EVICTING)
    until(lambda: is_gone(chat))
    agent.stop()
    assert swap.process.poll() is None
    until(lambda: swap.ask("chat"))
