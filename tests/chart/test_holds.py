"""Holds under the chart's permissions and policies, in a namespace that has a quota or a LimitRange."""

import pytest

from agent.kube.api import path
from tests.chart.helm import EVICTION_ON
from tests.rig.command import command
from tests.rig.waiting import until

COMPUTE = {"requests.cpu": "4", "requests.memory": "4Gi", "limits.cpu": "4", "limits.memory": "4Gi"}
DEFAULTS = {"type": "Container", "default": {"cpu": "1", "memory": "1Gi", "ephemeral-storage": "1Gi"}}
ZEROS = {"cpu": "0", "memory": "0", "ephemeral-storage": "0"}


def create(release, plural, spec):
    where = path("v1", plural, release.namespace)
    release.cluster.api.request("POST", where, {"metadata": {"name": "rules"}, "spec": spec})
    if plural == "resourcequotas":
        until(lambda: release.cluster.api.get(f"{where}/rules")["status"].get("used"), "the quota to be counted")


def evict_batch(node, release, start_agent, *flags):
    prod = node.pod("prod", 30)
    node.deployment("batch", 20, annotations={"priority": "batch"})
    agent = release.run_agent(start_agent, *flags)
    node.resize(prod, 45)
    until(lambda: agent.logs("evicted"))
    return agent


@pytest.mark.parametrize(
    ("plural", "spec", "requests"),
    [
        ("resourcequotas", {"hard": COMPUTE}, ZEROS),
        ("resourcequotas", {"hard": COMPUTE, "scopes": ["Terminating"]}, ZEROS),
        ("limitranges", {"limits": [DEFAULTS]}, ZEROS),
        ("limitranges", {"limits": [DEFAULTS | {"min": {"memory": "16Mi"}}]}, ZEROS | {"memory": "16Mi"}),
        ("limitranges", {"limits": [DEFAULTS | {"maxLimitRequestRatio": {"cpu": "2"}}]}, DEFAULTS["default"]),
    ],
    ids=["quota", "scoped quota", "defaults", "minimum", "ratio"],
)
def test_a_hold_is_admitted_and_requests_the_least_that_it_may(node, release, start_agent, plural, spec, requests):
    release.install(EVICTION_ON)
    release.agent_pod()
    create(release, plural, spec)
    agent = evict_batch(node, release, start_agent)
    until(lambda: [block["waiting_for"] for block in agent.status()["blocks"]] == ["room"])
    (hold,) = node.holds()
    assert hold["spec"]["containers"][0]["resources"]["requests"] == requests
    assert (agent.metric("evictions_total"), node.running("batch"), agent.logs("retrying")) == (1, [], [])


def test_a_block_with_no_hold_is_shown_as_not_in_force_and_gets_one_hold_when_it_can(node, release, start_agent):
    release.install(EVICTION_ON)
    release.agent_pod()
    create(release, "resourcequotas", {"hard": {"pods": "0"}, "scopes": ["BestEffort"]})
    agent = evict_batch(node, release, start_agent, "--max-evictions=2", "--recovery-period=1h")
    agent.await_skip("rate_limited")

    (block,) = until(lambda: len(blocks := agent.status()["blocks"]) == 1 and blocks)
    assert (block["held"], "exceeded quota" in block["not_in_force"]) == (False, True)
    assert agent.metric("respawn_blocked_seconds") is None
    assert agent.metric("respawn_block_failed", name="batch") == 1
    assert "exceeded quota" in until(lambda: node.events("RespawnBlockFailed"))[0]["message"]
    assert not node.events("RespawnBlocked")
    where = (f"--kubeconfig={node.cluster.kubeconfig}", "-n", release.namespace)
    story = until(lambda: (text := command("history", *where).stdout).count("Evicted ") == 2 and text)
    assert ("not in force" in " ".join(story.split()), "Still blocked" in story) == (True, False)

    node.cluster.kubectl("-n", release.namespace, "delete", "resourcequota", "rules")
    until(lambda: [block["held"] for block in agent.status()["blocks"]] == [True], timeout=60)
    assert len(node.holds()) == 1
    assert "has come back" in agent.status()["blocks"][0]["not_in_force"]
    node.cluster.kubectl("-n", node.namespace, "delete", "pod", "-l", "app=batch")
    until(lambda: agent.metric("respawn_blocked_seconds", name="batch") and node.events("RespawnBlocked"))
    assert agent.metric("respawn_block_failed") == 0
