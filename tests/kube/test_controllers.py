"""What an eviction means for the controller above the pod, and what that controller shows."""

import json

import pytest

from agent.kube.api import path
from agent.kube.objects import condition
from tests.rig.command import command
from tests.rig.waiting import until

BATCH = {"priority": "batch"}
PREFIX = "watchdog.llmkube.dev/"


def kubectl(node, *args):
    return node.cluster.kubectl("-n", node.namespace, *args)


def warnings(node, *flags):
    findings = json.loads(command("doctor", *node.flags, "--port=0", "-o", "json", *flags).stdout)["findings"]
    return [finding["message"] for finding in findings if finding["verdict"] == "warn"]


def job(node, name, gib, **spec):
    template = node.template(name, gib, annotations=BATCH, restartPolicy="Never")
    body = {"metadata": {"name": name}, "spec": {"template": template, "backoffLimit": 0} | spec}
    node.api.request("POST", path("batch/v1", "jobs", node.namespace), body)
    return node.await_running(name)[0]


def test_a_hold_goes_with_the_job_that_the_eviction_failed_and_doctor_names_what_would_spare_it(node, start_agent):
    fragile = job(node, "fragile", 20)
    ignore = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    sturdy = job(node, "sturdy", 10, podFailurePolicy={"rules": [ignore]})
    (warning,) = (message for message in warnings(node) if "podFailurePolicy" in message)
    assert fragile["metadata"]["name"] in warning
    assert "{rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}" in warning

    node.pod("prod", 25)
    agent = start_agent(*node.flags, "--eviction-enabled", "--recovery-period=1h")
    node.squeeze(3)
    until(lambda: agent.logs("block_lifted", name="fragile") and not node.holds())
    assert agent.logs("block_lifted")[0]["message"].endswith("its Job has failed")

    node.squeeze(3)
    until(lambda: not node.is_untouched(sturdy))
    agent.await_steps(8)
    assert [block["name"] for block in agent.status()["blocks"]] == ["sturdy"]
    assert not condition(node.api.get(path("batch/v1", "jobs", node.namespace, "sturdy")), "FailureTarget")


def test_what_is_written_on_the_controller_protects_and_the_rest_is_reported(node, start_agent):
    cases = {
        "guarded": ("annotate", "eviction-protection=true", ("normal", "protected")),
        "raised": ("annotate", "priority=critical", ("critical", None)),
        "lowered": ("annotate", "priority=batch", ("normal", None)),
        "misspelt": ("annotate", "eviction-protecton=true", ("normal", "protected")),
        "opted-out": ("label", "managed=false", ("normal", "protected")),
    }
    for name, (verb, mark, _) in cases.items():
        node.deployment(name, 1)
        kubectl(node, verb, "deployment", name, PREFIX + mark)
    node.service("service", 1)
    kubectl(node, "annotate", "inferenceservice", "service", PREFIX + "eviction-protection=true")
    agent = start_agent(*node.flags)
    found = {name: (workload["priority"], workload["spared"]) for name, workload in agent.workloads().items()}
    assert found == {name: case[2] for name, case in cases.items()} | {"service": ("normal", "protected")}
    lowered, misspelt = sorted(agent.status()["notes"])
    assert f"on its Deployment, {PREFIX}priority has no effect" in lowered
    assert "did you mean eviction-protection" in misspelt

    manifests = kubectl(node, "get", "deployments", "guarded", "raised", "-o", "json")
    items = json.loads(command("qos", "-f", "-", "-o", "json", stdin=manifests).stdout)
    assert [(item["watchdog_priority"], item["watchdog_spares"]) for item in items] == [
        found["guarded"],
        found["raised"],
    ]


def test_protection_that_was_just_put_on_the_controller_counts(node, start_agent):
    guarded = node.deployment("guarded", 30, annotations=BATCH)
    node.pod("other", 10)
    # At this tick the controller is not read again for five minutes, unless it is about to lose a pod.
    agent = start_agent(*node.flags, "--eviction-enabled", "--memory-watchdog-interval=5s")
    kubectl(node, "annotate", "deployment", "guarded", PREFIX + "eviction-protection=true")
    node.squeeze(3)
    assert until(lambda: agent.logs("evicted"))[0]["name"] == "other"
    assert node.is_untouched(guarded)


def test_the_deployment_shows_the_eviction_and_the_hold_says_whom_it_blocks(node, start_agent):
    name = "batch.v2-" + "x" * 70
    prod = node.pod("prod", 45)
    spec = {"selector": {"matchLabels": {"app": "batch"}}, "template": node.template("batch", 20, annotations=BATCH)}
    node.api.request("POST", path("apps/v1", "deployments", node.namespace), {"metadata": {"name": name}, "spec": spec})
    node.await_running("batch")
    agent = start_agent(*node.flags, "--eviction-enabled")

    def reasons():
        lines = kubectl(node, "describe", "deployment", name).splitlines()
        return {line.split()[1] for line in lines if "llmkube-watchdog" in line}

    until(lambda: reasons() == {"Evicted", "RespawnBlocked"})
    columns = ("-L", f"{PREFIX}blocks-namespace,{PREFIX}blocks", "--no-headers")
    row = kubectl(node, "get", "pods", "-l", PREFIX + "hold", *columns).split()
    assert row[0].startswith(f"llmkube-hold-{node.namespace}-batch-v2-xxx")
    assert row[-2:] == [node.namespace, name[:63]]

    agent.kill()
    start_agent(*node.flags, "--eviction-enabled")
    node.resize(prod, 10)
    until(lambda: "RespawnUnblocked" in reasons())


def test_a_pod_that_is_pinned_by_node_name_gets_a_warning_and_no_hold(node, start_agent):
    node.deployment("pinned", 30, annotations=BATCH, nodeName=node.name)
    node.pod("prod", 28)
    agent = start_agent(*node.flags, "--eviction-enabled", "--max-evictions=1")
    assert "sets nodeName, so no hold can keep it away" in agent.logs("note")[0]["message"]
    agent.await_skip("rate_limited")
    assert agent.logs("hold_failed", name="pinned")
    assert not node.holds()


def test_the_condition_says_what_the_replacement_waits_for_and_the_hold_keeps_no_node(node, new_node, start_agent):
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node.name]}
    terms = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = terms | {"capacity": {"storage": "1Gi"}, "local": {"path": "/models"}}
    volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}}
    node.api.request("POST", path("v1", "persistentvolumes"), {"metadata": {"name": node.name}, "spec": volume})
    claim = terms | {"volumeName": node.name, "resources": {"requests": {"storage": "1Gi"}}}
    claims = path("v1", "persistentvolumeclaims", node.namespace)
    node.api.request("POST", claims, {"metadata": {"name": "cache"}, "spec": claim})
    node.pod("prod", 45)
    node.declare_service("batch", priority="batch")
    volumes = [{"name": "cache", "persistentVolumeClaim": {"claimName": "cache"}}]
    node.deployment("batch", 20, labels={"inference.llmkube.dev/service": "batch"}, volumes=volumes)
    new_node(pool=node.pool)
    start_agent(*node.flags, "--eviction-enabled")

    message = until(lambda: "PersistentVolume" in (text := node.shown("batch").get("message", "")) and text)
    (replacement,) = (pod for pod in node.pods("batch") if "nodeName" not in pod["spec"])
    assert f"Its replacement {replacement['metadata']['name']} has no node" in message
    assert "the volume claim cache" in message
    (hold,) = node.holds()
    assert hold["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "true"
    assert set(hold["spec"]["containers"][0]["resources"]["requests"].values()) == {"0"}

    # As an autoscaler empties a node.
    node.cluster.kubectl("cordon", node.name)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": hold["metadata"]["name"]}}
    node.api.request("POST", path("v1", "pods", node.namespace, hold["metadata"]["name"], "eviction"), eviction)
    node.cluster.kubectl("-n", node.namespace, "delete", "pod", "prod")
    node.await_shown("batch", "Normal")
    until(lambda: not node.holds())


@pytest.mark.parametrize("by_class", [False, True])
def test_a_runtime_that_leaves_only_production_in_line_is_warned_of_beforehand(node, start_agent, by_class):
    if by_class:
        node.pod("batch", 10, annotations={"runtime": "vllm"})
        node.pod("prod", 10, priorityClassName=node.priority_class(1000))
    else:
        node.pod("batch", 10, annotations=BATCH | {"runtime": "ollama"})
        node.service("prod", 10, priority="critical")
    agent = start_agent(*node.flags, "--eviction-enabled")
    (note,) = agent.status()["notes"]
    assert note.startswith(f"nothing would be evicted, since {node.namespace}/prod (")
    assert ("give it batch or low" if by_class else "list it in --evictable-runtimes") in note
    assert agent.workloads()["prod"]["spared"] == "behind_spared"
    assert agent.logs("note", message=note)
    assert note in warnings(node)
    assert note not in warnings(node, "--evictable-runtimes=llamacpp,vllm,ollama")
