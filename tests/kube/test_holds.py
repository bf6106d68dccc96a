"""How a block begins, lasts and ends."""

import signal

import pytest

from agent.kube.api import path
from agent.kube.objects import condition, pod_path, uid
from tests.rig.waiting import until

BATCH = {"priority": "batch"}


@pytest.fixture
def blocked(node, start_agent):
    """Starts an agent and has it evict `batch`, which then has no room to come back."""

    def start(*flags, make=lambda: node.deployment("batch", 20, annotations=BATCH)):
        prod = node.pod("prod", 20)
        make()
        agent = start_agent(*node.flags, "--eviction-enabled", *flags)
        node.resize(prod, 45)
        until(lambda: agent.logs("evicted"))
        return agent

    return start


def await_waiting_for_room(agent):
    until(lambda: [block["waiting_for"] for block in agent.status()["blocks"]] == ["room"], "a block for want of room")


def kubectl(node, *args):
    return node.cluster.kubectl("-n", node.namespace, *args)


def test_a_block_survives_a_restart_with_no_state_directory(node, start_agent, blocked):
    blocked().kill()
    (hold,) = node.holds()
    agent = start_agent(*node.flags, "--eviction-enabled")
    await_waiting_for_room(agent)
    agent.await_steps(5)
    assert list(map(uid, node.holds())) == [uid(hold)]
    assert not node.running("batch")
    node.resize(node.pods("prod")[0], 10)
    node.await_running("batch")
    assert agent.metric("evictions_total") == 0


def test_history_survives_a_restart_and_the_second_eviction_is_the_last(node, start_agent, tmp_path):
    node.pod("prod", 28)
    node.deployment("batch", 30, annotations=BATCH)
    flags = (*node.flags, "--eviction-enabled", f"--state-dir={tmp_path / 'state'}")
    agent = start_agent(*flags, "--recovery-period=1h")
    until(lambda: agent.logs("evicted"))
    agent.stop()
    agent = start_agent(*flags, "--max-evictions=1")
    agent.await_skip("rate_limited")  # it has come back, and the first eviction is still in the budget
    agent.stop()
    agent = start_agent(*flags)
    until(lambda: [block["waiting_for"] for block in agent.status()["blocks"]] == ["headroom"])
    agent.await_steps(10)
    assert (agent.metric("evictions_total"), len(node.holds()), node.running("batch")) == (1, 1, [])


def test_the_next_hold_is_there_before_the_old_one_goes(node, blocked):
    agent = blocked("--hold-ttl=5s")
    (first,) = node.holds()
    assert first["spec"]["activeDeadlineSeconds"] == 5
    pods = path("v1", "pods", node.namespace)
    query = {"labelSelector": "watchdog.llmkube.dev/hold", "resourceVersion": first["metadata"]["resourceVersion"]}
    kinds = (event["type"] for event in node.api.watch(pods, 60, **query) if event["type"] in ("ADDED", "DELETED"))
    assert [next(kinds), next(kinds)] == ["ADDED", "DELETED"]
    await_waiting_for_room(agent)
    assert not node.running("batch")


def test_a_hold_that_has_ended_is_replaced(node, blocked):
    agent = blocked()
    (first,) = until(lambda: [hold for hold in node.holds() if hold["status"]["phase"] == "Running"])
    # With nothing to place, the scheduler cannot use the gap.
    node.patch(path("v1", "nodes", name=node.name), {"spec": {"unschedulable": True}})
    node.patch(pod_path(first, "status"), {"status": {"phase": "Failed"}})
    until(lambda: len(holds := node.holds()) == 1 and uid(holds[0]) != uid(first))
    await_waiting_for_room(agent)


@pytest.mark.parametrize("running", [True, False], ids=["running", "not yet started"])
def test_a_drain_finishes_and_the_block_stays(node, blocked, running):
    agent = blocked("--recovery-period=1h")
    (first,) = until(lambda: [hold for hold in node.holds() if hold["status"]["phase"] == "Running"])
    if not running:
        node.patch(pod_path(first), {"metadata": {"labels": {"test/pending": "true"}}})
        node.patch(pod_path(first, "status"), {"status": {"phase": "Pending"}})
    node.cluster.kubectl("drain", node.name, "--force", "--timeout=60s")
    until(lambda: [hold for hold in node.holds() if uid(hold) != uid(first)], "the next hold")
    node.cluster.kubectl("uncordon", node.name)
    until(lambda: "anti-affinity" in condition(node.pods("batch")[0], "PodScheduled").get("message", ""))
    assert (len(node.holds()), node.running("batch"), agent.logs("block_lifted")) == (1, [], [])


def test_the_victim_stays_away_after_a_drain_that_a_disruption_budget_stopped(node, start_agent):
    prod = node.deployment("prod", 20)
    node.budget("prod", "prod")
    node.deployment("batch", 20, annotations=BATCH)
    agent = start_agent(*node.flags, "--eviction-enabled")
    node.resize(prod, 45)
    await_waiting_for_room(agent)
    (first,) = node.holds()
    with pytest.raises(AssertionError, match="disruption budget"):
        node.cluster.kubectl("drain", node.name, "--force", "--timeout=2s", "--grace-period=30")
    node.cluster.kubectl("uncordon", node.name)
    agent.await_steps(10)
    assert not node.is_untouched(first)
    assert (len(node.holds()), node.running("batch"), agent.metric("evictions_total")) == (1, [], 1)

    kubectl(node, "delete", "pod", "-l", "watchdog.llmkube.dev/hold")
    assert "unblocked by hand" in until(lambda: agent.logs("block_lifted"))[0]["message"]


def test_a_hold_that_the_kubelet_evicted_and_that_was_collected_is_replaced(node, blocked):
    agent = blocked()
    await_waiting_for_room(agent)
    (first,) = until(lambda: [hold for hold in node.holds() if hold["status"]["phase"] == "Running"])
    node.cluster.kubectl("cordon", node.name)
    agent.process.send_signal(signal.SIGSTOP)
    node.patch(pod_path(first, "status"), {"status": {"phase": "Failed", "reason": "Evicted"}})
    node.api.delete(pod_path(first), uid(first))
    agent.process.send_signal(signal.SIGCONT)
    until(node.holds, "the next hold")
    assert not agent.logs("block_lifted")


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (("delete", "deployment", "batch"), "it was deleted"),
        (("set", "image", "deployment/batch", "main=smaller"), "its pod template was changed"),
        (("scale", "deployment", "batch", "--replicas=0"), "no replacement waits"),
        (("delete", "pod", "-l", "watchdog.llmkube.dev/hold"), "it was unblocked by hand"),
    ],
    ids=["deleted", "changed", "scaled down", "unblocked"],
)
def test_a_block_ends_when_the_user_moves_on_and_says_why(node, blocked, action, cause):
    agent = blocked("--max-evictions=1")
    await_waiting_for_room(agent)
    kubectl(node, *action)
    until(lambda: not agent.status()["blocks"] and not node.holds())
    assert cause in until(lambda: agent.logs("block_lifted"))[0]["message"]
    if action[0] == "set" or action[1] == "pod":
        until(lambda: node.running("batch"))
    agent.await_steps()
    assert not node.holds()


def test_the_replacement_may_go_to_another_node_and_then_the_hold_goes(node, new_node, blocked):
    agent = blocked()
    await_waiting_for_room(agent)
    other = new_node(pool=node.pool)
    assert node.await_running("batch")[0]["spec"]["nodeName"] == other.name
    until(lambda: not node.holds())


def test_a_jobs_waiting_pod_is_held_and_never_evicted(node, blocked):
    def job():
        template = node.template("batch", 20, annotations=BATCH, restartPolicy="Never")
        body = {"metadata": {"name": "nightly"}, "spec": {"template": template}}
        node.api.request("POST", path("batch/v1", "jobs", node.namespace), body)
        node.await_running("batch")

    agent = blocked("--recovery-period=1h", make=job)
    assert agent.logs("evicted")[0]["name"] == "nightly"
    (waiting,) = until(
        lambda: [p for p in node.pods("batch") if condition(p, "PodScheduled").get("reason")], timeout=60
    )
    kubectl(node, "delete", "pod", "-l", "watchdog.llmkube.dev/hold")
    until(lambda: not agent.status()["blocks"])
    agent.await_steps()
    assert node.is_untouched(waiting)


def test_holds_go_with_their_owner(node, blocked):
    kubectl(node, "create", "configmap", "release")
    blocked("--hold-owner=configmap/release").kill()
    assert node.holds()
    kubectl(node, "delete", "configmap", "release")
    until(lambda: not node.holds())
