"""Finds the pods and pod templates in manifests, with their InferenceServices and PriorityClasses."""

from collections.abc import Sequence
from datetime import UTC, datetime

from agent.capacity.manifests import Manifest
from agent.capacity.qos.guarantee import faults
from agent.capacity.qos.subjects import Scene, Subject, key_of
from agent.capacity.shape import Closed, Required, anything, conform, text, text_by_name, whole_number, word
from agent.common.errors import UserError
from agent.common.quantity import parse_quantity
from agent.common.types import Json
from agent.declared.resources import BEST_EFFORT, BURSTABLE, GUARANTEED
from agent.declared.words import parse_flag


def _spelt(*choices: str) -> object:
    """A shape for a value that Kubernetes spells in one way."""
    spellings = {choice.lower(): choice for choice in choices}
    return lambda value: spellings.get(word(value), text(value))


def _quantity(value: object) -> str:
    parse_quantity(value)
    return text(value)


def _time(value: object) -> str:
    try:
        time = datetime.fromisoformat(text(value).upper())
    except ValueError:
        raise UserError(f"{text(value)!r} is not a time such as 2026-01-31T12:00:00Z") from None
    return time.replace(tzinfo=time.tzinfo or UTC).isoformat()


def _amounts(value: object) -> Json:
    if isinstance(value, dict):  # devices and huge pages have no bearing on the class
        value = {key: each for key, each in value.items() if "/" not in str(key) and "hugepages-" not in word(key)}
    amounts: Json = conform(value, _NAMED_AMOUNTS)
    return amounts


_NAMED_AMOUNTS = Closed({"cpu": _quantity, "memory": _quantity, "ephemeral-storage": anything})
_RESOURCES = Closed(requests=_amounts, limits=_amounts, claims=anything)
_CONTAINER = {
    "name": text,
    "image": text,
    "command": [anything],
    "args": [anything],
    "resources": _RESOURCES,
    "restartPolicy": _spelt("Always"),
}
_OWNER = {"kind": _spelt("DaemonSet", "Node"), "name": text, "controller": parse_flag}
_NAMES = {"name": text, "generateName": text, "namespace": text}
_MARKED = _NAMES | {"labels": text_by_name, "annotations": text_by_name}
_METADATA = _MARKED | {"ownerReferences": [_OWNER]}
_POD_SPEC = {
    "containers": Required([_CONTAINER]),
    "initContainers": [_CONTAINER],
    "resources": _RESOURCES,
    "overhead": _amounts,
    "nodeName": text,
    "priority": whole_number,
    "priorityClassName": text,
}
_STATUS = {
    "phase": _spelt("Succeeded", "Failed"),
    "startTime": _time,
    "qosClass": _spelt(GUARANTEED, BURSTABLE, BEST_EFFORT),
    "containerStatuses": [{"name": text, "resources": _RESOURCES}],
    "initContainerStatuses": [{"name": text, "resources": _RESOURCES}],
}
POD = {"metadata": _METADATA, "spec": Required(_POD_SPEC), "status": _STATUS}
_SERVICE = {"metadata": Required(_MARKED), "spec": dict.fromkeys(("priority", "evictionProtection", "runtime"), text)}
_PRIORITY_CLASS = {"metadata": Required(_NAMES), "value": Required(whole_number), "globalDefault": parse_flag}
_USUAL_PLACE = ("spec", "template")
# Where the other kinds keep their pod.
_PLACES = {"Pod": (), "PodTemplate": ("template",), "CronJob": ("spec", "jobTemplate", *_USUAL_PLACE)}
_GROUPS = {
    **dict.fromkeys(("Pod", "PodTemplate", "ReplicationController"), ""),
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"), "apps"),
    **dict.fromkeys(("Job", "CronJob"), "batch"),
    "PriorityClass": "scheduling.k8s.io",
    "InferenceService": "inference.llmkube.dev",
}


def read_scene(manifests: Sequence[Manifest], namespace: str) -> Scene:
    """`namespace` is for the objects that name none."""
    scene = Scene()
    for manifest in manifests:
        kind = manifest.which(_GROUPS)
        if kind == "InferenceService":
            service = manifest.read(_SERVICE)
            scene.services[key_of(service, namespace)] = service
        elif kind == "PriorityClass":
            fields = manifest.read(_PRIORITY_CLASS)
            scene.priority_classes[key_of(fields)[1]] = fields["value"]
            if fields.get("globalDefault"):
                scene.priority_classes[""] = fields["value"]
        elif kind or _has_pod_template(manifest.body):
            subject = _subject(manifest, kind or manifest.kind, namespace)
            if subject.pod.get("status", {}).get("phase") not in ("Succeeded", "Failed"):
                scene.subjects.append(subject)
    return scene


def _subject(manifest: Manifest, kind: str, namespace: str) -> Subject:
    place = _PLACES.get(kind, _USUAL_PLACE)
    shape: Json = POD
    for key in reversed(place):
        shape = {key: Required(shape)}
    whole: Json = {"metadata": {}} | manifest.read({"metadata": _MARKED} | shape)
    pod = whole
    for key in place:
        pod = {"metadata": {}} | pod[key]
    controller = {"kind": kind, "metadata": whole["metadata"]} if place else None
    subject = Subject(kind, *key_of(whole, namespace), pod, controller)
    if place:
        pod["metadata"]["ownerReferences"] = [{"kind": kind, "name": subject.name, "controller": True}]
    # A pod that a cluster has accepted already gets a finding instead, so that it does not hide the rest of a dump.
    if "qosClass" not in pod.get("status", {}) and (found := faults(pod["spec"])):
        raise manifest.error(found[0])
    return subject


def _has_pod_template(body: object) -> bool:
    """Many custom kinds, such as Argo's Rollout, keep one where a Deployment does."""
    for key in (*_USUAL_PLACE, "spec", "containers"):
        body = body.get(key) if isinstance(body, dict) else None
    return bool(body)
