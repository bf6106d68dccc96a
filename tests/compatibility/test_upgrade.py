"""From the first release, which is run from the repository's history, in the middle of a block."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.chart.helm import EVICTION_ON
from tests.chart.release import Release
from tests.rig.command import command
from tests.rig.host import CRITICAL, NORMAL
from tests.rig.waiting import until

FIRST_RELEASE = "7b5a5ab"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout has no history")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def program_of(released):
    """It does not know the rig's --sys-root."""
    code = "import runpy, sys; sys.argv = [word for word in sys.argv if not word.startswith('--sys-root')]"
    return (sys.executable, "-c", f"{code}; sys.path.insert(0, '{released}'); runpy.run_module('agent')")


def assert_replays(folder):
    (record,) = folder.glob("*.jsonl")
    assert json.loads(record.read_text().splitlines()[0])["version"] == 1
    document = json.loads(command("replay", record, "-o", "json").stdout)
    assert (document["first_difference"], document["replayed_steps"]) == (None, document["steps"])
    return {event["event"] for event in document["events"]}


def test_a_helm_upgrade_and_a_rollback_keep_the_block(released, node, start_agent, tmp_path):
    prod = node.service("prod", 30, priority="critical")
    node.service("batch", 20, priority="batch")
    with Release(node) as release:
        release.install(EVICTION_ON, chart=released / "charts/llmkube-watchdog")
        agent = release.run_agent(start_agent, f"--record-dir={tmp_path}/records", program=program_of(released))
        node.resize(prod, 45)
        until(lambda: [block for block in agent.status()["blocks"] if block["waiting_for"] == "room"])
        (block,), (hold,) = agent.status()["blocks"], node.holds()
        agent.stop()
        assert "evicted" in assert_replays(tmp_path / "records")

        release.install("--reuse-values")
        agent = release.run_agent(start_agent)
        until(
            lambda: [(kept["id"], kept["waiting_for"]) for kept in agent.status()["blocks"]] == [(block["id"], "room")]
        )
        assert node.is_untouched(hold)
        assert (node.running("batch"), node.shown("batch")["reason"]) == ([], "Evicted")
        node.resize(prod, 30)
        node.await_running("batch")

        node.resize(prod, 45)
        node.await_shown("batch", "Evicted")
        (block,) = until(lambda: agent.status()["blocks"])
        agent.stop()
        agent = release.run_agent(start_agent, program=program_of(released))
        until(lambda: [kept["id"] for kept in agent.status()["blocks"]] == [block["id"]])


def test_a_host_keeps_its_block_and_its_budget(released, host, start_agent, tmp_path):
    host.workload("prod", evictionProtection=True)
    second = host.workload("second", priority="high")
    victim = host.workload("batch", priority="batch")
    flags = [*host.flags, "--eviction-enabled", "--max-evictions=1", f"--state-dir={tmp_path}/state"]
    agent = start_agent(*flags, f"--record-dir={tmp_path}/records", program=program_of(released))
    host.kernel.memory(CRITICAL)
    assert victim.wait(30) == -signal.SIGTERM
    agent.await_skip("rate_limited")
    assert host.start(victim.args).wait(30) == -signal.SIGTERM
    until(lambda: agent.logs("respawn_stopped"))
    agent.await_steps()
    agent.stop()
    assert "respawn_stopped" in assert_replays(tmp_path / "records")

    agent = start_agent(*flags)
    assert host.start(victim.args).wait(30) == -signal.SIGTERM
    agent.await_skip("rate_limited")
    host.kernel.memory(NORMAL)
    until(lambda: agent.logs("block_lifted"))
    assert second.poll() is None
