"""The API server, or the way to it, is in trouble just when memory is."""

import re
import threading
from itertools import pairwise

from agent.kube.api import path
from agent.kube.objects import pod_path
from tests.faults.scene import is_eviction, is_new_hold, is_pod_list, is_pod_watch
from tests.rig.node import CRD, CRD_NAME
from tests.rig.proxy import refuse
from tests.rig.waiting import until


def gaps(requests):
    return [later.at - earlier.at for earlier, later in pairwise(requests)]


def test_nothing_is_evicted_while_the_server_is_down_and_the_eviction_follows_its_return(scene, proxy):
    agent = scene.start_calm()
    proxy.go_down()
    until(lambda: agent.get("/readyz")[0] == 503)
    scene.squeeze()
    scene.assert_holds_fire(agent, "stale_data")
    until(lambda: "cannot reach the cluster" in agent.get("/readyz")[1])
    proxy.heal()
    scene.await_block()
    scene.assert_ends_well(agent)


def test_a_block_outlasts_a_restart_of_the_server_and_then_lifts(scene, cluster):
    agent = scene.start_calm()
    scene.squeeze()
    scene.await_block()
    (hold,) = scene.node.holds()
    cluster.stop("kube-apiserver")
    try:
        until(lambda: agent.get("/readyz")[0] == 503)
        agent.await_steps()
    finally:
        cluster.start_api_server()
    until(lambda: agent.status()["ready"], "the agent to reconnect", 60)
    assert [block["held"] for block in agent.status()["blocks"]] == [True]
    assert scene.node.is_untouched(hold)
    scene.assert_ends_well(agent)


def test_throttled_requests_wait_as_long_as_they_are_told_and_nobody_else_goes_instead(scene, proxy):
    agent = scene.start_calm()
    proxy.inject(refuse(429, Retry_After="1"), lambda request: request.method != "GET")
    scene.squeeze()
    attempts = until(lambda: len(found := list(filter(is_eviction, proxy.requests))) >= 3 and found)
    scene.assert_holds_fire(agent, "api_error")
    assert min(gaps(attempts)) >= 1
    assert {entry["name"] for entry in agent.logs("evicting")} == {"batch"}
    assert agent.skipped("pdb_blocked") == 0
    proxy.heal()
    until(scene.evicted)
    scene.assert_ends_well(agent)


def test_a_failing_watch_is_retried_ever_later_though_the_list_works(scene, proxy):
    proxy.inject(refuse(503), is_pod_watch)
    agent = scene.start()
    attempts = until(lambda: len(found := list(filter(is_pod_watch, proxy.requests))) >= 4 and found)
    assert all(gap >= least for gap, least in zip(gaps(attempts), (0.25, 0.5, 1), strict=False))
    agent.await_steps()
    assert agent.get("/healthz")[0] == 200


def test_a_victim_that_becomes_protected_while_a_slow_server_places_its_hold_stays(scene, proxy):
    def slowly(request, forward):
        scene.node.patch(scene.node.service_path("batch"), {"spec": {"evictionProtection": True}})
        proxy.stall()
        return forward()

    scene.node.patch(pod_path(scene.prod), {"metadata": {"annotations": {"watchdog.llmkube.dev/runtime": "vllm"}}})
    agent = scene.start_calm()
    proxy.inject(slowly, is_new_hold)
    scene.squeeze()
    agent.await_skip("in_progress", ticks=8)  # sampling does not wait for the server
    proxy.heal()
    scene.assert_holds_fire(agent, "all_protected")
    until(lambda: [each for each in proxy.requests if is_new_hold(each) and each.status] and not scene.node.holds())


def test_a_services_condition_that_is_being_worked_out_waits_for_the_eviction(scene, proxy):
    evicting = threading.Event()

    def is_for_a_condition(request):
        return is_pod_list(request) and "labelSelector" in request.url

    def until_the_eviction(request, forward):
        evicting.wait(30)
        return forward()

    def slowly(request, forward):
        evicting.set()
        proxy.stall()
        return forward()

    agent = scene.start_calm()
    agent.await_steps()
    proxy.inject(until_the_eviction, is_for_a_condition)
    proxy.inject(slowly, is_eviction)
    proxy.requests.clear()
    scene.node.squeeze(10)  # Warning
    until(lambda: any(map(is_for_a_condition, proxy.requests)))
    scene.squeeze()
    agent.await_skip("in_progress", ticks=5)
    assert sum(map(is_for_a_condition, proxy.requests)) == 1
    proxy.heal()
    scene.await_block()
    scene.assert_ends_well(agent)


def test_a_victim_that_becomes_protected_behind_a_silent_watch_stays(scene, proxy):
    node = scene.node
    node.patch(pod_path(scene.prod), {"metadata": {"annotations": {"watchdog.llmkube.dev/runtime": "vllm"}}})
    agent = scene.start_calm("--memory-watchdog-interval=5s")  # its watches last for most of a minute
    proxy.are_watches_silent = True
    node.patch(node.service_path("batch"), {"spec": {"evictionProtection": True}})
    scene.squeeze()
    assert "policy has changed" in until(lambda: agent.logs("eviction_cancelled"))[0]["message"]
    until(lambda: agent.logs("eviction_skipped", reason="all_protected"))
    assert node.is_untouched(scene.batch)
    assert not node.holds()


def test_a_silent_watch_is_noticed_and_replaced(scene, proxy):
    agent = scene.start_calm()
    proxy.are_watches_silent = True
    scene.node.pod("newcomer", 1)
    until(lambda: "newcomer" in agent.workloads())
    assert sum(map(is_pod_list, proxy.requests)) >= 2


def test_an_expired_watch_is_routine(scene, proxy):
    def expire(request, forward):
        """The real server then sends 410 Gone inside a 200."""
        request.url = re.sub(r"resourceVersion=\d+", "resourceVersion=1", request.url)
        return forward()

    proxy.inject(expire, is_pod_watch)
    agent = scene.start_calm()
    until(lambda: sum(map(is_pod_list, proxy.requests)) >= 3, "fresh lists")
    scene.squeeze()
    scene.await_block()
    scene.assert_ends_well(agent)
    assert not agent.logs("retrying")


def test_an_eviction_that_times_out_though_it_was_accepted_counts_once(scene, proxy):
    def lose_answer(request, forward):
        proxy.are_watches_silent = True
        forward()
        proxy.stall()

    agent = scene.start_calm("--memory-watchdog-interval=2s")
    scene.node.is_stuck = True
    proxy.inject(lose_answer, is_eviction)
    scene.squeeze()
    until(lambda: agent.logs("evicted"))
    assert agent.logs("eviction_unsure")
    assert not [entry for entry in agent.logs("problem") if "watch" in entry["message"]]  # it read the pod itself
    scene.node.is_stuck = False
    proxy.heal()
    scene.await_block()
    scene.assert_ends_well(agent)


def test_a_victim_that_is_gone_when_the_eviction_arrives_is_not_counted_and_nobody_follows_it(scene, proxy):
    node = scene.node

    def too_late(request, forward):
        node.patch(path("apps/v1", "deployments", node.namespace, "batch"), {"spec": {"replicas": 0}})
        until(lambda: not node.pods("batch"))
        return forward()

    agent = scene.start_calm()
    proxy.inject(too_late, is_eviction)
    scene.squeeze()
    assert "404" in until(lambda: agent.logs("eviction_cancelled"))[0]["message"]
    agent.await_level("Warning")
    until(lambda: not node.holds())
    assert (agent.metric("evictions_total"), agent.status()["blocks"], len(agent.logs("evicting"))) == (0, [], 1)


def test_a_service_shows_its_block_though_another_writer_wipes_the_condition_from_the_hold(scene, proxy):
    def wipe(request, forward):
        proxy.heal()
        until(lambda: scene.node.holds()[0]["status"]["phase"] == "Running")
        answer = forward()
        scene.node.patch(request.url, {"status": {"conditions": []}})
        return answer

    scene.start_calm("--memory-watchdog-interval=2s")
    scene.node.is_stuck = True
    proxy.inject(wipe, lambda request: request.method == "PATCH" and "llmkube-hold" in request.url)
    scene.squeeze()
    scene.await_block()


def test_a_service_returns_to_normal_though_the_write_of_critical_seemed_to_fail(scene, proxy):
    def lose_the_answer(request, forward):
        proxy.inject(refuse(500), lambda later: later.method == "GET" and "inferenceservices/batch" in later.url)
        forward()

    agent = scene.start_calm("--no-eviction-enabled")
    agent.await_steps()
    proxy.inject(lose_the_answer, lambda request: request.method == "PATCH" and "inferenceservices" in request.url)
    scene.squeeze()
    scene.node.await_shown("batch", "Critical")
    scene.node.squeeze(30)
    scene.node.await_shown(scene.batch, "Normal")
    agent.await_steps()
    proxy.heal()
    scene.node.await_shown("batch", "Normal")


def test_a_rotated_token_is_picked_up(scene, proxy, cluster, tmp_path):
    def revoke(request, forward):
        """The server would go on taking a revoked token from its cache for a while."""
        request.headers["Authorization"] = "Bearer revoked"
        return forward()

    account = grant(scene, "*")
    old, new = (cluster.kubectl("create", "token", account, "-n", scene.node.namespace).strip() for _ in range(2))
    file = tmp_path / "token"
    file.write_text(old)
    agent = scene.start_calm(user={"tokenFile": str(file)})
    proxy.inject(revoke, lambda request: old in request.headers["Authorization"])
    proxy.cut()
    until(lambda: "401" in agent.get("/readyz")[1])
    file.write_text(new)
    scene.squeeze()
    scene.await_block()
    scene.assert_ends_well(agent)


def grant(scene, *resources):
    """An account that may do anything to these resources, and nothing else."""
    node, name = scene.node, scene.node.name
    role = {"rules": [{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}]}
    if node.api.find(where := path("rbac.authorization.k8s.io/v1", "clusterroles", name=name)):
        node.patch(where, role)
    else:
        node.api.request("POST", where.removesuffix(f"/{name}"), role | {"metadata": {"name": name}})
        subject = f"--serviceaccount={node.namespace}:default"
        node.cluster.kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", subject)
    return "default"


def test_a_withdrawn_permission_is_reported_and_its_return_is_enough(scene, proxy, cluster):
    token = cluster.kubectl("create", "token", grant(scene, "*"), "-n", scene.node.namespace).strip()
    agent = scene.start_calm(user={"token": token})
    grant(scene, "events")
    until(lambda: "forbidden" in agent.get("/readyz")[1])
    scene.squeeze()
    scene.assert_holds_fire(agent, "stale_data")

    grant(scene, "events", "pods", "*/status", "inferenceservices", "deployments", "replicasets")
    until(lambda: [entry for entry in agent.logs("eviction_skipped") if "pods/eviction" in entry["message"]])
    scene.assert_holds_fire(agent, "api_error")
    assert not agent.logs("evicting", name="prod")
    grant(scene, "*")
    scene.await_block()
    scene.assert_ends_well(agent)


def test_services_are_spared_while_their_crd_is_away_and_managed_again_on_its_return(scene, cluster):
    agent = scene.start_calm()
    cluster.remove_crd(CRD_NAME)
    until(lambda: agent.workloads()["batch"]["spared"] == "policy_unreadable")
    scene.squeeze()
    scene.assert_holds_fire(agent, "api_error")
    assert agent.status()["ready"]

    cluster.install_crd(CRD)
    scene.node.declare_service("batch", priority="low")
    scene.await_block()
    scene.assert_ends_well(agent)
