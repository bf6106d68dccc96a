"""The agent is away for a moment, or for a month."""

import signal
import time

import pytest

from agent.state_file import read_ledger
from tests.rig.command import with_prelude
from tests.rig.host import CRITICAL, NORMAL, is_gone
from tests.rig.waiting import until


@pytest.fixture
def flags(host, tmp_path):
    host.workload("prod", evictionProtection=True)
    return [*host.flags, "--eviction-enabled", f"--state-dir={tmp_path / 'state'}"]


@pytest.fixture
def a_month_later(tmp_path):
    return with_prelude(tmp_path, "import time\nreal = time.time\ntime.time = lambda: real() + 30 * 86400")


def test_a_process_that_ran_while_no_agent_was_there_is_no_respawn(host, start_agent, flags, a_month_later):
    batch = host.workload("batch")
    host.kernel.memory(CRITICAL)
    agent = start_agent(*flags)
    assert batch.wait(30) == -signal.SIGTERM
    until(lambda: agent.logs("respawn_blocked"))
    agent.stop()

    returned = host.respawn("batch")
    host.kernel.memory(NORMAL)
    agent = start_agent(*flags, env=a_month_later)
    until(lambda: agent.logs("block_lifted"))
    assert returned.poll() is None


def test_a_victim_that_has_lived_on_since_is_left_alone(host, start_agent, flags, a_month_later):
    stubborn = host.workload("batch", "--stubborn")
    host.kernel.memory(CRITICAL)
    agent = start_agent(*flags, "--max-grace-period=1h")
    until(lambda: agent.logs("evicted"))
    agent.stop()

    host.kernel.memory(NORMAL)
    agent = start_agent(*flags, "--max-grace-period=1s", env=a_month_later)
    until(lambda: agent.logs("block_lifted"))
    assert (stubborn.poll(), agent.workloads()["batch"]["spared"]) == (None, None)


def test_an_agent_that_was_paused_past_every_deadline_kills_its_victim_and_no_other(host, start_agent, flags, tmp_path):
    stubborn = host.workload("batch", "--stubborn", "--mib=64", priority="batch")
    second = host.workload("second")
    impatient = with_prelude(tmp_path, "from agent.policy import attempts\nattempts.OVERDUE_SECONDS = 2")
    agent = start_agent(*flags, "--max-grace-period=2s", env=impatient)
    host.kernel.memory(CRITICAL)
    until(lambda: agent.logs("evicted"))
    agent.process.send_signal(signal.SIGSTOP)
    time.sleep(4.5)
    assert stubborn.poll() is None
    agent.process.send_signal(signal.SIGCONT)
    assert stubborn.wait(30) == -signal.SIGKILL
    agent.await_steps()
    assert (agent.logs("victim_overdue"), second.poll()) == ([], None)


def test_a_stop_that_was_saved_and_never_asked_for_is_asked_for_by_the_next_agent(host, start_agent, flags, tmp_path):
    batch = host.workload("batch")
    dying = "import os, psutil\npsutil.Process.send_signal = lambda _, number: number and os.kill(os.getpid(), 9)"
    first = start_agent(*flags, env=with_prelude(tmp_path, dying))
    host.kernel.memory(CRITICAL)
    assert (first.process.wait(30), batch.poll()) == (-signal.SIGKILL, None)
    (saved,) = read_ledger(tmp_path / "state").attempts

    second = start_agent(*flags)
    assert batch.wait(30) == -signal.SIGTERM
    assert [line["eviction_id"] for line in until(lambda: second.logs("evicted"))] == [saved.id]


@pytest.mark.parametrize("is_respawn", [False, True])
def test_the_next_agent_finishes_a_stop_whose_root_has_exited(host, start_agent, flags, is_respawn):
    arguments = ("--worker=--stubborn --mib=48",)
    root = host.workload("batch", *(() if is_respawn else arguments), priority="batch")
    worker = None if is_respawn else host.child_of(root)
    second = host.workload("second")
    host.kernel.memory(CRITICAL)
    agent = start_agent(*flags, "--max-grace-period=1h", "--max-evictions=1")
    assert root.wait(30) == -signal.SIGTERM
    if is_respawn:
        agent.await_skip("rate_limited")
        agent.process.send_signal(signal.SIGSTOP)
        root = host.respawn("batch", *arguments)
        worker = host.child_of(root)
        agent.process.send_signal(signal.SIGCONT)
        assert root.wait(30) == -signal.SIGTERM
    agent.await_steps()
    agent.stop()

    agent = start_agent(*flags, "--max-grace-period=3s")
    agent.await_skip("in_progress")
    assert agent.workloads()["batch"]["orphaned"]
    host.kernel.memory(0.15)
    until(lambda: is_gone(worker), "the worker to be killed")
    agent.await_steps()
    assert (second.poll(), agent.metric("evictions_total")) == (None, 0)
