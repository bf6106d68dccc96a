"""Manifests for the tests, and the command's JSON answer."""

import json
from pathlib import Path

import yaml

from tests.rig.command import command

SAMPLES = Path(__file__).with_name("samples")
MANAGED = {"watchdog.llmkube.dev/managed": "true"}
PROTECTED = {"watchdog.llmkube.dev/eviction-protection": "true"}


def answer(*args, status=0, **options):
    done = command(*args, "-o", "json", **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def stream(*documents):
    return yaml.safe_dump_all(documents)


def by_name(items):
    return {item["name"]: item for item in items}


def container(name="main", requests=None, limits=None, **fields):
    resources = {key: value for key, value in (("requests", requests), ("limits", limits)) if value}
    return {"name": name, "image": "example.invalid/none", "resources": resources, **fields}


def guaranteed(memory):
    return container(limits={"cpu": "100m", "memory": memory})


def burstable(request, limit=None, name="main", **fields):
    return container(name, {"memory": request}, limit and {"memory": limit}, **fields)


def pod(name, *containers, labels=None, annotations=None, **spec):
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    spec = {"containers": list(containers or [container()]), **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def requirement(key, operator, *values):
    key = key if "/" in key else f"karpenter.k8s.aws/instance-{key}"
    return {"key": key, "operator": operator, "values": list(values)}


def types(*names):
    return requirement("node.kubernetes.io/instance-type", "In", *names)


def node_pool(*requirements, name="pool", version="v1", **spec):
    template = {"spec": {"requirements": list(requirements), "nodeClassRef": {"name": "class"}, **spec}}
    metadata = {"name": name}
    return {
        "apiVersion": f"karpenter.sh/{version}",
        "kind": "NodePool",
        "metadata": metadata,
        "spec": {"template": template},
    }


def node_class(version="v1", **spec):
    return {
        "apiVersion": f"karpenter.k8s.aws/{version}",
        "kind": "EC2NodeClass",
        "metadata": {"name": "class"},
        "spec": spec,
    }
