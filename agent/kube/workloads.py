"""This node's managed pods, as workloads."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from agent.common.jobs import Clock, Job
from agent.common.types import Json
from agent.declared.pods import HOLD_LABEL, PREFIX, controller_reference, is_managed, labels, with_policy
from agent.declared.resources import memory_request_bytes, qos_class
from agent.kube.api import Api, ApiError, for_each, path
from agent.kube.controllers import lineage
from agent.kube.objects import ServiceKey, condition, is_terminating, parse_time, phase, pod_path, service_of_pod, uid
from agent.kube.options import Options
from agent.kube.services import Services
from agent.kube.watch_cache import WatchCache
from agent.policy.snapshot import Inventory
from agent.policy.workload import Workload

_CONTAINER_KEYS = ("name", "image", "command", "args", "resources", "restartPolicy", "allocatedResources")
Top = tuple[str, str]  # the kind and name of a top-level controller


@dataclass(frozen=True, slots=True)
class _Built:
    sources: tuple[object, ...]
    workload: Workload
    notes: list[str]


class Workloads:
    def __init__(self, api: Api, options: Options, on_change: Callable[[], None], clock: Clock) -> None:
        self._api = api
        self._options = options
        self._on_change = on_change
        self._tops: dict[str, Top | None] = {}  # by the UID of a pod's own controller; None if the lookup failed
        self._built: dict[str, _Built] = {}
        self.also_wanted: frozenset[ServiceKey] = frozenset()
        self.services = Services(api, options.refresh_seconds, on_change, clock)
        self.job = Job("policy reader", self._read_policies)
        self.pods = node_pod_cache(api, options, options.namespace, self._pods_changed)

    def managed_pods(self) -> list[Json]:
        return [pod for pod in self.pods.objects.values() if is_managed(pod)]

    def read(self, api: Api, key: str) -> Json | None:
        """From the server, now. None if it is gone, or another pod has its name."""
        if not (cached := self.pods.objects.get(key)):
            return None
        pod = api.find(pod_path(cached))
        self.pods.correct(cached, pod)
        return pod if pod and uid(pod) == key else None

    def inventory(self) -> Inventory:
        # A terminating pod counts in any phase: its memory-backed volumes outlast its containers.
        pods = [pod for pod in self.managed_pods() if phase(pod) == "Running" or is_terminating(pod)]
        self._built = {uid(pod): self._build(pod) for pod in pods}
        stale = self.pods.failure and f"this node's pods cannot be watched: {self.pods.failure}"
        # Not yet read is not the same as unreadable: the choice must not move on past such a pod.
        if not stale and not all(map(self._has_been_read, pods)):
            stale = "the policy of a new pod has not been read yet"
        notes = tuple(note for built in self._built.values() for note in built.notes)
        return Inventory(tuple(built.workload for built in self._built.values()), stale, notes)

    def describe(self, pod: Json, service: Json | None) -> tuple[Workload, list[str]]:
        metadata, key, owner = pod["metadata"], service_of_pod(pod), controller_reference(pod)
        name, group = metadata["name"], ""
        if key:
            name, group = key.name, key.group
        elif owner:
            kind, name = self._tops.get(owner["uid"]) or (owner["kind"], owner["name"])
            group = f"{kind}/{metadata['namespace']}/{name}"
        workload = Workload(
            key=uid(pod),
            name=name,
            namespace=metadata["namespace"],
            instance=metadata["name"],
            group=group,
            started_at=parse_time(pod["status"].get("startTime") or metadata["creationTimestamp"]),
            ready=condition(pod, "Ready").get("status") == "True",
            terminating=is_terminating(pod),
            request_bytes=memory_request_bytes(pod),
            qos_class=qos_class(pod),
        )
        workload, notes = with_policy(workload, pod, service)
        if key and not service and self.services.is_known(key):
            notes.append(f"its InferenceService cannot be read, so it is not evicted: {self.services.failure(key)}")
        return workload, [f"pod {metadata['namespace']}/{metadata['name']}: {note}" for note in notes]

    def _build(self, pod: Json) -> _Built:
        key, owner = service_of_pod(pod), controller_reference(pod)
        service = self.services.get(key) if key else None
        sources = (pod, service, self._tops.get(owner["uid"]) if owner else None, key and self.services.is_known(key))
        built = self._built.get(uid(pod))
        return built if built and built.sources == sources else _Built(sources, *self.describe(pod, service))

    def _has_been_read(self, pod: Json) -> bool:
        if key := service_of_pod(pod):
            return self.services.is_known(key)
        return not (owner := controller_reference(pod)) or owner["uid"] in self._tops

    def _pods_changed(self) -> None:
        self.job.wake()
        self._on_change()

    def _read_policies(self) -> float:
        """Pending pods too, so that the answers are there by the time that they run."""
        pods = self.managed_pods()
        self.services.keep({key for pod in pods if (key := service_of_pod(pod))} | self.also_wanted)
        owned = {owner["uid"]: pod for pod in pods if not service_of_pod(pod) and (owner := controller_reference(pod))}
        self._tops = {key: top for key, top in self._tops.items() if key in owned}
        try:
            for_each((pair for pair in owned.items() if not self._tops.get(pair[0])), self._look_up)
        except ApiError:
            # The name is all that is missing, and the pod's own controller lends one until the lookup works.
            self._tops = dict.fromkeys(owned) | self._tops
            self._on_change()
        return self._options.refresh_seconds / 4

    def _look_up(self, owned: tuple[str, Json]) -> None:
        found = lineage(self._api, owned[1])
        self._tops[owned[0]] = (found.kind, found.name)
        self._on_change()


def node_pod_cache(api: Api, options: Options, namespace: str, on_change: Callable[[], None]) -> WatchCache:
    """This node's managed pods and holds in one namespace, or in all."""
    node = options.node_name.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")
    return WatchCache(
        api,
        f"pods in {namespace or 'all namespaces'}",
        path("v1", "pods", namespace),
        {"fieldSelector": f"spec.nodeName={node}"},
        watch_seconds=options.refresh_seconds,
        on_change=on_change,
        keep=_slim,
    )


def _slim(pod: Json) -> Json | None:
    if HOLD_LABEL in labels(pod):
        return pod
    if not is_managed(pod):
        return None
    metadata, spec, status = pod["metadata"], pod["spec"], pod.setdefault("status", {})
    annotations = metadata.get("annotations") or {}
    prefixes = (PREFIX, "kubernetes.io/config.")
    metadata["annotations"] = {key: value for key, value in annotations.items() if key.lower().startswith(prefixes)}
    for bulk in ("volumes", "affinity", "tolerations", "securityContext"):
        spec.pop(bulk, None)
    for part, keys in (
        (spec, ("containers", "initContainers")),
        (status, ("containerStatuses", "initContainerStatuses")),
    ):
        part |= {key: _slim_containers(part[key]) for key in keys if key in part}
    return pod


def _slim_containers(containers: Iterable[Json]) -> list[Json]:
    return [{key: container[key] for key in _CONTAINER_KEYS if key in container} for container in containers]
