import json
import re

from agent.cli.main import main
from agent.common.quantity import GIB, MIB, parse_bytes
from agent.kube import api
from agent.kube.api import MERGE_PATCH, path
from tests.capacity.builders import answer, burstable, by_name, pod
from tests.rig.command import command
from tests.rig.waiting import until

GPU_POOL = {"karpenter.sh/nodepool": "gpu"}


def nodes_command(cluster, namespace):
    return "capacity", "nodes", "--kubeconfig", str(cluster.kubeconfig), "-l", f"test={namespace}"


def test_sums_agree_with_kubectl_and_the_largest_pod_with_the_scheduler(cluster, namespace, add_node, create):
    node = add_node("a", labels=GPU_POOL)
    proxy = burstable("256Mi", "1Gi", "proxy", restartPolicy="Always")
    create(pod("sidecar", burstable("2Gi", "16Gi"), initContainers=[proxy], nodeName=node))
    create(pod("init", burstable("1Gi"), initContainers=[proxy, burstable("3Gi", name="fetch")], nodeName=node))
    create(pod("finished", burstable("4Gi"), nodeName=node))
    done = {"status": {"phase": "Succeeded"}}
    cluster.api.request("PATCH", path("v1", "pods", namespace, "finished", "status"), done, content_type=MERGE_PATCH)

    [pool] = answer(*nodes_command(cluster, namespace))
    described = re.search(r"\n  memory +(\S+) \(\d+%\) +(\S+) ", cluster.kubectl("describe", "node", node))
    assert pool["requests_memory_bytes"] == parse_bytes(described[1]) == 5632 * MIB
    assert pool["limits_memory_bytes"] == parse_bytes(described[2]) == 18 * GIB

    # The scheduler counts a pod's own resources, though kubectl 1.34 does not.
    create(pod("pod-level", resources={"limits": {"memory": "1Gi"}}, nodeName=node))
    [pool] = answer(*nodes_command(cluster, namespace))
    assert (pool["name"], pool["pods"], pool["pods_without_memory_limit"]) == ("gpu", 3, 1)
    assert pool["memory_overcommit"] == round(19 / 14, 3)

    def is_scheduled(name, size):
        create(
            pod(
                name,
                burstable(size),
                nodeSelector={"test": namespace},
                tolerations=[{"key": namespace, "operator": "Exists"}],
            )
        )
        where = path("v1", "pods", namespace, name)
        [condition] = until(lambda: cluster.api.get(where)["status"].get("conditions"), "the scheduler")
        return condition["status"] == "True"

    assert not is_scheduled("one-byte-more", pool["largest_pod_memory_bytes"] + 1)
    assert is_scheduled("largest", pool["largest_pod_memory_bytes"])


def test_only_an_open_node_counts_towards_the_largest_pod(cluster, namespace, add_node, create):
    add_node("cordoned", labels=GPU_POOL, unschedulable=True)
    add_node("not-ready", labels=GPU_POOL, ready="Unknown")
    create(pod("last", nodeName=add_node("full", labels=GPU_POOL, pods=1)))
    add_node("open.eu-central-1.compute.internal", allocatable="2047Mi", labels=GPU_POOL)
    add_node("small", allocatable="1Gi", labels=GPU_POOL)
    add_node("stray")

    pools = by_name(answer(*nodes_command(cluster, namespace)))
    assert [node["closed"] for node in pools["gpu"]["nodes"]] == ["cordoned", "pod_limit", "not_ready", None, None]
    assert pools["gpu"]["largest_pod_memory_bytes"] == 2047 * MIB
    assert pools[None]["capacity_memory_bytes"] == 16 * GIB
    assert list(by_name(answer(*nodes_command(cluster, namespace), "--pool-label", "test"))) == [namespace]

    lines = command(*nodes_command(cluster, namespace), env={"COLUMNS": "80"}).stdout.splitlines()
    assert "gpu 80.0 45.0 0.0 0.0+ 0% 1.9" in [" ".join(line.split()) for line in lines]
    assert max(map(len, lines)) <= 80


def test_every_page_of_nodes_and_pods_is_counted(cluster, namespace, add_node, create, monkeypatch, capsys):
    for index in range(5):
        create(pod(f"p{index}", burstable("1Gi"), nodeName=add_node(index)))
    monkeypatch.setattr(api, "PAGE_SIZE", 2)
    assert main([*nodes_command(cluster, namespace), "-o", "json"]) == 0
    [pool] = json.loads(capsys.readouterr().out)
    assert (len(pool["nodes"]), pool["requests_memory_bytes"]) == (5, 5 * GIB)
