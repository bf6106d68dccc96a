"""Real processes, through the real loop."""

import signal

import psutil
import pytest

from tests.rig.host import CRITICAL, NORMAL, WARNING, is_gone
from tests.rig.kernel import write
from tests.rig.waiting import until


def evict(host, agent, process):
    host.kernel.memory(CRITICAL)
    assert process.wait(30) == -signal.SIGTERM
    until(lambda: [block for block in agent.status()["blocks"] if block["waiting_for"] == "normal"])


def test_block_lifts_when_pressure_returns_to_normal(host, start_agent):
    prod = host.workload("prod", "--mib=32", priority="critical")
    batch = host.workload("batch", priority="batch")
    agent = start_agent(*host.flags, "--eviction-enabled")
    evict(host, agent, batch)

    host.kernel.memory(WARNING)
    agent.await_level("Warning")
    assert host.start(host.argv("--workload=batch;")).wait(30) == -signal.SIGTERM
    until(lambda: agent.metric("respawns_stopped_total") == 1)
    assert agent.metric("respawn_blocked_seconds", name="batch") > 0

    host.kernel.memory(NORMAL)
    until(lambda: agent.logs("block_lifted", name="batch"))
    returned = host.respawn("batch")
    agent.await_workloads(2)
    agent.await_steps()
    assert (prod.poll(), returned.poll()) == (None, None)
    assert agent.metric("evictions_total") == 1
    assert agent.metric("respawn_blocked_seconds", name="batch") is None


def test_a_crossing_is_acted_on_without_waiting_for_the_tick(host, start_agent):
    host.workload("prod", priority="high")
    batch = host.workload("batch")
    agent = start_agent(*host.flags, "--eviction-enabled", "--memory-watchdog-interval=1h")
    evict(host, agent, batch)
    agent.await_skip("floor", ticks=0)
    for available in (0.035, 0.02, 0.005):
        before = agent.status()["sampled_at"]
        host.kernel.memory(available)
        until(lambda before=before: agent.status()["sampled_at"] > before)
    assert agent.skipped("floor") == 1  # one tick, however many decisions


@pytest.mark.parametrize(
    ("reason", "flags", "policies"),
    [
        ("disabled", ["--eviction-enabled=false"], [{}, {}]),
        ("empty", [], []),
        ("below_guard", ["--friendly-fire-guard=50%"], [{}, {}]),
        ("floor", [], [{}]),
        ("runtime_ineligible", [], [{"runtime": "vllm"}, {"runtime": "Ollama"}]),
        ("all_protected", [], [{"runtime": "vllm"}, {"evictionProtection": True}]),
        ("rate_limited", ["--max-evictions=0"], [{}, {}]),
        ("dry_run", ["--dry-run"], [{}, {}]),
    ],
)
def test_each_refusal_has_its_reason_in_the_log_and_the_metric(host, start_agent, reason, flags, policies):
    processes = [host.workload(f"model-{index}", **policy) for index, policy in enumerate(policies)]
    agent = start_agent(*host.flags, "--eviction-enabled", *flags)
    host.kernel.memory(CRITICAL)
    agent.await_skip(reason, ticks=3)
    assert [entry["reason"] for entry in agent.logs("eviction_skipped")] == [reason]
    counted = [each.labels["reason"] for each in agent.samples() if "skipped" in each.name and each.value]
    assert counted == [reason]
    assert all(process.poll() is None for process in processes)


def test_victims_go_by_priority_then_size_until_the_budget_is_spent(host, start_agent):
    host.workload("protected", "--mib=64", priority="batch", evictionProtection=True)
    host.workload("normal", "--mib=64")
    small = host.workload("small", "--mib=12", priority="low")
    large = host.workload("large", "--mib=32", priority="low")
    batch = host.workload("batch", "--mib=12", priority="batch")
    agent = start_agent(*host.flags, "--eviction-enabled")
    for victim in (batch, large, small):
        host.kernel.memory(0.099)  # each of them would end this
        assert victim.wait(30) == -signal.SIGTERM
        agent.await_level("Warning")
    host.kernel.memory(0.099)
    agent.await_skip("rate_limited")
    assert [entry["name"] for entry in agent.logs("evicted")] == ["batch", "large", "small"]
    assert set(agent.workloads()) == {"protected", "normal"}


def test_a_tree_that_ignores_sigterm_is_killed_whole(host, start_agent):
    prod = host.workload("prod", priority="high")
    stubborn = host.workload("stubborn", "--stubborn", "--children=2")
    children = until(lambda: len(found := psutil.Process(stubborn.pid).children()) == 2 and found)
    agent = start_agent(*host.flags, "--eviction-enabled", "--max-grace-period=1s")
    agent.await_workloads(2)
    host.kernel.memory(CRITICAL)
    assert stubborn.wait(30) == -signal.SIGKILL
    until(lambda: all(map(is_gone, children)))
    agent.await_skip("floor")
    assert prod.poll() is None
    assert agent.metric("evictions_total") == 1


def test_sigkill_comes_sooner_when_memory_falls_faster(host, start_agent):
    host.workload("prod", priority="high")
    stubborn = host.workload("stubborn", "--stubborn")
    host.kernel.memory(0.099)
    agent = start_agent(*host.flags, "--eviction-enabled", "--max-grace-period=1h")
    assert "60 min" in until(lambda: agent.logs("evicting"))[0]["message"]
    falling = (0.099 * 0.98**step for step in range(10_000))
    until(lambda: host.kernel.memory(next(falling)) or stubborn.poll() is not None)
    assert stubborn.returncode == -signal.SIGKILL


def test_a_replica_that_ran_before_the_eviction_is_no_respawn(host, start_agent):
    large = host.workload("chat", "--mib=48")
    small = host.respawn("chat", "--mib=1")
    agent = start_agent(*host.flags, "--eviction-enabled")
    evict(host, agent, large)
    agent.await_level("Warning")
    host.kernel.memory(CRITICAL)
    agent.await_skip("floor", ticks=3)
    assert small.poll() is None


@pytest.mark.parametrize("change", ["dry run", "protected", "unknown reading"])
def test_a_respawn_is_left_alone_when_anything_else_would_be(host, start_agent, tmp_path, change):
    host.workload("prod", evictionProtection=True)
    flags = [*host.flags, "--eviction-enabled", f"--state-dir={tmp_path / 'state'}"]
    batch = host.workload("batch")
    agent = start_agent(*flags)
    evict(host, agent, batch)
    assert agent.stop() == 0

    if change == "protected":
        host.config.write_text(host.config.read_text().replace('"batch",', '"batch", "evictionProtection": true,'))
    if change == "unknown reading":
        (host.kernel.proc / "meminfo").unlink()
    respawn = host.respawn("batch")
    agent = start_agent(*flags, f"--dry-run={change == 'dry run'}")
    agent.await_steps(5)
    assert [block["name"] for block in agent.status()["blocks"]] == ["batch"]
    assert "batch" in agent.workloads()
    assert respawn.poll() is None


def test_a_workload_that_does_not_fit_is_evicted_twice_at_most_across_restarts(host, start_agent, tmp_path):
    host.workload("prod", priority="high")
    flags = [*host.flags, "--eviction-enabled", f"--state-dir={tmp_path / 'state'}"]
    batch = host.workload("batch", "--mib=64")
    agent = start_agent(*flags)
    evict(host, agent, batch)
    agent.stop()
    agent = start_agent(*flags)
    assert agent.status()["blocks"]
    host.kernel.memory(0.23)  # Normal, and 64 MiB short of Warning it is not
    until(lambda: agent.logs("block_lifted"))
    agent.stop()

    batch = host.respawn("batch", "--mib=64")
    agent = start_agent(*flags)
    evict(host, agent, batch)
    host.kernel.memory(0.23)
    until(lambda: agent.status()["blocks"][0]["waiting_for"] == "headroom")
    host.kernel.memory(NORMAL)
    until(lambda: not agent.status()["blocks"])


def test_an_agent_restarted_in_the_grace_period_finishes_the_job(host, start_agent, tmp_path):
    host.workload("prod", priority="high")
    stubborn = host.workload("stubborn", "--stubborn")
    flags = [*host.flags, "--eviction-enabled", f"--state-dir={tmp_path / 'state'}"]
    host.kernel.memory(CRITICAL)
    agent = start_agent(*flags, "--max-grace-period=1h")
    until(lambda: agent.logs("evicted"))
    agent.stop()
    agent = start_agent(*flags, "--max-grace-period=1s")
    assert stubborn.wait(30) == -signal.SIGKILL
    assert agent.metric("evictions_total") == 0


def test_candidates_too_small_to_help_do_not_spend_the_budget(host, start_agent):
    host.kernel.total = 4  # so that a bare interpreter is under 1%
    small = [host.workload(f"small-{index}", "--mib=0", priority="batch") for index in range(3)]
    low = host.workload("low", "--mib=64", priority="low")
    host.workload("prod", "--mib=64", evictionProtection=True)
    host.kernel.memory(0.125)
    agent = start_agent(*host.flags, "--eviction-enabled", "--max-evictions=1")
    assert low.wait(30) == -signal.SIGTERM
    agent.await_skip("rate_limited")
    assert [process.poll() for process in small] == [None] * 3


def test_the_last_resort_stops_the_only_model_and_keeps_it_away(host, start_agent):
    runaway = host.workload("runaway", runtime="vllm")
    host.kernel.memory(CRITICAL)
    agent = start_agent(*host.flags, "--eviction-enabled", "--last-resort=20Mi")
    agent.await_skip("floor")
    host.kernel.memory(0.01)
    assert runaway.wait(30) == -signal.SIGTERM
    assert "below the last resort" in until(lambda: agent.logs("evicted"))[0]["message"]
    host.kernel.memory(WARNING)
    assert host.start(runaway.args).wait(30) == -signal.SIGTERM


@pytest.mark.parametrize("has_last_pid", [False, True])
def test_a_workload_that_started_since_the_last_scan_is_chosen_for_the_shortage_that_it_caused(
    host, start_agent, has_last_pid
):
    def last_pid(pid):
        if has_last_pid:
            write(host.kernel.proc / "sys/kernel/ns_last_pid", f"{pid}\n")

    host.workload("prod", priority="high")
    older = host.workload("older")
    host.declare("batch", priority="batch")
    last_pid(older.pid)
    agent = start_agent(*host.flags, "--eviction-enabled", "--memory-watchdog-interval=1h", "--max-evictions=1")
    batch = host.respawn("batch")
    last_pid(batch.pid)
    host.kernel.memory(CRITICAL)
    assert until(lambda: agent.logs("evicted"))[0]["name"] == "batch"
