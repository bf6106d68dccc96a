"""What follows an eviction. The tests share one, and the last of them ends its block."""

import json
import os
import time
from dataclasses import dataclass

import pytest

from tests.real_node import debian, workloads
from tests.real_node.scenario import BATCH, PROD, PROD_TARGET_MIB, Scenario, fate
from tests.real_node.shell import until
from tests.real_node.workloads import condition
from tests.rig.command import command

pytestmark = pytest.mark.timeout(1800)


@dataclass(frozen=True)
class Block:
    since: float
    prod: dict
    replacement: dict
    kernel_kills: int

    def assert_it_has_held(self, node):
        """The same pod has waited all along: one that had ever been placed would not be waiting now."""
        assert BATCH.is_held()
        assert BATCH.pods()[0]["metadata"]["uid"] == self.replacement["metadata"]["uid"]
        assert condition(BATCH.service())["reason"] == "Evicted"
        assert (fate(self.prod), node.kernel_kills()) == ("untouched", self.kernel_kills)


@pytest.fixture(scope="module")
def block(booted, release):
    """`batch` has been evicted, and `prod` fills the node."""
    booted.use_kubelet()
    release.install(persist_records=True)
    try:
        Scenario().start()
        release.wait_until_it_sees(2)
        assert Scenario().play(booted, 20).prod_survived
        BATCH.wait_until_held()
        yield Block(time.monotonic(), PROD.ready_pod(), BATCH.pods()[0], booted.kernel_kills())
    finally:
        workloads.remove_all()


def ask(*args):
    done = command(*args, env={"KUBECONFIG": os.environ["KUBECONFIG"]})
    assert done.returncode == 0, done
    return done.stdout


@pytest.mark.usefixtures("block")
def test_status_shows_it_through_the_api_server():
    assert "node-1" in ask("status", "--cluster")
    status = json.loads(ask("status", "--cluster", "--node=node-1", "--output=json"))
    assert [(each["name"], each["held"]) for each in status["blocks"]] == [("batch", True)]
    (prod,) = status["workloads"]
    assert prod["resident_bytes"] >> 20 == pytest.approx(PROD_TARGET_MIB, rel=0.02)
    assert prod["rss_bytes"] >> 20 == pytest.approx(PROD_TARGET_MIB, rel=0.02)


@pytest.mark.usefixtures("block")
def test_doctor_is_content_and_fits_beside_the_agent(booted, watchdog, record):
    inside = json.loads(watchdog.exec("llmkube-watchdog", "doctor", "--output=json"))
    record(agent_peak_mib=int(booted.cgroup_file(watchdog.pod(), "memory.peak")) >> 20)
    outside = json.loads(ask("doctor", "--cluster", "--output=json"))
    print(inside, outside)
    assert all(report["healthy"] and report["findings"] for report in (inside, outside))
    assert watchdog.restarts() == 0


def test_it_outlasts_a_killed_agent_and_an_upgrade(booted, watchdog, block):
    def assert_the_agent_knows_it():
        watchdog.wait_until_it_sees(1)
        age = time.monotonic() - block.since
        assert until("the block", lambda: watchdog.metric("respawn_blocked_seconds", name="batch")) > age
        block.assert_it_has_held(booted)

    first = watchdog.pod()
    container = first["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    booted.sh(f"ctr -n k8s.io tasks kill --signal SIGKILL {container}")
    until("the agent to restart", lambda: watchdog.restarts() == 1)
    assert_the_agent_knows_it()

    watchdog.install(persist_records=True, logLevel="debug")
    until("a new agent", lambda: watchdog.pod()["metadata"]["uid"] != first["metadata"]["uid"])
    assert_the_agent_knows_it()


@pytest.mark.usefixtures("block")
def test_the_new_agent_has_the_history_and_the_record_of_the_old():
    incidents = json.loads(ask("history", "--cluster", "--output=json"))["incidents"]
    (evicted,) = (incident for incident in incidents if incident["kind"] == "evicted")
    assert (evicted["node"], evicted["name"], evicted["growing"]["name"]) == ("node-1", "batch", "prod")
    oldest = ask("record", "--node=node-1", "--list").split()[0]
    record = debian.CACHE / "incident.jsonl"
    record.write_text(ask("record", oldest, "--node=node-1"))
    assert "evicted models/batch" in ask("replay", record)


def test_batch_stays_away_for_five_minutes_and_returns_once_prod_is_gone(booted, watchdog, block, record):
    time.sleep(max(0, block.since + 300 - time.monotonic()))
    block.assert_it_has_held(booted)
    hold_kib = int(booted.cgroup_file(watchdog.holds()[0], "memory.current")) >> 10

    started = time.monotonic()
    PROD.delete()
    BATCH.ready_pod()
    record(hold_kib=hold_kib, returned_after_seconds=round(time.monotonic() - started))
    until("the condition to clear", lambda: condition(BATCH.service())["reason"] == "Normal")
    assert not watchdog.holds()
