"""Pods that nobody has edited: `--manage`, `--priority-classes`, and what is said of those left out."""

import json

import pytest

from tests.rig.command import command, refusal
from tests.rig.stand_ins import agent_pod, own_address
from tests.rig.waiting import until

MANAGED = "watchdog.llmkube.dev/managed"


def test_selected_pods_go_by_their_class_unless_they_opt_out_or_the_cluster_needs_them(node, start_agent):
    low, high = node.priority_class(100), node.priority_class(1000)
    model = {"tier": "model"}
    node.pod("mapped", 10, labels=model, priorityClassName=high)
    node.pod("unmapped", 11, labels={"team": "ml"}, priorityClassName=low)
    node.pod("declared", 12, labels=model, annotations={"priority": "high"}, priorityClassName=high)
    node.pod("system", 13, labels=model, priorityClassName="system-cluster-critical")
    node.pod("garbled", 1, labels=model | {MANAGED: "flase"})
    node.pod("annotated", 1, labels=model, annotations={"managed": "false"})
    node.pod("out", 1, labels=model | {MANAGED: "False"})
    node.pod("service-out", 1, labels={"inference.llmkube.dev/service": "chat", MANAGED: "no"})
    flags = ("--manage", " tier = model ", "--manage=team IN (ml, data)", f"--priority-classes= {high} = Batch,")
    agent = start_agent(*node.flags, "--eviction-enabled", *flags)
    assert {name: (workload["priority"], workload["spared"]) for name, workload in agent.workloads().items()} == {
        "mapped": ("batch", None),
        "unmapped": ("normal", None),
        "declared": ("high", None),
        "system": ("normal", "protected"),
        "garbled": ("normal", "protected"),
        "annotated": ("normal", "protected"),
    }
    qos = command("qos", "--kubeconfig", node.cluster.kubeconfig, "-n", node.namespace, "-o", "json", *flags)
    ranks = {item["name"]: item["watchdog_rank"] or item["watchdog_spares"] for item in json.loads(qos.stdout)}
    assert [ranks[name] for name in ("mapped", "unmapped", "declared", "system")] == [1, 2, 3, "exempt"]
    assert ranks["out"] == "unmanaged"
    node.squeeze(3)
    assert until(lambda: agent.logs("evicted"))[0]["name"] == "mapped"


def test_llmkubes_classes_are_the_default_and_a_file_takes_a_list_and_a_map(tmp_path):
    pod = {"metadata": {"name": "a", "labels": {"app": "a"}}, "kind": "Pod", "apiVersion": "v1"}
    pod["spec"] = {"priorityClassName": "llmkube-low", "containers": [{"name": "a", "image": "a"}]}

    def priority(**env):
        done = command("qos", "-f", "-", "-o", "json", stdin=json.dumps(pod), env=env)
        return json.loads(done.stdout)[0]["watchdog_priority"]

    assert priority() is None
    assert priority(WATCHDOG_MANAGE="app in (a,b)") == "low"
    (tmp_path / "config").write_text("manage: [app=b, app=a]\npriorityClasses: {llmkube-low: high}\n")
    assert priority(WATCHDOG_CONFIG=str(tmp_path / "config")) == "high"


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--manage=", "every pod"),
        ("--manage=app: chat", "'app: chat' is not a label selector"),
        ("--manage=app in (a,b", "not a label selector"),
        ("--manage=app=chat,", "not a label selector"),
        ("--priority-classes=nightly", "NAME=PRIORITY"),
        ("--priority-classes=nightly=urgent", "'urgent' is not one of"),
        ("--priority-classes=a=low,a=high", "two priorities"),
    ],
)
def test_a_mistake_is_refused_by_name(flag, cause):
    message = refusal("run", flag)
    assert flag.partition("=")[0] in message
    assert cause in message


@pytest.mark.skipif(not own_address(), reason="the pod proxy needs an address that is not loopback")
def test_status_and_doctor_list_the_largest_unmanaged_pods_with_a_selector_that_works(node, start_agent):
    node.pod("managed", 20)
    node.pod("ray", 9, labels={"ray.io/cluster": "big"})
    node.pod("out", 8, labels={MANAGED: "false"})
    node.deployment("plain", 7, labels={})
    for index in range(3):
        node.pod(f"small-{index}", 0.25 + index / 8, labels={})
    agent = start_agent(*node.flags, f"--bind-address={own_address()}")
    agent.url = f"http://{own_address()}:{agent.port}"
    listed = agent.status()["unmanaged"]
    assert [pod["selector"] for pod in listed] == ["ray.io/cluster", None, "app=plain", "app=small-2", "app=small-1"]
    assert listed[0] == {
        "namespace": node.namespace,
        "name": "ray",
        "resident_bytes": 9 << 30,
        "selector": "ray.io/cluster",
    }

    agent_pod(node.api, node.namespace, node.name, agent.port)
    cluster = ("--cluster", "-n", node.namespace, f"--kubeconfig={node.cluster.kubeconfig}")
    for where in (("--url", agent.url), cluster):
        assert f"{node.namespace}/ray 9.0 GiB ray.io/cluster" in " ".join(command("status", *where).stdout.split())
    for where in ((*node.flags, "--port=0"), cluster):
        findings = json.loads(command("doctor", *where, "-o", "json").stdout)["findings"]
        found = [finding for finding in findings if finding["check"] == "unmanaged"]
        assert [finding["verdict"] for finding in found] == ["warn", "ok", "warn", "ok", "ok"]
        assert "--manage app=plain would take it in" in found[2]["message"]

    flags = [f"--manage={pod['selector']}" for pod in listed if pod["selector"]]
    assert set(start_agent(*node.flags, *flags).workloads()) == {"managed", "ray", "plain", "small-1", "small-2"}
