"""The chart on a real API server, controller manager and scheduler."""

import re
import shlex

import pytest

from agent.kube.api import path
from tests.chart.helm import CHART, EVICTION_ON, helm
from tests.chart.release import Release
from tests.rig.waiting import until


def may(api, verb, resource, namespace):
    resource, _, subresource = resource.partition("/")
    asked = {"verb": verb, "resource": resource, "subresource": subresource, "namespace": namespace}
    where = path("authorization.k8s.io/v1", "selfsubjectaccessreviews")
    return api.request("POST", where, {"spec": {"resourceAttributes": asked}})["status"]["allowed"]


def test_the_documented_install_puts_a_guaranteed_critical_pod_on_a_tainted_node(node, release):
    taint = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
    node.patch(path("v1", "nodes", name=node.name), {"spec": {"taints": [taint]}})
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


def test_by_default_the_agent_reports_and_the_notes_show_how_to_see_it(cluster, node, release, start_agent):
    (line,) = re.findall(r"kubectl (get pods .*)", release.install())
    pod = node.service("chat", 52)
    release.run_agent(start_agent)
    node.await_shown(pod, "Warning")
    node.await_shown("chat", "Warning")
    rows = [row.split() for row in cluster.kubectl(*shlex.split(line)).splitlines()]
    assert [node.namespace, pod["metadata"]["name"], node.name, "Warning"] in rows


def test_only_eviction_brings_the_right_to_evict(release):
    def rights():
        wanted = [("create", "pods/eviction"), ("create", "pods"), ("delete", "pods")]
        return [may(agent, *each, release.namespace) for each in wanted]

    release.install()
    agent = release.agent_api(bound=False)
    until(lambda: may(agent, "watch", "pods", ""), "the agent's role")
    assert rights() == [False] * 3
    release.install(EVICTION_ON)
    until(lambda: rights() == [True] * 3, "the right to evict")
    assert not may(agent, "create", "pods", "default")
    release.install(EVICTION_ON, "--set=metalAgent.dryRun=true")
    until(lambda: rights() == [False] * 3, "a dry run to lose the right to evict")


def test_releases_of_any_name_live_side_by_side(node):
    name = "a" * 53
    with Release(node, name) as one, Release(node, name) as two, Release(node, "1", two.namespace) as three:
        for release in (one, two, three):
            release.install(EVICTION_ON)
        assert len({release.agent_pod()["metadata"]["uid"] for release in (one, two, three)}) == 3


@pytest.mark.parametrize("ending", ["uninstall", "eviction off"])
def test_a_hold_outlasts_an_upgrade_but_not_the_right_to_evict(cluster, node, release, start_agent, ending):
    restricted = cluster.new_namespace()
    cluster.kubectl("label", "namespace", restricted, "pod-security.kubernetes.io/enforce=restricted")
    values = (EVICTION_ON, f"--set=metalAgent.holdNamespace={restricted}")
    release.install(*values)
    prod = node.service("prod", 30, priority="critical")
    node.service("batch", 20, priority="batch")
    agent = release.run_agent(start_agent)
    node.resize(prod, 45)
    node.await_shown("batch", "Evicted")
    (hold,) = until(node.holds, "the hold")
    agent.kill()

    release.install(*values, "--set=image.tag=next")
    (owner,) = hold["metadata"]["ownerReferences"]
    assert cluster.api.get(path("v1", "configmaps", restricted, owner["name"]))["metadata"]["uid"] == owner["uid"]
    assert node.is_untouched(hold)

    if ending == "uninstall":
        release.uninstall()
    else:
        release.install()
    until(lambda: not node.holds(), "the hold to go")


def test_a_version_with_build_metadata_installs(release, tmp_path):
    version = "0.1.0+abc123." + "0123456789abcdef" * 2 + ".b"  # the label would be cut at the last dot
    helm("package", CHART, f"--version={version}", "--app-version=0.1.0+abc123", f"--destination={tmp_path}")
    release.install(EVICTION_ON, chart=next(tmp_path.glob("*.tgz")))
    pod = release.agent_pod()
    assert pod["metadata"]["labels"]["helm.sh/chart"].startswith("llmkube-watchdog-0.1.0_abc123.")
    assert pod["spec"]["containers"][0]["image"] == "llmkube-watchdog:0.1.0_abc123"
