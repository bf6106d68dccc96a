"""What users see on their pods and InferenceServices."""

import threading
from contextlib import suppress

from agent.kube.api import ApiError
from agent.kube.objects import condition, conditions, pod_path
from tests.rig.node import CRD, CRD_NAME
from tests.rig.waiting import until


def test_every_level_shows_on_every_workload_protected_or_not_with_eviction_off(node, start_agent):
    pods = [node.service("chat", 10, evictionProtection=True), node.pod("opted-in", 10)]
    stranger = node.pod("stranger", 1, labels={})
    start_agent(*node.flags)
    since = []
    for available, reason, status in ((30, "Normal", "False"), (10, "Warning", "True"), (3, "Critical", "True")):
        node.squeeze(available)
        shown = [node.await_shown(where, reason) for where in (*pods, "chat")]
        assert {each["status"] for each in shown} == {status}
        since.append([each["lastTransitionTime"] for each in shown])
    assert since[1] == since[2]
    jsonpath = '-o=jsonpath={.status.conditions[?(@.type=="MemoryPressure")].reason}'
    assert node.cluster.kubectl("-n", node.namespace, "get", "inferenceservice", "chat", jsonpath) == "Critical"
    assert condition(node.api.get(pod_path(pods[0])), "Ready")["status"] == "True"
    assert not node.shown(stranger)

    node.take_over()
    (node.kernel.proc / "meminfo").unlink()
    assert node.await_shown("chat", "NoReading")["status"] == "Unknown"
    node.kernel.memory(30)
    node.await_shown("chat", "Normal")


def test_conditions_and_events_are_written_on_change_only(node, start_agent):
    pod = node.service("chat", 10)
    agent = start_agent(*node.flags)
    node.await_shown("chat", "Normal")
    node.squeeze(3)
    node.await_shown("chat", "Critical")
    until(lambda: node.events("EvictionSkipped"))

    def versions():
        return [
            node.api.get(each)["metadata"]["resourceVersion"] for each in (pod_path(pod), node.service_path("chat"))
        ]

    before = versions()
    node.squeeze(2)
    agent.await_skip("disabled", ticks=8)
    assert versions() == before
    assert [len(node.events(reason)) for reason in ("MemoryPressureLevelChanged", "EvictionSkipped")] == [1, 1]
    assert "MemoryPressureLevelChanged" in node.cluster.kubectl("-n", node.namespace, "describe", "inferenceservices")


def test_every_condition_survives_another_writer(node, start_agent):
    node.service("chat", 10)
    start_agent(*node.flags, "--recovery-period=0")
    written, done = [], threading.Event()

    def write():
        while not done.wait(0.03):
            service = node.api.get(node.service_path("chat"))
            extra = {"type": f"Other{len(written)}", "status": "True"}
            with suppress(ApiError):
                service["status"] = {"conditions": [*conditions(service), extra]}
                node.api.request("PUT", node.service_path("chat", "status"), service)
                written.append(extra)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for available, reason in [(3, "Critical"), (30, "Normal")] * 3:
            node.squeeze(available)
            node.await_shown("chat", reason)
    finally:
        done.set()
        writer.join()
    others = [each for each in conditions(node.api.get(node.service_path("chat"))) if each["type"] != "MemoryPressure"]
    assert others == written != []


def test_a_condition_that_someone_wipes_comes_back(node, start_agent):
    pod = node.service("chat", 10)
    start_agent(*node.flags)
    for where, status in (("chat", node.service_path("chat", "status")), (pod, pod_path(pod, "status"))):
        node.await_shown(where, "Normal")
        node.patch(status, {"status": {"conditions": []}})
        node.await_shown(where, "Normal")


def test_a_service_with_no_pod_left_is_normal(node, start_agent):
    node.service("chat", 10)
    node.squeeze(3)
    node.take_over()
    start_agent(*node.flags)
    node.await_shown("chat", "Critical")
    node.cluster.kubectl("-n", node.namespace, "scale", "deployment", "chat", "--replicas=0")
    node.await_shown("chat", "Normal")


def test_opted_in_pods_work_without_the_crd_and_it_is_noticed_later(node, start_agent):
    node.cluster.remove_crd(CRD_NAME)
    served = node.deployment("served", 30, labels={"inference.llmkube.dev/service": "served"})
    opted_in = node.pod("opted-in", 10)
    agent = start_agent(*node.flags, "--eviction-enabled")
    assert agent.workloads()["served"]["spared"] == "policy_unreadable"
    node.squeeze(3)
    until(lambda: not node.is_untouched(opted_in))
    assert node.is_untouched(served)

    node.cluster.install_crd(CRD)
    node.declare_service("served", priority="high")
    until(lambda: agent.workloads()["served"]["priority"] == "high", timeout=60)
    until(lambda: node.shown("served"))


def test_the_real_crd_takes_our_conditions_and_gives_its_policy(node, start_agent, reference_data):
    node.cluster.remove_crd(CRD_NAME)
    node.cluster.install_crd(reference_data / "crds" / "inference.llmkube.dev_inferenceservices.yaml")
    try:
        kept = node.service("kept", 30, priority="batch", evictionProtection=True), node.service("v", 5, runtime="vllm")
        node.service("plain", 10)
        start_agent(*node.flags, "--eviction-enabled", "--recovery-period=1h")
        node.squeeze(3)
        node.await_shown("plain", "Evicted")
        node.await_shown("kept", "Critical")
        assert all(map(node.is_untouched, kept))
    finally:
        node.cluster.remove_crd(CRD_NAME)
