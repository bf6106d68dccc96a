"""vLLM's sleep, on a stand-in server and the stand-in driver. `make test-gpu` has it on a real card."""

import signal

import pytest

from tests.rig.gpus import UNIFIED, needs_host_pids
from tests.rig.host import CRITICAL
from tests.rig.sleeping_servers import Vllm
from tests.rig.waiting import until

pytestmark = needs_host_pids
DEFENDED = ("--discover", "--gpu-memory-warning=20%", "--gpu-memory-critical=10%")


@pytest.fixture
def fill_card(host, nvidia):
    """Leaves 5% of a card of 1 GiB free. The host has 0.4 GiB above Critical."""

    def fill(batch, gib=0.1):
        prod = host.workload("trainer", priority="high")
        nvidia.cards(1)
        nvidia.hold(prod, 0.95 - gib)
        nvidia.hold(batch, gib)
        return prod

    return fill


def give_consent(host):
    host.declare("batch", match={"executable": "vllm"}, priority="batch")


def test_with_nothing_declared_it_sleeps_for_a_card_and_is_woken_when_it_fits(
    host, nvidia, fill_card, flags, start_agent
):
    vllm = Vllm(host)
    prod = fill_card(vllm.process)
    agent = start_agent(*flags, *DEFENDED, env=nvidia.env)
    until(vllm.is_sleeping)
    nvidia.hold(vllm.process, 0.005)
    until(lambda: agent.workloads()["vllm"]["rest"] == "asleep")
    agent.await_steps()
    assert vllm.answer() is None
    stored = "".join(file.read_text() for file in (host.folder / "state").glob("*.json"))
    assert f"127.0.0.1:{vllm.port}" in stored
    assert Vllm.KEY not in stored + agent.get("/status")[1] + agent.log_file.read_text()
    agent.kill()

    nvidia.hold(prod, 0.3)
    start_agent(*flags, *DEFENDED, env=nvidia.env)
    until(vllm.answer, "the next agent to wake it")
    assert [vllm.process.poll(), prod.poll()] == [None, None]


@pytest.mark.parametrize(("short", "cause"), [("unified", "memory that is short"), ("card", "host has no room")])
def test_it_is_stopped_where_its_sleep_would_cost_the_host_too_much(
    host, nvidia, fill_card, flags, start_agent, short, cause
):
    give_consent(host)
    vllm = Vllm(host)
    fill_card(vllm.process, 0.45)
    if short == "unified":
        nvidia.cards(UNIFIED)
        host.kernel.memory(CRITICAL)
    agent = start_agent(*flags, *DEFENDED, env=nvidia.env)
    assert vllm.process.wait(30) == -signal.SIGTERM
    assert cause in until(lambda: agent.logs("remedy_skipped"))[0]["message"]
    assert not agent.logs("remedy_taken", remedy="sleep")


@pytest.mark.parametrize("cause", ["VLLM_SERVER_DEV_MODE=1", "someone else has put it to sleep"])
def test_without_consent_it_stays_when_it_cannot_be_asked(host, nvidia, fill_card, flags, start_agent, cause):
    vllm = Vllm(host, dev_mode=int("DEV_MODE" not in cause))
    vllm.request("/sleep?level=2", {})
    fill_card(vllm.process)
    agent = start_agent(*flags, *DEFENDED, env=nvidia.env)
    assert cause in until(lambda: agent.logs("stop_request_failed"))[0]["message"]
    agent.await_steps()
    agent.stop()
    assert vllm.process.poll() is None
    assert "DEV_MODE" in cause or vllm.is_sleeping()
