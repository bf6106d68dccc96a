"""The controllers above a pod: what the workload is called, and which pods would replace it."""

import json
from dataclasses import dataclass

from agent.common.text import digest
from agent.common.types import Json
from agent.declared import stacks
from agent.declared.pods import SERVICE_LABEL, controller_reference
from agent.declared.resources import containers
from agent.kube.api import Api, path
from agent.kube.objects import condition, is_terminating, service_of_workload, uid
from agent.policy.workload import Workload

# Those that have a selector and a pod template. Any other kind gives the workload its name, and no more.
_READABLE = {
    ("apps/v1", "ReplicaSet"): "replicasets",
    ("apps/v1", "Deployment"): "deployments",
    ("apps/v1", "StatefulSet"): "statefulsets",
    ("batch/v1", "Job"): "jobs",
    ("v1", "ReplicationController"): "replicationcontrollers",
}
MAX_DEPTH = 5
# What decides which program runs, on which model, and with how much room.
_POD_MEMORY_KEYS = ("volumes", "resources", "resourceClaims", "runtimeClassName")
_CONTAINER_MEMORY_KEYS = ("image", "command", "args", "workingDir", "env", "envFrom", "resources", "volumeMounts")


@dataclass(frozen=True, slots=True)
class Lineage:
    top: Json | None = None  # a reference to the top-level controller
    path: str = ""  # of the highest controller that could be read
    controller: Json | None = None


def lineage(api: Api, pod: Json) -> Lineage:
    # A LeaderWorkerSet's workers descend from their leader's pod. Any other pod's children are not its replicas.
    readable = _READABLE | ({("v1", "Pod"): "pods"} if stacks.identity(pod) else {})
    found, below = Lineage(), pod
    for _ in range(MAX_DEPTH):
        if not (owner := controller_reference(below)):
            break
        plural = readable.get((owner["apiVersion"], owner["kind"]))
        where = plural and path(owner["apiVersion"], plural, pod["metadata"]["namespace"], owner["name"])
        if not where or not (above := api.find(where)):
            return Lineage(owner, found.path, found.controller)
        found, below = Lineage(owner, where, above), above
    return found


def selector(victim: Workload, controller: Json | None) -> Json | None:
    """Selects the workload's pods. None if nothing would replace one, or no hold could keep the replacement away."""
    if service := service_of_workload(victim):
        return None if victim.group == service.multi_node_group else {"matchLabels": {SERVICE_LABEL: service.name}}
    if is_pinned(controller):
        return None
    if labels := stacks.labels_of_group(victim.group):
        return {"matchLabels": labels}
    found: Json | None = controller and controller["spec"].get("selector")
    if controller and found and controller.get("kind") == "ReplicationController":
        return {"matchLabels": found}
    return found or None


def is_pinned(controller: Json | None) -> bool:
    """Its pods name their node, so they never meet the scheduler."""
    return bool(_pod_spec(controller).get("nodeName"))


def is_finished_job(controller: Json | None) -> bool:
    endings = ("Complete", "Failed", "FailureTarget")
    return any(condition(controller or {}, ending).get("status") == "True" for ending in endings)


def counts_evictions_as_failures(controller: Json | None) -> bool:
    if not controller or controller.get("kind") != "Job":
        return False
    for rule in (controller["spec"].get("podFailurePolicy") or {}).get("rules") or ():
        if any(pattern.get("type") == "DisruptionTarget" for pattern in rule.get("onPodConditions") or ()):
            return bool(rule.get("action") != "Ignore")
    return True


def memory_revision(service: Json | None, controller: Json | None) -> str:
    """Changes with what could alter a pod's memory, and when the workload is deleted."""
    spec = _pod_spec(controller)
    parts = [spec.get(key) for key in _POD_MEMORY_KEYS]
    parts += [container.get(key) for container in containers(spec) for key in _CONTAINER_MEMORY_KEYS]
    return _revision(service, controller, parts)


def template_revision(service: Json | None, controller: Json | None) -> str:
    """Changes with anything in the pod template. The first release knows only this, and its holds have no other."""
    return _revision(service, controller, controller["spec"].get("template") if controller else None)


def _revision(service: Json | None, controller: Json | None, content: object) -> str:
    alive = [uid(owner) for owner in (service, controller) if owner and not is_terminating(owner)]
    return digest(*alive, json.dumps(content, sort_keys=True))


def _pod_spec(controller: Json | None) -> Json:
    template = controller["spec"].get("template") if controller else None
    return (template or {}).get("spec") or {}
