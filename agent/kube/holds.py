"""This node's hold pods: finding, placing, renewing and removing them."""

from collections import defaultdict

from agent.common.backoff import backoff_seconds
from agent.common.jobs import Clock
from agent.common.text import digest
from agent.common.types import Json
from agent.kube.api import Api, ApiError, path
from agent.kube.hold_pod import WORKLOAD_LABEL, block_of, generation_of, hold_pod, is_hold, record_of
from agent.kube.objects import has_finished, parse_time, pod_path, uid
from agent.kube.options import Options
from agent.kube.watch_cache import WatchCache
from agent.policy.ledger import Attempt, Block, Ledger, Release


def owner_reference(api: Api, options: Options) -> Json | None:
    name = options.hold_owner
    found = api.find(path("v1", "configmaps", options.hold_namespace, name))
    # `kubectl drain` refuses a pod that has no controller.
    return found and {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid(found), "controller": True}


class Holds:
    def __init__(self, api: Api, cache: WatchCache, options: Options, clock: Clock) -> None:
        self._api = api
        self._cache = cache
        self._options = options
        self._clock = clock
        self._collection = path("v1", "pods", options.hold_namespace)
        self._owner: Json | None = None
        self._records: dict[str, Ledger | None] = {}
        self._made_at: dict[str, tuple[str, float]] = {}  # by block: the newest hold's UID, and when we made it

    def on_node(self) -> list[tuple[Json, Ledger | None]]:
        """Only those in our own namespace count: anyone can label a pod in theirs."""
        ours = self._options.hold_namespace
        pods = [pod for pod in self._cache.objects.values() if is_hold(pod) and pod["metadata"]["namespace"] == ours]
        known = self._records
        self._records = records = {uid(pod): known[uid(pod)] if uid(pod) in known else record_of(pod) for pod in pods}
        return [(pod, records[uid(pod)]) for pod in pods]

    def by_block(self) -> dict[str, list[Json]]:
        pods = defaultdict(list)
        for pod, record in self.on_node():
            if record:
                pods[record.blocks[0].id].append(pod)
        return dict(pods)

    def found(self) -> Ledger:
        """What the holds on this node carry. While one is renewed its block has two, and either will do."""
        records = {record.blocks[0].id: record for _, record in self.on_node() if record}.values()
        return Ledger(
            attempts=tuple(attempt for record in records for attempt in record.attempts),
            blocks=tuple(block for record in records for block in record.blocks),
            history=tuple(eviction for record in records for eviction in record.history),
        )

    def read(self, entry: Block | Release) -> list[Json]:
        """From the server, since the watch may lag."""
        pods = self._api.items(self._collection, labelSelector=f"{WORKLOAD_LABEL}={digest(entry.victim.group)}")
        return [pod for pod in pods if is_hold(pod) and (block := block_of(pod)) and block.id == entry.id]

    def read_owner(self, api: Api) -> None:
        """A hold whose owner's UID is out of date would be collected as garbage at once."""
        self._owner = owner_reference(api, self._options)

    def place(self, api: Api, block: Block, attempt: Attempt | None, selector: Json, generation: int = 0) -> None:
        pod = hold_pod(block, attempt, selector, generation, self._owner, self._options)
        self._made_at[block.id] = (uid(api.request("POST", self._collection, pod)), self._clock())

    def renew(self, block: Block, attempt: Attempt | None, selector: Json, pods: list[Json]) -> None:
        """The next hold is there before the old one goes."""
        *older, newest = sorted(pods, key=generation_of)
        made, made_at = self._made_at.get(block.id, ("", 0.0))
        age = self._clock() - (made_at if made == uid(newest) else parse_time(newest["metadata"]["creationTimestamp"]))
        life = newest["spec"].get("activeDeadlineSeconds", self._options.hold_ttl) / 2
        if has_finished(newest):  # it blocks nothing; but a kubelet that turned it away may do so again
            life = backoff_seconds(generation_of(newest) + 1, 1) if made == uid(newest) else 0
        if abs(age) >= life:
            try:
                self.place(self._api, block, attempt, selector, generation_of(newest) + 1)
            except ApiError as error:
                if error.status != 409:
                    raise
            older.append(newest)
        self._delete(older)

    def remove(self, block_id: str, pods: list[Json]) -> None:
        self._delete(pods)
        self._made_at.pop(block_id, None)

    def _delete(self, pods: list[Json]) -> None:
        for pod in pods:
            self._api.delete(pod_path(pod), uid(pod))
            self._cache.correct(pod, None)  # or a hung watch would have it lifted again at every turn
