import pytest

from agent.kube.api import MERGE_PATCH, path
from tests.rig.waiting import until


@pytest.fixture
def add_node(cluster, namespace):
    """Nodes labelled and tainted with the test's namespace, so that no other test's pod lands on them."""
    names = []

    def add(name, capacity="16Gi", allocatable="14Gi", labels=None, pods=110, ready="True", **spec):
        name = f"{namespace}-{name}"
        node = {
            "metadata": {"name": name, "labels": {"test": namespace, **(labels or {})}},
            "spec": spec,
            "status": {
                "capacity": {"memory": capacity, "cpu": "4", "pods": pods},
                "allocatable": {"memory": allocatable, "cpu": "3920m", "pods": pods},
                "conditions": [{"type": "Ready", "status": ready}],
            },
        }
        cluster.api.request("POST", path("v1", "nodes"), node)
        names.append(name)
        taints = {"spec": {"taints": [{"key": namespace, "effect": "NoSchedule"}]}}
        cluster.api.request("PATCH", path("v1", "nodes", name=name), taints, content_type=MERGE_PATCH)
        return name

    yield add
    for name in names:
        cluster.api.request("DELETE", path("v1", "nodes", name=name))


@pytest.fixture
def create(cluster, namespace):
    return lambda pod, **query: cluster.api.request("POST", path("v1", "pods", namespace), pod, query=query)


@pytest.fixture
def serve(cluster):
    """Serves a kind that takes any fields, unless the cluster has it already."""
    added = []

    def add(version, kind, plural, scope="Cluster"):
        if cluster.api.find(path(version, plural)):
            return
        group, _, name = version.partition("/")
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        crd = {
            "metadata": {"name": f"{plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
            "spec": {
                "group": group,
                "scope": scope,
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": name, "served": True, "storage": True, "schema": schema}],
            },
        }
        cluster.api.request("POST", path("apiextensions.k8s.io/v1", "customresourcedefinitions"), crd)
        added.append(crd["metadata"]["name"])
        until(lambda: cluster.api.find(path(version, plural)), "the CRD to be served")

    yield add
    for name in added:
        cluster.remove_crd(name)
