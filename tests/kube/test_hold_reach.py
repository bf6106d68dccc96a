"""Whom a hold keeps away: all of its own workload, and no other."""

import json
import time

import pytest

from agent.kube.api import path
from agent.kube.hold_pod import RECORD_ANNOTATION
from agent.kube.objects import condition, format_time, pod_path, uid
from tests.rig.waiting import until

BATCH = {"priority": "batch"}
MANAGED = {"watchdog.llmkube.dev/managed": "true"}
KINDS = {
    "Deployment": ("apps/v1", "deployments"),
    "StatefulSet": ("apps/v1", "statefulsets"),
    "ReplicaSet": ("apps/v1", "replicasets"),
    "ReplicationController": ("v1", "replicationcontrollers"),
}


def llm(node, name, gib, kind="Deployment", annotations=None, **labels):
    """Its selector is `app: llm` and these labels."""
    marks = {"app": "llm"} | labels
    template = node.template("llm", gib, labels=MANAGED | labels, annotations=annotations)
    spec = {"selector": marks if kind == "ReplicationController" else {"matchLabels": marks}, "template": template}
    node.api.request("POST", path(*KINDS[kind], node.namespace), {"metadata": {"name": name}, "spec": spec})


def running(node, name):
    return [pod for pod in node.running("llm") if pod["metadata"]["name"].startswith(f"{name}-")]


def await_turned_away(node, app, name=""):
    def waiting():
        pods = (pod for pod in node.pods(app) if pod["metadata"]["name"].startswith(name))
        return [pod for pod in pods if "anti-affinity" in condition(pod, "PodScheduled").get("message", "")]

    return until(waiting, "a pod that the hold keeps away", 100)


@pytest.fixture
def evict_batch(node, start_agent):
    """The node has room again afterwards, and the block waits out a long recovery period."""

    def evict(*flags):
        node.pod("other", 30)
        agent = start_agent(*node.flags, "--eviction-enabled", "--recovery-period=1h", *flags)
        node.squeeze(3)
        until(lambda: agent.logs("evicted"))
        node.outsider = 2
        return agent

    return evict


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_production_whose_labels_include_the_victims_is_never_kept_away(node, evict_batch, kind):
    llm(node, "batch", 10, kind, BATCH)
    llm(node, "prod", 5, track="prod")
    (prod,) = until(lambda: running(node, "batch") and running(node, "prod"))
    agent = evict_batch()
    await_turned_away(node, "llm", "batch")
    agent.kill()  # the hold alone must get this right

    node.api.delete(pod_path(prod), uid(prod))
    llm(node, "later", 5, tier="later")
    until(lambda: running(node, "prod") and running(node, "later"), "production to be placed")
    assert (len(node.holds()), running(node, "batch")) == (1, [])


@pytest.mark.parametrize("kind", ["ReplicaSet", "ReplicationController"])
def test_a_hold_that_cannot_tell_its_workload_from_production_gives_way(node, evict_batch, kind):
    llm(node, "batch", 10, kind, BATCH)
    until(lambda: running(node, "batch"))
    agent = evict_batch()
    await_turned_away(node, "llm", "batch")
    llm(node, "prod", 5, track="prod")
    until(lambda: running(node, "prod") and not node.holds(), "production to be placed")
    (block,) = until(lambda: [block for block in agent.status()["blocks"] if not block["held"]])
    assert "another workload" in block["not_in_force"]


def test_a_deployment_with_a_twin_gets_no_hold_and_the_agent_says_so(node, evict_batch):
    for name in ("batch", "twin"):
        llm(node, name, 10)
    until(lambda: running(node, "batch") and running(node, "twin"))
    node.cluster.kubectl("-n", node.namespace, "annotate", "deploy/twin", "watchdog.llmkube.dev/priority=critical")
    node.resize(running(node, "batch")[0], 31)
    agent = evict_batch("--max-evictions=1")
    assert "another Deployment" in until(lambda: agent.logs("hold_failed", name="batch"))[0]["message"]
    assert (node.holds(), agent.logs("respawn_blocked")) == ([], [])


def test_a_hold_that_has_the_controllers_own_selector_is_narrowed_and_production_is_woken(
    node, start_agent, evict_batch
):
    llm(node, "batch", 10, annotations=BATCH)
    until(lambda: running(node, "batch"))
    evict_batch().kill()
    (hold,) = node.holds()
    metadata = {key: hold["metadata"][key] for key in ("labels", "annotations")}
    assert RECORD_ANNOTATION in metadata["annotations"]
    (term,) = hold["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    term["labelSelector"] = {"matchLabels": {"app": "llm"}}
    wide = {"metadata": metadata | {"name": hold["metadata"]["name"][:-1] + "7"}, "spec": hold["spec"]}
    node.api.request("POST", path("v1", "pods", node.namespace), wide)
    node.api.delete(pod_path(hold), uid(hold))
    llm(node, "prod", 5, track="prod")
    await_turned_away(node, "llm", "prod")

    start_agent(*node.flags, "--eviction-enabled", "--recovery-period=1h")
    until(lambda: running(node, "prod"), "production to be placed")
    assert (len(node.holds()), running(node, "batch")) == (1, [])


def test_a_hold_covers_a_deployments_earlier_revision_too(node, evict_batch):
    first = node.deployment("batch", 10, annotations=BATCH)
    kubectl = ("-n", node.namespace, "rollout")
    node.cluster.kubectl(*kubectl, "restart", "deployment/batch")
    until(lambda: not node.is_untouched(first) and len(node.pods("batch")) == 1)
    evict_batch()
    node.cluster.kubectl(*kubectl, "undo", "deployment/batch")
    await_turned_away(node, "batch", first["metadata"]["generateName"])
    assert not node.running("batch")


def test_two_replicas_that_were_evicted_share_one_hold(node, evict_batch):
    node.deployment("batch", 10, replicas=2, annotations=BATCH)
    agent = evict_batch()
    until(lambda: len(node.running("batch")) == 1 and agent.status()["blocks"][0]["waiting_for"] != "victim")
    node.squeeze(3)
    until(lambda: len(agent.logs("evicted", name="batch")) == 2)
    until(lambda: len(node.holds()) == len(agent.status()["blocks"]) == 1)
    assert "evicted again" in until(lambda: agent.logs("block_lifted"))[0]["message"]
    assert not node.running("batch")


def test_the_block_covers_a_cron_job_whose_run_failed(node, start_agent):
    """Two runs that are overdue start at once, so this does not wait for the clock."""
    node.pod("prod", 45)
    where = path("batch/v1", "cronjobs", node.namespace, "nightly")
    job = {"backoffLimit": 0, "template": node.template("batch", 20, annotations=BATCH, restartPolicy="Never")}
    minute = int(time.time() // 60)

    def run_that_was_due(minutes_ago):
        schedule = f"{(minute - minutes_ago) % 60} * * * *"
        node.patch(where, {"spec": {"schedule": schedule, "suspend": False}})
        # A new schedule alone has the controller wait for its next time.
        node.patch(where, {"metadata": {"annotations": {"test/due": str(minutes_ago)}}})

    spec = {"schedule": "* * * * *", "timeZone": "UTC", "suspend": True, "jobTemplate": {"spec": job}}
    body = {"metadata": {"name": "nightly"}, "spec": spec}
    node.api.request("POST", path("batch/v1", "cronjobs", node.namespace), body)
    node.patch(f"{where}/status", {"status": {"lastScheduleTime": format_time((minute - 30) * 60)}})
    run_that_was_due(20)
    node.await_running("batch")
    agent = start_agent(*node.flags, "--eviction-enabled")
    (event,) = until(
        lambda: [each for each in node.events("EvictedJobFailed") if "Job" in each["involvedObject"]["kind"]]
    )
    assert event["involvedObject"]["name"] == "nightly"
    until(lambda: [block["waiting_for"] for block in agent.status()["blocks"]] == ["room"])

    run_that_was_due(10)
    await_turned_away(node, "batch", f"nightly-{minute - 10}")
    assert (agent.logs("block_lifted"), agent.metric("evictions_total")) == ([], 1)
    (incident,) = json.loads(agent.get("/history")[1])["incidents"]
    assert (incident["job_failed"], incident["ended_at"], incident["back_at"]) == (True, None, None)

    node.cluster.kubectl("-n", node.namespace, "set", "image", "cronjob/nightly", "main=smaller")
    assert "changed" in until(lambda: agent.logs("block_lifted"))[0]["message"]
    until(lambda: not node.holds())
