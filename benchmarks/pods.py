"""Pods as bulky as those of a real cluster: about 16 kB each as the API server sends them."""

import json
import secrets
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

from agent.common.types import Json
from agent.declared.pods import SERVICE_LABEL
from agent.kube.api import path
from agent.kube.objects import pod_path
from tests.rig.node import Node

FULL_NODE = 110  # the kubelet's default limit
_SINCE = "2025-01-01T00:00:00Z"
_CONTAINERS = ("server", "proxy")
_VOLUMES = ("models", "cache", "config", "tmp")


def deploy(node: Node, name: str, gib: float, *, service: bool) -> None:
    """A Deployment of one pod: opted in, or with an InferenceService. It runs at the node's next `squeeze`."""
    if service:
        node.declare_service(name)
    template = _template(node, name, gib, {SERVICE_LABEL: name} if service else None)
    body = {"metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"app": name}}, "template": template}}
    node.api.request("POST", path("apps/v1", "deployments", node.namespace), body)


def fill(node: Node, count: int, gib: float, *, services: bool = False, managed: bool = True) -> list[Json]:
    """Running pods of `gib` each: with an InferenceService of their own, or else opted in, or not managed at all."""

    def add(index: int) -> Json:
        name = f"model-{index}"
        if services:
            node.declare_service(name)
        labels = {SERVICE_LABEL: name} if services else None if managed else {}
        return _run(node, _template(node, name, gib, labels), node.name)

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(add, range(count)))


def spread(node: Node, other_nodes: Sequence[str], services: Sequence[str]) -> list[Json]:
    """A running pod for each of these services, in this node's namespace but on the other nodes."""

    def add(service: str, node_name: str) -> Json:
        return _run(node, _template(node, "elsewhere", 1, {SERVICE_LABEL: service}), node_name)

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(add, services, cycle(other_nodes)))


def _run(node: Node, pod: Json, node_name: str) -> Json:
    pod["metadata"]["name"] = f"{pod['metadata']['labels']['app']}-{secrets.token_hex(5)}"
    pod["spec"]["nodeName"] = node_name
    made = node.api.request("POST", path("v1", "pods", node.namespace), pod)
    return node.patch(pod_path(made, "status"), {"status": _status()})


def _template(node: Node, name: str, gib: float, labels: dict[str, str] | None) -> Json:
    pod = node.template(name, gib, labels, **_spec())
    metadata = pod["metadata"]
    metadata["labels"] |= {f"app.kubernetes.io/{key}": name for key in ("name", "instance", "component", "part-of")}
    metadata["annotations"] |= {"checksum/config": secrets.token_hex(32), "sidecar": json.dumps(_serving(9000))}
    return pod


def _spec() -> Json:
    return {
        "initContainers": [_container("download", variables=4)],
        "containers": [_container(each, variables=12) | _serving(8080 + n) for n, each in enumerate(_CONTAINERS)],
        "volumes": [{"name": each, "emptyDir": {}} for each in _VOLUMES],
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
        "securityContext": {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
    }


def _container(name: str, variables: int) -> Json:
    return {
        "name": name,
        "image": f"registry.example.invalid/inference/{name}:b6000",
        "args": ["--model", "/models/model-q4_k_m.gguf", "--host", "0.0.0.0", "--ctx-size", "8192", "--metrics"],
        "env": [{"name": f"SETTING_NUMBER_{n}", "value": f"the value of setting {n}"} for n in range(variables)],
        "resources": {"requests": {"cpu": "10m", "memory": "128Mi"}, "limits": {"memory": "8Gi"}},
        "volumeMounts": [{"name": each, "mountPath": f"/{each}"} for each in _VOLUMES],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }


def _serving(port: int) -> Json:
    probes = {f"{kind}Probe": {"httpGet": {"path": "/health", "port": port}} for kind in ("liveness", "readiness")}
    return probes | {"ports": [{"name": f"http-{port}", "containerPort": port}]}


def _status() -> Json:
    def of(name: str) -> Json:
        return {
            "name": name,
            "ready": True,
            "started": True,
            "restartCount": 0,
            "state": {"running": {"startedAt": _SINCE}},
            "image": f"registry.example.invalid/inference/{name}:b6000",
            "imageID": f"registry.example.invalid/inference/{name}@sha256:{secrets.token_hex(32)}",
            "containerID": f"containerd://{secrets.token_hex(32)}",
            "volumeMounts": [{"name": each, "mountPath": f"/{each}"} for each in _VOLUMES],
        }

    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    return {
        "phase": "Running",
        "startTime": _SINCE,
        "hostIP": "192.0.2.10",
        "podIP": "10.244.0.10",
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": _SINCE} for kind in kinds],
        "initContainerStatuses": [of("download") | {"state": {"terminated": {"exitCode": 0}}, "started": False}],
        "containerStatuses": [of(name) for name in _CONTAINERS],
    }
