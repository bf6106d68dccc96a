"""Room first in a cluster. The node has 64 GiB, and Critical begins below 6.4."""

from agent.kube.objects import uid
from tests.rig.command import command
from tests.rig.waiting import until

PENDING = {"watchdog.llmkube.dev/managed": "true", "test/pending": "true"}


def pending_prod(node, expected):
    node.pod("prod", 0, wait=False, labels=PENDING, annotations={"priority": "high", "expected-memory": expected})
    return until(lambda: [pod for pod in node.pods("prod") if pod["spec"].get("nodeName")])[0]


def test_room_is_made_for_a_pod_that_is_bound_and_still_pending(node, start_agent):
    node.service("batch", 20, priority="batch")
    low = node.pod("low", 20, annotations={"priority": "low"})
    agent = start_agent(*node.flags, "--eviction-enabled", "--memory-watchdog-interval=1h")
    pending_prod(node, "30Gi")
    assert "to make room for " + node.namespace + "/prod" in node.await_shown("batch", "Evicted")["message"]
    assert command("make-room", "prod", "--url", agent.url).returncode == 0
    assert (len(node.holds()), node.is_untouched(low), agent.status()["level"]) == (1, True, "Normal")


def test_what_a_pending_pod_has_taken_already_does_not_count_twice(node, start_agent):
    batch = node.pod("batch", 20, annotations={"priority": "batch"})
    prod = pending_prod(node, "30Gi")
    node.resize(prod, 25)
    agent = start_agent(*node.flags, "--eviction-enabled")
    until(lambda: [claim["state"] for claim in agent.status()["claims"]] == ["room"])
    assert node.kernel.pod_folder(uid(prod)).exists()
    assert node.is_untouched(batch)


def test_a_huge_declaration_empties_nothing_and_is_in_the_history(node, start_agent):
    batch = node.pod("batch", 40, annotations={"priority": "batch"})
    agent = start_agent(*node.flags, "--eviction-enabled")
    pending_prod(node, "30Ti")
    agent.await_skip("not_enough")
    assert command("make-room", f"{node.namespace}/prod", "--url", agent.url).returncode == 1
    assert f"room is needed for {node.namespace}/prod" in " ".join(
        command("history", "--url", agent.url).stdout.split()
    )
    assert node.is_untouched(batch)


def test_a_claim_that_was_reached_does_not_open_again(node, start_agent):
    node.pod("batch", 20, annotations={"priority": "batch"})
    prod = node.pod("prod", 20, annotations={"priority": "high", "expected-memory": "30Gi"})
    agent = start_agent(*node.flags, "--eviction-enabled")
    until(lambda: agent.status()["claims"])
    node.resize(prod, 30)
    until(lambda: not agent.status()["claims"])
    node.resize(prod, 1)
    agent.await_steps()
    assert not agent.status()["claims"]
