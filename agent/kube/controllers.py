"""The controllers above a pod: what the workload is called, and which pods would replace it."""

import json
from dataclasses import dataclass

from agent.common.text import digest
from agent.common.types import Json
from agent.declared.pods import SERVICE_LABEL, controller_reference
from agent.kube.api import Api, path
from agent.kube.objects import ServiceKey, is_terminating, uid

# Those that have a selector and a pod template. Any other kind gives the workload its name, and no more.
_READABLE = {
    ("apps/v1", "ReplicaSet"): "replicasets",
    ("apps/v1", "Deployment"): "deployments",
    ("apps/v1", "StatefulSet"): "statefulsets",
    ("batch/v1", "Job"): "jobs",
    ("v1", "ReplicationController"): "replicationcontrollers",
}
MAX_DEPTH = 5


@dataclass(frozen=True, slots=True)
class Lineage:
    kind: str = ""  # of the top-level controller
    name: str = ""
    path: str = ""  # of the highest controller that could be read
    controller: Json | None = None


def lineage(api: Api, pod: Json) -> Lineage:
    found, below = Lineage(), pod
    for _ in range(MAX_DEPTH):
        if not (owner := controller_reference(below)):
            break
        plural = _READABLE.get((owner["apiVersion"], owner["kind"]))
        where = plural and path(owner["apiVersion"], plural, pod["metadata"]["namespace"], owner["name"])
        if not where or not (above := api.find(where)):
            return Lineage(owner["kind"], owner["name"], found.path, found.controller)
        found, below = Lineage(owner["kind"], owner["name"], where, above), above
    return found


def selector(service: ServiceKey | None, controller: Json | None) -> Json | None:
    """Selects the workload's pods. None if nothing would replace one."""
    if service:
        return {"matchLabels": {SERVICE_LABEL: service.name}}
    found: Json | None = controller and controller["spec"].get("selector")
    if controller and found and controller.get("kind") == "ReplicationController":
        return {"matchLabels": found}
    return found or None


def revision(service: Json | None, controller: Json | None) -> str:
    """Changes with the pod template, and when the workload is deleted. The number of replicas is not part of it."""
    alive = [uid(owner) for owner in (service, controller) if owner and not is_terminating(owner)]
    return digest(*alive, json.dumps(controller["spec"].get("template") if controller else None, sort_keys=True))
