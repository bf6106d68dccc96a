"""What LLMKube's controller makes and does, without that controller."""

from agent.kube.api import path
from agent.kube.objects import uid
from tests.rig.waiting import until

LABEL = "inference.llmkube.dev/"


def multi_node_worker(node, gib, **spec):
    node.declare_service("ring", priority="batch", **spec)
    labels = {LABEL + "multinode-group": "ring", LABEL + "multinode-rank": "1"}
    return node.pod("ring-mn-1", gib, labels=labels, nodeName=node.name)


def test_a_relay_is_no_workload_and_its_services_condition_is_the_macs(node, start_agent):
    model = node.service("model", 40)
    node.declare_service("mac")
    theirs = {"type": "MemoryPressure", "status": "False", "reason": "Normal", "message": "the Mac is fine"}
    node.patch(node.service_path("mac", "status"), {"status": {"conditions": [theirs]}})
    relay = node.deployment("mac-relay", 0.1, labels={LABEL + "service": "mac", LABEL + "metal-relay": "mac"})
    agent = start_agent(*node.flags, "--eviction-enabled", "--manage=app")
    node.squeeze(3)
    agent.await_skip("floor")
    node.await_shown("model", "Critical")
    assert (node.shown("mac"), node.shown(relay)) == (theirs, {})
    assert node.is_untouched(model)


def test_a_multi_node_worker_is_managed_and_no_victim(node, start_agent):
    worker = multi_node_worker(node, 50)
    node.pod("first", 4)
    node.pod("second", 3)
    agent = start_agent(*node.flags, "--eviction-enabled")
    assert until(lambda: agent.logs("evicted"))[0]["name"] == "first"
    assert (agent.workloads()["ring"]["priority"], agent.workloads()["ring"]["spared"]) == ("batch", "protected")
    node.await_shown("ring", "Warning")
    assert node.is_untouched(worker)


def test_a_multi_node_service_that_may_go_gets_no_hold_since_its_pods_are_pinned(node, start_agent):
    multi_node_worker(node, 50, evictionProtection=False)
    node.pod("other", 7)
    agent = start_agent(*node.flags, "--eviction-enabled", "--recovery-period=1h")
    (event,) = until(lambda: node.events("RespawnBlockFailed"))
    assert (event["involvedObject"]["kind"], event["involvedObject"]["name"]) == ("InferenceService", "ring")
    agent.await_steps()
    assert not node.holds()


def test_a_class_raises_a_service_above_the_priority_that_the_crd_fills_in(node, start_agent):
    top = node.priority_class(1_000_000)
    for name, priority in (("defaulted", "normal"), ("stated", "batch")):
        node.declare_service(name, priority=priority)
        node.pod(name, 1, labels={LABEL + "service": name}, priorityClassName=top)
    workloads = start_agent(*node.flags, f"--priority-classes={top}=critical").workloads()
    assert [workloads[name]["priority"] for name in ("defaulted", "stated")] == ["critical", "batch"]


def test_a_block_ends_only_for_a_change_that_could_alter_the_pods_memory(node, start_agent):
    node.pod("prod", 45)
    node.service("batch", 20, priority="batch")
    agent = start_agent(*node.flags, "--eviction-enabled", "--max-evictions=1")
    (hold,) = until(node.holds)
    (block,) = until(lambda: agent.status()["blocks"])
    deployment = path("apps/v1", "deployments", node.namespace, "batch")
    # The controller adds this annotation to a service that is not Ready.
    metadata = {"annotations": {"karpenter.sh/do-not-disrupt": "true"}, "labels": {"team": "ml"}}
    template = {"metadata": metadata, "spec": {"tolerations": [{"key": "a", "operator": "Exists"}]}}
    node.patch(deployment, {"spec": {"template": template}})
    until(lambda: any("team" in pod["metadata"]["labels"] for pod in node.pods("batch")), "the rollout")
    agent.await_steps(8)
    assert [kept["id"] for kept in agent.status()["blocks"]] == [block["id"]]
    assert (list(map(uid, node.holds())), node.running("batch")) == ([uid(hold)], [])

    node.cluster.kubectl("-n", node.namespace, "set", "env", "deployment/batch", "CONTEXT_SIZE=2048")
    until(lambda: not node.holds())
