"""What a pod's labels and annotations, and its InferenceService, say about it. Both are plain JSON."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from agent.common.errors import UserError, did_you_mean
from agent.common.quantity import parse_bytes
from agent.common.types import Json
from agent.declared.words import parse_flag, parse_gpu_limit, parse_priority, parse_runtime
from agent.policy.workload import SHARED_DAEMONS, Priority, Workload

T = TypeVar("T")

PREFIX = "watchdog.llmkube.dev/"
SERVICE_LABEL = "inference.llmkube.dev/service"
MANAGED_LABEL = PREFIX + "managed"
HOLD_LABEL = PREFIX + "hold"
AGENT_LABEL = ("app.kubernetes.io/name", "llmkube-watchdog")
ANNOTATIONS = ("priority", "eviction-protection", "runtime", "device-memory", "gpu-memory-limit")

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
    annotated = _Declared(_annotations(pod))
    annotated.check_keys()
    priority = annotated.read("priority", _priority)
    protected = annotated.read("eviction-protection", parse_flag)
    runtime = annotated.read("runtime", parse_runtime)
    device_bytes = annotated.read("device-memory", parse_bytes, protects=False)
    gpu_limit = annotated.read("gpu-memory-limit", parse_gpu_limit, protects=False) or 0
    is_gpu_limit_binding = True
    sources = [annotated]
    if service_name(pod):
        # Whoever may edit the pod need not own the service, so its annotations can protect it and never expose it.
        spec = _Declared((service or {}).get("spec") or {})
        sources.append(spec)
        own_priority = spec.read("priority", _priority)
        is_raised = priority and priority.rank > (own_priority or Priority.NORMAL).rank
        priority = priority if is_raised else own_priority
        protected = spec.read("evictionProtection", parse_flag) or protected
        own_runtime = spec.read("runtime", parse_runtime) or "llamacpp"
        if service and runtime and runtime != own_runtime:
            annotated.doubt(f"its annotation says that it runs {runtime}, and its InferenceService {own_runtime}")
        runtime = own_runtime
        own_gpu_limit = spec.read("gpuSharing", _gpu_sharing_limit, protects=False) or 0
        gpu_limit = max(gpu_limit, own_gpu_limit)
        is_gpu_limit_binding = bool(own_gpu_limit)
    is_doubtful = any(source.is_doubtful for source in sources)
    workload = replace(
        workload,
        priority=priority or Priority.NORMAL,
        priority_declared=priority is not None,
        pod_priority=pod["spec"].get("priority") or 0,
        protected=bool(protected) or is_doubtful or is_never_a_victim(pod),
        runtime=runtime or _shared_daemon(pod),
        device_bytes=device_bytes or 0,
        gpu_limit_bytes=gpu_limit,
        is_gpu_limit_binding=is_gpu_limit_binding,
        policy_known=service is not None or not service_name(pod),
        grace_seconds=math.ceil(pod["spec"].get("terminationGracePeriodSeconds", 30)),
    )
    notes = [note for source in sources for note in source.notes]
    return workload, [f"{note} (treated as protected)" for note in notes] if is_doubtful else notes


class _Declared:
    """Values that a user wrote, and notes on those that could not be understood."""

    def __init__(self, values: Json) -> None:
        self._values = values
        self.notes: list[str] = []
        self.is_doubtful = False

    def read(self, key: str, parse: Callable[[object], T], protects: bool = True) -> T | None:
        try:
            return None if self._values.get(key) is None else parse(self._values[key])
        except UserError as error:
            self.doubt(f"{key}: {error}", protects)
            return None

    def check_keys(self) -> None:
        for key in sorted(self._values.keys() - set(ANNOTATIONS)):
            hint = did_you_mean(key, ANNOTATIONS)
            self.doubt(f"unknown annotation {PREFIX}{key}{hint}", protects=bool(hint))

    def doubt(self, note: str, protects: bool = True) -> None:
        self.notes.append(note)
        self.is_doubtful |= protects


def _annotations(pod: Json) -> Json:
    """The watchdog's own, without their prefix."""
    annotations = {key.lower(): value for key, value in (pod["metadata"].get("annotations") or {}).items()}
    return {key.removeprefix(PREFIX): value for key, value in annotations.items() if key.startswith(PREFIX)}


def _gpu_sharing_limit(sharing: object) -> int:
    gib = sharing.get("memoryLimitGiB") if isinstance(sharing, dict) else None
    return parse_bytes(f"{gib}Gi") if gib else 0


def _priority(value: object) -> Priority | None:
    return parse_priority(value) if value else None


def _shared_daemon(pod: Json) -> str:
    for container in pod["spec"].get("containers") or ():
        words = (container.get("image"), *(container.get("command") or ()), *(container.get("args") or ()))
        if found := _SHARED_DAEMON.search(" ".join(map(str, words)).lower()):
            return found[1]
    return ""
