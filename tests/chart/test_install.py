"""The chart on a real API server, controller manager and scheduler."""

import re
import shlex

from agent.kube.api import path
from tests.chart.helm import EVICTION_ON
from tests.chart.release import Release
from tests.rig.waiting import until


def may(api, verb, resource, namespace):
    resource, _, subresource = resource.partition("/")
    asked = {"verb": verb, "resource": resource, "subresource": subresource, "namespace": namespace}
    where = path("authorization.k8s.io/v1", "selfsubjectaccessreviews")
    return api.request("POST", where, {"spec": {"resourceAttributes": asked}})["status"]["allowed"]


def test_the_documented_install_puts_a_guaranteed_critical_pod_on_a_tainted_node(release):
    notes = release.install(
        EVICTION_ON,
        "--set=metalAgent.memoryPressureCritical=0.10",
        "--set=metalAgent.memoryPressureWarning=0.20",
        "--set=image.repository=registry.example/llmkube-watchdog",
        "--set=image.tag=1",
        "--set=dashboard.enabled=true",
        "--set=priorityQuota.enabled=true",
    )
    pod = release.agent_pod()
    assert (pod["status"]["qosClass"], pod["spec"]["priority"]) == ("Guaranteed", 2_000_001_000)
    assert "Eviction is ON" in notes


def test_the_notes_show_the_conditions(cluster, release):
    (line,) = re.findall(r"kubectl (get pods .*)", release.install())
    pods = path("v1", "pods", release.namespace)
    pod = {
        "metadata": {"name": "chat", "labels": {"inference.llmkube.dev/service": "chat"}},
        "spec": {"nodeName": release.node, "containers": [{"name": "chat", "image": "chat"}]},
    }
    pod = cluster.api.request("POST", pods, pod)
    pod["status"]["conditions"] = [{"type": "MemoryPressure", "status": "True", "reason": "Warning"}]
    cluster.api.request("PUT", f"{pods}/chat/status", pod)
    rows = [row.split() for row in cluster.kubectl(*shlex.split(line)).splitlines()]
    assert [release.namespace, "chat", release.node, "Warning"] in rows


def test_only_eviction_brings_the_right_to_evict(release):
    def rights():
        wanted = [("create", "pods/eviction"), ("create", "pods"), ("delete", "pods")]
        return [may(agent, *each, release.namespace) for each in wanted]

    release.install()
    agent = release.agent_api()
    until(lambda: may(agent, "watch", "pods", ""), "the agent's role")
    assert rights() == [False] * 3
    release.install(EVICTION_ON)
    until(lambda: rights() == [True] * 3, "the right to evict")
    assert not may(agent, "create", "pods", "default")
    release.install(EVICTION_ON, "--set=metalAgent.dryRun=true")
    until(lambda: rights() == [False] * 3, "a dry run to lose the right to evict")


def test_releases_of_any_name_live_side_by_side(cluster):
    name = "a" * 53
    with Release(cluster, name) as one, Release(cluster, name) as two, Release(cluster, "1", two.namespace) as three:
        for release in (one, two, three):
            release.install(EVICTION_ON)
        assert len({release.agent_pod()["metadata"]["uid"] for release in (one, two, three)}) == 3
