"""Which pod goes, where the annotations alone do not say."""

import json

import pytest

from agent.kube.api import path
from agent.kube.objects import uid
from tests.rig.command import command
from tests.rig.waiting import until


def first_victim(agent):
    return until(lambda: agent.logs("evicted"))[0]


def test_the_victim_is_the_one_that_holds_most_under_the_limit_that_is_short(new_node, start_agent):
    node = new_node(total=128)
    node.pod("a", 1, annotations={"priority": "batch", "device-memory": "40Gi"})
    node.pod("b", 10, annotations={"priority": "batch"})
    node.take_over()
    node.kernel.memory(70, AnonPages=18)
    node.kernel.ceiling(12, anonymous=11)
    assert first_victim(start_agent(*node.flags, "--eviction-enabled"))["name"] == "b"


def test_a_lower_priority_class_goes_first_and_qos_agrees(cluster, node, start_agent):
    prod = node.pod("prod", 40, priorityClassName=node.priority_class(1_000_000))
    low = node.priority_class(100)
    for name, gib in (("small", 6), ("smaller", 4)):
        node.pod(name, gib, priorityClassName=low)
    agent = start_agent(*node.flags, "--eviction-enabled")
    ranked = json.loads(command("qos", "--kubeconfig", cluster.kubeconfig, "-n", node.namespace, "-o", "json").stdout)
    assert max(ranked, key=lambda item: item["watchdog_rank"])["name"] == "prod"
    assert list(agent.workloads()) == ["small", "smaller", "prod"]
    node.squeeze(3)
    assert first_victim(agent)["name"] == "small"
    assert node.is_untouched(prod)


@pytest.mark.parametrize("annotations", [None, {"priority": "normal"}])
def test_a_budget_moves_the_choice_up_a_priority_class_only_between_declared_priorities(node, start_agent, annotations):
    prod = node.pod("prod", 30, annotations=annotations, priorityClassName=node.priority_class(1_000_000))
    node.deployment("batch", 28, annotations=annotations)
    node.budget("batch", "batch")
    agent = start_agent(*node.flags, "--eviction-enabled")
    if annotations:
        assert first_victim(agent)["name"] == "prod"
    else:
        agent.await_skip("pdb_blocked", ticks=5)
        assert node.is_untouched(prod)


def test_in_a_rolling_update_the_pod_that_is_still_loading_goes(node, start_agent):
    old = node.service("chat", 40)
    agent = start_agent(*node.flags, "--eviction-enabled")
    loading = {"metadata": {"labels": {"test/loading": "true"}, "annotations": {"test/gib": "20"}}}
    node.patch(path("apps/v1", "deployments", node.namespace, "chat"), {"spec": {"template": loading}})
    assert first_victim(agent)["instance"] != old["metadata"]["name"]
    message = node.await_shown("chat", "Evicted")["message"]
    assert f"did not fit beside {old['metadata']['name']}" in message
    assert "A rollout waits" in message
    assert [uid(pod) for pod in node.running("chat")] == [uid(old)]
