"""What a pod's labels and annotations, and its InferenceService, say about it. Both are plain JSON."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from agent.policy.errors import UserError, did_you_mean
from agent.policy.quantity import parse_bytes
from agent.policy.workload import SHARED_DAEMONS, Priority, Workload, parse_flag, parse_priority, parse_runtime

Json = dict[str, Any]
T = TypeVar("T")

PREFIX = "watchdog.llmkube.dev/"
SERVICE_LABEL = "inference.llmkube.dev/service"
MANAGED_LABEL = PREFIX + "managed"
HOLD_LABEL = PREFIX + "hold"
AGENT_LABEL = ("app.kubernetes.io/name", "llmkube-watchdog")
ANNOTATIONS = ("priority", "eviction-protection", "runtime", "device-memory")

_SHARED_DAEMON = re.compile(rf"(?:^|[/\s])({'|'.join(SHARED_DAEMONS)})(?=$|[/:@\s])")


def labels(resource: Json) -> dict[str, str]:
    return resource["metadata"].get("labels") or {}


def service_name(pod: Json) -> str:
    return labels(pod).get(SERVICE_LABEL, "")


def controller_reference(resource: Json) -> Json | None:
    return next((owner for owner in resource["metadata"].get("ownerReferences") or () if owner.get("controller")), None)


def is_managed(pod: Json) -> bool:
    marks = labels(pod)
    opted_in = str(marks.get(MANAGED_LABEL, "")).strip().lower() in ("true", "yes", "on", "1")
    return (opted_in or bool(service_name(pod))) and HOLD_LABEL not in marks


def is_never_a_victim(pod: Json) -> bool:
    """Static pods, DaemonSet pods and the agent would be back at once, whatever the scheduler is told."""
    return (
        (controller_reference(pod) or {}).get("kind") in ("DaemonSet", "Node")
        or "kubernetes.io/config.mirror" in (pod["metadata"].get("annotations") or {})
        or AGENT_LABEL in labels(pod).items()
    )


def with_policy(workload: Workload, pod: Json, service: Json | None) -> tuple[Workload, list[str]]:
    """The workload with its declared policy, and what could not be understood. Doubt protects."""
    notes: list[str] = []
    declared = {
        key.lower().removeprefix(PREFIX): value
        for key, value in (pod["metadata"].get("annotations") or {}).items()
        if key.lower().startswith(PREFIX)
    }
    doubtful = False
    for key in sorted(declared.keys() - set(ANNOTATIONS)):
        hint = did_you_mean(key, ANNOTATIONS)
        notes.append(f"unknown annotation {PREFIX}{key}{hint}")
        doubtful |= bool(hint)
    if service_name(pod):
        spec = (service or {}).get("spec") or {}
        declared |= {
            "priority": spec.get("priority"),
            "eviction-protection": spec.get("evictionProtection"),
            "runtime": spec.get("runtime") or "llamacpp",
        }

    def read(key: str, parse: Callable[[object], T], absent: T, protects: bool = True) -> T:
        nonlocal doubtful
        try:
            return absent if declared.get(key) is None else parse(declared[key])
        except UserError as error:
            notes.append(f"{key}: {error}")
            doubtful |= protects
            return absent

    workload = replace(
        workload,
        priority=read("priority", lambda value: parse_priority(value or "normal"), Priority.NORMAL),
        priority_declared=bool(declared.get("priority")),
        pod_priority=pod["spec"].get("priority") or 0,
        protected=read("eviction-protection", parse_flag, False) or is_never_a_victim(pod),
        runtime=read("runtime", parse_runtime, "") or _shared_daemon(pod),
        device_bytes=read("device-memory", parse_bytes, 0, protects=False),
        policy_known=service is not None or not service_name(pod),
        grace_seconds=math.ceil(pod["spec"].get("terminationGracePeriodSeconds", 30)),
    )
    if doubtful:
        return replace(workload, protected=True), [f"{note} (treated as protected)" for note in notes]
    return workload, notes


def _shared_daemon(pod: Json) -> str:
    for container in pod["spec"].get("containers") or ():
        words = (container.get("image"), *(container.get("command") or ()), *(container.get("args") or ()))
        if found := _SHARED_DAEMON.search(" ".join(map(str, words)).lower()):
            return found[1]
    return ""
