"""kubectl, the agent and the admission policy each read a selector, and must pick the same pods."""

import json

import pytest

from agent.kube.api import ApiError, path
from tests.chart.helm import EVICTION_ON, HelmError, render
from tests.rig.waiting import until

MANAGED, LLMKUBE = "watchdog.llmkube.dev/managed", "inference.llmkube.dev/"
SELECTORS = [
    "example.com/a==1, b != 2",
    "c in ( x, y ),!d",
    "e,f notin (x,y)",
    "g>5,g < 010",
    "h=",
]
SELECTABLE = [
    *({"example.com/a": "1"} | more for more in ({}, {"b": "2"}, {"b": "3"})),
    *({"c": "y"}, {"c": "Y"}, {"c": "x", "d": ""}, {"e": ""}, {"e": "1", "f": "y"}, {"f": "z"}),
    *({"g": value} for value in ("5", "6", "10", "six")),
    *({"h": value} for value in ("", "x")),
]
# Labels that say for themselves, and whether the pod is then managed.
MARKED = [
    *(({MANAGED: word}, True) for word in ("yes", "On", "1", "TRUE")),
    ({MANAGED: "maybe"}, False),
    ({MANAGED: "No", "c": "x"}, False),
    ({MANAGED: "false", LLMKUBE + "service": "a"}, False),
    ({LLMKUBE + "service": ""}, False),
    ({LLMKUBE + "service": "a", LLMKUBE + "metal-relay": "a"}, False),
    ({LLMKUBE + "multinode-group": "a"}, True),
]


def test_all_three_pick_the_same_pods(cluster, node, release, start_agent):
    release.install(EVICTION_ON, f"--set-json=metalAgent.manage={json.dumps(SELECTORS)}")
    labels = {f"s{index}": marks for index, marks in enumerate(SELECTABLE)}
    labels |= {f"m{index}": marks for index, (marks, _) in enumerate(MARKED)}
    for name, marks in labels.items():
        node.pod(name, 0.1, wait=False, labels=marks)
    node.pod("system", 0.1, priorityClassName="system-cluster-critical")

    expected = {f"m{index}" for index, (_, is_managed) in enumerate(MARKED) if is_managed}
    for selector in SELECTORS:
        names = cluster.kubectl("-n", node.namespace, "get", "pods", "-l", selector, "-o=jsonpath={..metadata.name}")
        selected = {name for name in names.split() if name.startswith("s")}
        assert selected
        expected |= selected

    agent = release.run_agent(start_agent)
    until(lambda: {workload["instance"] for workload in agent.status()["workloads"]} == expected | {"system"})
    api = release.agent_api()

    def may_evict(name):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        try:
            return api.request(
                "POST", path("v1", "pods", node.namespace, name, "eviction"), eviction, query={"dryRun": "All"}
            )
        except ApiError as error:
            assert "ValidatingAdmissionPolicy" in str(error)  # noqa: PT017
            return False

    until(lambda: not may_evict("system"), "the policy to take effect")
    assert set(filter(may_evict, labels)) == expected


@pytest.mark.parametrize("selector", ["", "app: chat", "app in (a,b", "app=chat,", ",app", "a='] || true || ['"])
def test_helm_refuses_what_the_agent_would(selector):
    with pytest.raises(HelmError, match=r"metalAgent\.manage: .* is not a label selector"):
        render(f"--set-json=metalAgent.manage={json.dumps([selector])}")
