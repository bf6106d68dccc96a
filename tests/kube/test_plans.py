"""A plan is the least that is enough, and is carried out whole or not at all. Critical begins below 6.4 of 64 GiB."""

import pytest

from agent.kube.api import path
from agent.kube.objects import pod_path, uid
from tests.kube.test_room import pending_prod
from tests.rig.waiting import until


def test_a_claim_takes_the_one_pod_that_is_enough(node, start_agent):
    batch = node.pod("batch", 0.6, annotations={"priority": "batch"})
    node.pod("low", 4, annotations={"priority": "low"})
    agent = start_agent(*node.flags, "--eviction-enabled")
    pending_prod(node, "54Gi")
    until(lambda: [claim["state"] for claim in agent.status()["claims"]] == ["room"])
    assert [entry["name"] for entry in agent.logs("evicted")] == ["low"]
    assert node.is_untouched(batch)


def test_nobody_goes_for_a_claim_while_its_predecessor_is_giving_back_enough(node, start_agent):
    batch = node.pod("batch", 20, annotations={"priority": "batch"})
    old = node.pod("old", 30, annotations={"priority": "high"})
    node.is_stuck = True
    node.api.request("DELETE", pod_path(old))
    agent = start_agent(*node.flags, "--eviction-enabled")
    pending_prod(node, "20Gi")
    agent.await_skip("in_progress", ticks=3)
    node.is_stuck = False
    until(lambda: [claim["state"] for claim in agent.status()["claims"]] == ["room"])
    assert node.is_untouched(batch)


@pytest.mark.parametrize("covered", ["the second", "both, and allows one"])
def test_nobody_goes_if_a_disruption_budget_would_stop_the_plan_half_way(node, start_agent, covered):
    labels = {"watchdog.llmkube.dev/managed": "true", "tier": "jobs"}
    pods = [node.deployment(name, 20, labels=labels, annotations={"priority": name}) for name in ("batch", "low")]
    budget = path("policy/v1", "poddisruptionbudgets", node.namespace, "jobs")
    node.budget("jobs", "low")
    if covered != "the second":
        node.patch(budget, {"spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": None, "tier": "jobs"}}}})
        until(lambda: node.api.get(budget)["status"]["expectedPods"] == 2)
    agent = start_agent(*node.flags, "--eviction-enabled")
    pending_prod(node, "45Gi")
    agent.await_skip("pdb_blocked", ticks=8)
    assert all(map(node.is_untouched, pods))
    assert not node.holds()
    assert pods[1]["metadata"]["name"] in agent.logs("eviction_skipped", name="batch")[0]["message"]

    node.api.delete(budget, uid(node.api.get(budget)))
    until(lambda: [entry["name"] for entry in agent.logs("evicted")] == ["batch", "low"])
