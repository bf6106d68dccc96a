import json

import pytest

from agent.common.quantity import GIB
from agent.kube.api import SERVICES_VERSION, path
from tests.capacity.builders import (
    MANAGED,
    PROTECTED,
    SAMPLES,
    answer,
    burstable,
    by_name,
    container,
    guaranteed,
    pod,
    stream,
)
from tests.rig.command import command, refusal

SAMPLE = SAMPLES / "workloads.yaml"


def judged(*documents, flags=(), status=0):
    return by_name(answer("qos", "-f", "-", *flags, stdin=stream(*documents), status=status))


def order(items, killer):
    ranked = [item for item in items.values() if item[f"{killer}_rank"]]
    return [item["name"] for item in sorted(ranked, key=lambda item: item[f"{killer}_rank"])]


def findings(items):
    return {name: [finding["code"] for finding in item["findings"]] for name, item in items.items() if item["findings"]}


def served_by(name):
    return {"inference.llmkube.dev/service": name}


def service(name, **spec):
    spec = {"modelRef": "model", **spec}
    return {"apiVersion": SERVICES_VERSION, "kind": "InferenceService", "metadata": {"name": name}, "spec": spec}


def test_a_batch_vllm_is_in_line_unless_a_list_of_runtimes_leaves_it_out():
    documents = [service("vllm", runtime="vllm", priority="batch"), service("llama")]
    documents += [pod(name, guaranteed("1Gi"), labels=served_by(name)) for name in ("vllm", "llama")]
    assert order(judged(*documents), "watchdog") == ["vllm", "llama"]
    assert order(judged(*documents, flags=("--evictable-runtimes", "llamacpp")), "watchdog") == ["llama"]


def test_every_kind_with_a_pod_template_is_read():
    template = {"spec": {"containers": [guaranteed("1Gi")]}}
    kinds = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Job", "Rollout")
    bodies = {kind: {"spec": {"template": template}} for kind in kinds} | {
        "CronJob": {"spec": {"jobTemplate": {"spec": {"template": template}}}},
        "PodTemplate": {"template": template},
    }
    documents = [{"kind": kind, "metadata": {"name": kind.lower()}, **body} for kind, body in bodies.items()]
    nested = {"kind": "List", "items": [{"kind": "PodList", "items": [{"metadata": {"name": "pod"}, **template}]}]}
    finished = pod("finished") | {"status": {"phase": "Succeeded"}}
    namesake = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "spec": {"tasks": []}}
    items = judged(*documents, nested, finished, namesake, {"kind": "ConfigMap", "spec": {"template": "text"}})
    assert {item["kind"]: item["qos_class"] for item in items.values()} == dict.fromkeys([*bodies, "Pod"], "Guaranteed")
    assert "finished" not in items


def test_one_bare_container_makes_the_pod_burstable_and_is_named():
    item = judged(pod("a", guaranteed("8Gi"), container("proxy", {"cpu": "50m"})))["a"]
    assert item["qos_class"] == "Burstable"
    assert item["reason"] == "container proxy has no cpu limit and no memory request or limit"
    assert item["fix"] == "in proxy, set limits.cpu to 50m, limits.memory and an equal request"


def test_the_kubelet_goes_by_request_then_priority_then_excess():
    items = judged(
        pod("within", guaranteed("30Gi"), priority=-5),
        pod("over-high", burstable("1Gi", "20Gi"), priorityClassName="gold"),
        pod("over-little", burstable("8Gi", "9Gi")),
        pod("over-much", burstable("1Gi", "4Gi")),
        pod("dns", priorityClassName="system-cluster-critical"),
        pod("static", annotations={"kubernetes.io/config.mirror": "x"}),
        {"kind": "PriorityClass", "metadata": {"name": "gold"}, "value": 7},
    )
    assert order(items, "kubelet") == ["over-much", "over-little", "over-high", "within"]
    assert all(item["usage_assumed"] for item in items.values())


def test_the_kernel_goes_by_the_size_and_adjustment_of_each_container():
    sidecar = burstable("1Mi", "1Gi", "proxy", restartPolicy="Always")
    items = judged(
        pod("guaranteed", guaranteed("9Gi")),
        pod("node-critical", burstable("1Gi", "2Gi"), priorityClassName="system-node-critical"),
        pod("whole-node", burstable("10Gi", "10Gi")),
        pod("quarter", burstable("2560Mi", "4Gi")),
        pod("bare-neighbour", burstable("8Gi", "8Gi"), container("bare")),
        pod("sidecar", burstable("5Gi", "5500Mi"), initContainers=[sidecar]),
        pod(
            "pod-level",
            burstable("1Gi"),
            container("b"),
            resources={"requests": {"memory": "3Gi"}, "limits": {"memory": "3Gi"}},
        ),
        pod("best-effort"),
        flags=("--node-memory", "10Gi"),
    )
    assert [(name, items[name]["oom_score_adj"]) for name in order(items, "kernel")] == [
        *[("best-effort", 1000), ("bare-neighbour", 999), ("pod-level", 900), ("quarter", 750), ("sidecar", 500)],
        *[("whole-node", 3), ("guaranteed", -997), ("node-critical", -997)],
    ]


def test_the_watchdog_goes_by_policy_and_says_whom_it_spares():
    documents = [
        *(pod(name, guaranteed("1Gi"), labels=served_by(name)) for name in ("batch", "kept", "vllm", "orphan")),
        *(
            service("batch", priority="Batch"),
            service("kept", evictionProtection="True"),
            service("vllm", runtime="vllm"),
        ),
        pod("small", guaranteed("2Gi"), labels=MANAGED),
        pod("large", guaranteed("4Gi"), labels=MANAGED),
        pod("other"),
    ]
    items = judged(*documents)
    assert order(items, "watchdog") == ["batch", "large", "small"]
    assert {name: item["watchdog_spares"] for name, item in items.items() if not item["watchdog_rank"]} == {
        "kept": "protected",
        "vllm": "runtime_ineligible",
        "orphan": "policy_unknown",
        "other": "unmanaged",
    }
    assert order(judged(*documents, flags=("--evictable-runtimes", "vllm")), "watchdog") == ["large", "small", "vllm"]


def protected(*containers, **spec):
    return pod("chat", *containers, labels=MANAGED, annotations=PROTECTED, **spec)


@pytest.mark.parametrize(
    ("documents", "expected"),
    [
        ([protected()], ["kubelet_first", "kernel_first"]),
        ([protected(burstable("1Gi", "2Gi")), pod("other")], []),
        (
            [protected(burstable("1Gi", "2Gi")), pod("other"), pod("safe", guaranteed("1Gi"))],
            ["kubelet_first", "kernel_first"],
        ),
        ([protected(burstable("2Gi", "2Gi")), pod("safe", guaranteed("1Gi"))], ["kernel_first"]),
        ([protected(guaranteed("32Gi")), pod("safe", guaranteed("1Gi"))], []),
        ([protected(guaranteed("1Gi")), pod("safe", guaranteed("1Gi"), priority=1)], ["kubelet_first"]),
        ([pod("chat", labels=served_by("a")), service("a", priority="critical")], ["kubelet_first", "kernel_first"]),
        ([pod("chat", guaranteed("1Gi"), annotations={"watchdog.llmkube.dev/priority": "top"})], ["bad_policy"]),
    ],
)
def test_a_finding_is_something_that_a_change_would_mend(documents, expected):
    items = judged(*documents, flags=["--strict"], status=1 if expected else 0)
    assert findings(items) == ({"chat": expected} if expected else {})


def test_the_screen_has_the_three_orders_and_findings_fail_only_when_strict():
    odd = stream(pod("[bold]\x1b[2J" + "long-" * 20, guaranteed("1Gi")))
    done = command("qos", "-f", SAMPLE, "-f", "-", stdin=odd, env={"COLUMNS": "80"})
    words = " ".join(done.stdout.split())
    assert done.returncode == 0
    assert "2 2 protected Burstable 24.0 GiB* default/chat 3 3 1 Burstable 3.0 GiB* default/summarise" in words
    assert "Fix in server, set requests.memory to 24Gi" in words
    assert "* Assumed, not measured" in words
    assert "DaemonSet default/logs: runs from a DaemonSet, but is BestEffort" in words
    assert r"[bold]\x1b[2J" in words
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_a_file_as_people_write_it_gives_the_clean_result(tmp_path):
    written = SAMPLE.read_text()
    untidy = {
        "8Gi": "8 GiB",
        "24Gi": "24gi",
        '"true"': "True",
        "kind: DaemonSet": "Kind: daemonset",
        "batch\n": "Batch\n",
    }
    for clean, other in (untidy | {"limits": "Limits", "memory": "Memory", "---": "---\n\n---"}).items():
        assert clean in written
        written = written.replace(clean, other)
    file = tmp_path / "untidy.yaml"
    file.write_text(written, encoding="utf-8-sig", newline="\r\n")
    assert answer("qos", "-f", file) == answer("qos", "-f", SAMPLE)


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("requests:", "request:", "document 3: spec.template.spec.containers[0].resources: unknown key 'request'"),
        ("resources:", "resouces:", "did you mean resources?"),
        ("memory: 4Gi", "mem: 4Gi", "document 4: spec.template.spec.containers[0].resources.limits: unknown key 'mem'"),
        ("memory: 4Gi", "memory: 512m", "document 4: container server: limits.memory: '512m' counts thousandths"),
        ("memory: 4Gi", "memory: lots", "limits.memory: 'lots' is not a quantity"),
        ("memory: 8Gi", "memory: 80Gi", "the memory request of 80Gi is above its limit of 24Gi"),
        ("- name: shipper", "name: shipper", "document 6: spec.template.spec.containers: expected a list"),
        ("kind: CronJob", "kind: CronJobs", "document 5: unknown kind 'CronJobs'; did you mean CronJob?"),
        ("kind: Service", "", "document 1: kind is missing"),
        ("name: embed", "name: {{ .Values.name }}", "standard input, line 34, column 10: a key must be one value"),
    ],
)
def test_a_slip_is_refused_with_its_place(right, wrong, cause):
    assert cause in refusal("qos", "-f", "-", stdin=SAMPLE.read_text().replace(right, wrong))


def test_empty_input_does_not_pass_a_strict_check():
    assert "standard input is empty" in refusal("qos", "--strict", "-f", "-", stdin="---\n")


def test_a_cluster_is_ranked_node_by_node(cluster, namespace, add_node, create, serve):
    serve(SERVICES_VERSION, "InferenceService", "inferenceservices", "Namespaced")
    cluster.api.request(
        "POST", path(SERVICES_VERSION, "inferenceservices", namespace), service("chat", evictionProtection=True)
    )
    shared, other = add_node("shared"), add_node("other")
    create(pod("chat", burstable("4Gi", "12Gi"), labels=served_by("chat"), nodeName=shared))
    create(pod("batch", burstable("1Gi", "2Gi"), labels=MANAGED, nodeName=shared))
    create(pod("slip", burstable("512m"), labels=MANAGED, nodeName=other))
    here = ("qos", "--kubeconfig", cluster.kubeconfig, "-n", namespace)

    items = by_name(answer(*here))
    assert findings(items) == {"chat": ["kubelet_first", "kernel_first"], "slip": ["bad_amount"]}
    assert [items[name]["kubelet_rank"] for name in ("chat", "batch", "slip")] == [1, 2, 1]
    assert (items["batch"]["watchdog_rank"], items["slip"]["watchdog_spares"]) == (1, "floor")
    assert (items["chat"]["oom_score_adj"], items["chat"]["usage_assumed"]) == (750, True)
    assert list(by_name(answer("qos", "--kubeconfig", cluster.kubeconfig, "--node", other))) == ["slip"]

    dump = cluster.kubectl("get", "pods,inferenceservices", "-n", namespace, "-o", "yaml")
    assert findings(by_name(answer("qos", "-f", "-", stdin=dump))) == findings(items)

    # A CRD stands in for metrics-server: the same path and the same objects.
    serve("metrics.k8s.io/v1beta1", "PodMetrics", "pods", "Namespaced")
    for name, usage in (("chat", "3145728Ki"), ("batch", "1536Mi")):
        metrics = {"apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetrics", "metadata": {"name": name}}
        metrics["containers"] = [{"name": "main", "usage": {"memory": usage}}]
        cluster.api.request("POST", path("metrics.k8s.io/v1beta1", "pods", namespace), metrics)
    items = by_name(answer(*here))
    assert (items["chat"]["memory_usage_bytes"], items["chat"]["usage_assumed"]) == (3 * GIB, False)
    assert findings(items) == {"slip": ["bad_amount"]}


def test_a_user_who_may_list_only_pods_gets_an_answer_and_is_told_what_is_assumed(cluster, namespace, add_node, create):
    create(pod("a", nodeName=add_node("a")))
    cluster.kubectl("create", "role", "pods", "-n", namespace, "--verb=list", "--resource=pods")
    cluster.kubectl(
        "create", "rolebinding", "pods", "-n", namespace, "--role=pods", f"--serviceaccount={namespace}:default"
    )
    token = cluster.kubectl("create", "token", "default", "-n", namespace).strip()
    kubeconfig = cluster.write_kubeconfig(namespace, {"token": token})
    done = command("qos", "--kubeconfig", kubeconfig, "-n", namespace, "-o", "json")
    assert "Assuming node sizes" in done.stderr
    assert json.loads(done.stdout)[0]["node_memory_assumed"]
