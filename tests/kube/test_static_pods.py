"""The kubelet names a static pod's cgroup after the hash of its config, not after the UID of its mirror."""

from agent.kube.api import path
from tests.rig.kernel import GIB


def static_pod(node, name, config_hash, gib, **template):
    mirror = node.template(name, 0, nodeName=node.name, **template)
    mirror["metadata"]["name"] = name
    mirror["metadata"]["annotations"] |= {f"kubernetes.io/config.{key}": config_hash for key in ("hash", "mirror")}
    node.api.request("POST", path("v1", "pods", node.namespace), mirror)
    [running] = node.await_running(name)
    node.kernel.remove_pod(running["metadata"]["uid"])
    node.kernel.pod(config_hash, gib)


def test_a_static_pod_has_its_size_whether_or_not_it_is_managed(node, start_agent):
    static_pod(node, "model", "0123456789abcdef" * 2, 9)
    static_pod(node, "etcd", "fedcba9876543210" * 2, 3, labels={})
    agent = start_agent(*node.flags)
    model = agent.workloads()["model"]
    assert (model["resident_bytes"], model["protected"]) == (9 * GIB, True)
    assert [(pod["name"], pod["resident_bytes"]) for pod in agent.status()["unmanaged"]] == [("etcd", 3 * GIB)]
