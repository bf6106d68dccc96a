"""This node's hold pods: finding, placing, renewing and removing them."""

from collections import defaultdict

from agent.jobs import Clock
from agent.kube.api import Api, ApiError, path
from agent.kube.hold_pod import WORKLOAD_LABEL, generation_of, hold_pod, is_hold, record_of
from agent.kube.mirror import Mirror
from agent.kube.objects import has_finished, parse_time, pod_path, uid
from agent.kube.options import Options
from agent.policy.backoff import backoff_seconds
from agent.policy.eviction import Eviction
from agent.policy.pods import Json
from agent.policy.text import digest


def owner_reference(api: Api, options: Options) -> Json | None:
    name = options.hold_owner
    found = api.find(path("v1", "configmaps", options.hold_namespace, name))
    # `kubectl drain` refuses a pod that has no controller.
    return found and {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid(found), "controller": True}


class Holds:
    def __init__(self, api: Api, mirror: Mirror, options: Options, clock: Clock) -> None:
        self._api, self._mirror, self._options, self._clock = api, mirror, options, clock
        self._collection = path("v1", "pods", options.hold_namespace)
        self._owner: Json | None = None
        self._records: dict[str, Eviction | None] = {}
        self._made_at: dict[str, tuple[str, float]] = {}  # by eviction: the newest hold's UID, and when we made it

    def on_node(self) -> list[tuple[Json, Eviction | None]]:
        """Only those in our own namespace count: anyone can label a pod in theirs."""
        ours = self._options.hold_namespace
        pods = [pod for pod in self._mirror.objects.values() if is_hold(pod) and pod["metadata"]["namespace"] == ours]
        known = self._records
        self._records = records = {uid(pod): known[uid(pod)] if uid(pod) in known else record_of(pod) for pod in pods}
        return [(pod, records[uid(pod)]) for pod in pods]

    def by_eviction(self) -> dict[str, list[Json]]:
        found = defaultdict(list)
        for pod, record in self.on_node():
            if record:
                found[record.id].append(pod)
        return found

    def read(self, eviction: Eviction) -> list[Json]:
        """From the server, since the watch may lag."""
        pods = self._api.items(self._collection, labelSelector=f"{WORKLOAD_LABEL}={digest(eviction.victim.group)}")
        return [pod for pod in pods if is_hold(pod) and (record := record_of(pod)) and record.id == eviction.id]

    def read_owner(self, api: Api) -> None:
        """A hold whose owner's UID is out of date would be collected as garbage at once."""
        self._owner = owner_reference(api, self._options)

    def place(self, api: Api, eviction: Eviction, selector: Json, generation: int = 0) -> None:
        made = api.request(
            "POST", self._collection, hold_pod(eviction, selector, generation, self._owner, self._options)
        )
        self._made_at[eviction.id] = (uid(made), self._clock())

    def renew(self, eviction: Eviction, selector: Json, pods: list[Json]) -> None:
        """The next hold is there before the old one goes."""
        *older, newest = sorted(pods, key=generation_of)
        made, made_at = self._made_at.get(eviction.id, ("", 0.0))
        age = self._clock() - (made_at if made == uid(newest) else parse_time(newest["metadata"]["creationTimestamp"]))
        life = newest["spec"].get("activeDeadlineSeconds", self._options.hold_ttl) / 2
        if has_finished(newest):  # it blocks nothing; but a kubelet that turned it away may do so again
            life = backoff_seconds(generation_of(newest) + 1, 1) if made == uid(newest) else 0
        if abs(age) >= life:
            try:
                self.place(self._api, eviction, selector, generation_of(newest) + 1)
            except ApiError as error:
                if error.status != 409:
                    raise
            older.append(newest)
        self._delete(older)

    def remove(self, eviction_id: str, pods: list[Json]) -> None:
        self._delete(pods)
        self._made_at.pop(eviction_id, None)

    def _delete(self, pods: list[Json]) -> None:
        for pod in pods:
            self._api.delete(pod_path(pod), uid(pod))
            self._mirror.correct(pod, None)  # or a hung watch would have it lifted again at every turn
