"""The InferenceServices behind this node's pods. Each is read by name, so the cluster's size costs nothing."""

from collections.abc import Callable, Collection
from contextlib import suppress

from agent.jobs import Clock, Job
from agent.kube.api import SERVICES_VERSION, Api, ApiError, path
from agent.kube.mirror import Mirror
from agent.kube.objects import ServiceKey
from agent.policy.pods import Json

# A watch takes a thread and a connection. Few nodes hold more models than this; the rest are listed now and then.
MAX_WATCHES = 24


class Services:
    def __init__(self, api: Api, refresh_seconds: float, on_change: Callable[[], None], clock: Clock) -> None:
        self._api, self._refresh_seconds, self._on_change, self._clock = api, refresh_seconds, on_change, clock
        self._mirrors: dict[ServiceKey, Mirror] = {}
        self._watched: dict[ServiceKey, Job] = {}
        self._due: dict[ServiceKey, float] = {}

    @property
    def jobs(self) -> list[Job]:
        return list(self._watched.values())

    def is_known(self, key: ServiceKey) -> bool:
        """Whether it has been asked for at all, with or without success."""
        return key in self._mirrors

    def get(self, key: ServiceKey) -> Json | None:
        """None if it cannot be read. With the CRD absent none can, until it is installed."""
        mirror = self._mirrors.get(key)
        return next(iter(mirror.objects.values()), None) if mirror and not mirror.failure else None

    def failure(self, key: ServiceKey) -> str:
        mirror = self._mirrors.get(key)
        return (mirror and mirror.failure) or "it does not exist"

    def read(self, api: Api, key: ServiceKey) -> Json | None:
        """From the server, now."""
        mirror, cached = self._mirrors.get(key), self.get(key)
        fresh = api.find(key.path())
        if mirror and cached:
            mirror.correct(cached, fresh)
        return fresh

    def keep(self, keys: Collection[ServiceKey]) -> None:
        for key in self._mirrors.keys() - set(keys):
            del self._mirrors[key]
            self._due.pop(key, None)
            if job := self._watched.pop(key, None):
                job.stop()
        for key in keys:
            if key in self._watched:
                continue
            mirror = self._mirrors.get(key) or self._mirror(key)
            if self._clock() >= self._due.get(key, 0):
                with suppress(ApiError):  # the mirror keeps the failure
                    mirror.load()
                self._due[key] = self._clock() + self._refresh_seconds * (0.25 if mirror.failure else 2)
            if key not in self._mirrors:
                self._mirrors[key] = mirror
                self._on_change()
            if len(self._watched) < MAX_WATCHES:
                self._watched[key] = mirror.job
                mirror.job.start()

    def _mirror(self, key: ServiceKey) -> Mirror:
        return Mirror(
            self._api,
            f"InferenceService {key.namespace}/{key.name}",
            path(SERVICES_VERSION, "inferenceservices", key.namespace),
            {"fieldSelector": f"metadata.name={key.name}"},
            watch_seconds=self._refresh_seconds,
            on_change=self._on_change,
            keep=_slim,
        )


def _slim(service: Json) -> Json:
    service["metadata"].pop("annotations", None)
    spec = service.get("spec") or {}
    return service | {"spec": {key: spec.get(key) for key in ("priority", "evictionProtection", "runtime")}}
