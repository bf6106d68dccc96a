"""Writes the MemoryPressure condition on this node's pods and holds, and from those on their InferenceServices."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from agent.common.jobs import WHEN_WOKEN, Clock, Job
from agent.common.text import digest
from agent.common.types import Json
from agent.declared.pods import SERVICE_LABEL
from agent.kube.api import MERGE_PATCH, STRATEGIC_PATCH, Api, ApiError, for_each, path
from agent.kube.hold_pod import WORKLOAD_LABEL, is_hold
from agent.kube.holds import Holds
from agent.kube.objects import (
    ServiceKey,
    condition,
    conditions,
    format_time,
    has_finished,
    is_running,
    pod_path,
    service_of_pod,
    service_of_workload,
    services_in,
    uid,
)
from agent.kube.options import Options
from agent.kube.wanted_conditions import CALM, TYPE, Condition, of_block, worst
from agent.kube.workloads import Workloads
from agent.policy.ledger import Ledger

MAX_ROUNDS = 5
# A pod takes some 100 kB while it is parsed, and a service may have thousands.
PODS_PER_PAGE = "25"
Facts = frozenset[tuple[str, Condition]]  # what this node's pods and holds of one service show, by UID


class _Target(NamedTuple):
    pod: Json
    condition: Condition
    service: ServiceKey | None


class PodConditions:
    """Runs when the wanted state changes, and once a tick in case someone else has changed what is shown."""

    def __init__(self, api: Api, workloads: Workloads, holds: Holds, options: Options, clock: Clock) -> None:
        self._api = api
        self._workloads = workloads
        self._holds = holds
        self._options = options
        self._clock = clock
        self._wanted: tuple[Condition, Ledger] | None = None
        self._written: dict[str, tuple[str, Json]] = {}  # until the watch shows it: the version before, and our write
        self.services = ServiceConditions(api, workloads, options, clock)
        self.job = Job("pod conditions", self._sync)

    def want(self, node: Condition, ledger: Ledger) -> None:
        if self._wanted != (node, ledger):
            self._wanted = (node, ledger)
            self.job.wake()

    def _sync(self) -> float:
        if not (wanted := self._wanted):
            return WHEN_WOKEN
        node, ledger = wanted
        if ledger.is_requesting:
            return 0.1  # the eviction goes first
        targets = [_Target(pod, node, service_of_pod(pod)) for pod in self._workloads.managed_pods() if is_running(pod)]
        # A hold shows Evicted only once the eviction was accepted, and every agent can read that.
        blocks = {block.id: block for block in ledger.blocks_in_force}
        idle_holds = []
        for pod, record in self._holds.on_node():
            if record:
                block = blocks.get(record.blocks[0].id)
                service = service_of_workload(record.blocks[0].victim)
                if block:
                    targets.insert(0, _Target(pod, of_block(self._options.node_name, block), service))
                else:
                    idle_holds.append(_Target(pod, CALM, service))
        keys = {uid(target.pod) for target in targets}
        self._written = {key: write for key, write in self._written.items() if key in keys}
        try:
            for_each((target for target in targets if self._wanted is wanted), self._write)
        finally:
            shown = [target._replace(condition=_parse(self._shown(target.pod))) for target in targets]
            # A lifted hold shows Evicted until it is deleted, so its going is a change too.
            self.services.want(_by_service([*shown, *idle_holds], services_in(ledger)))
        return self._options.memory_watchdog_interval

    def _shown(self, pod: Json) -> Json:
        version, written = self._written.get(uid(pod), ("", {}))
        return written if version == pod["metadata"]["resourceVersion"] else condition(pod, TYPE)

    def _write(self, target: _Target) -> None:
        pod, wanted = target.pod, target.condition
        shown = self._shown(pod)
        if _parse(shown) == wanted:
            return
        updated = _updated(shown, wanted, self._clock())
        try:
            # A strategic merge leaves the other conditions alone. The UID spares a new pod of the same name.
            patch = {"metadata": {"uid": uid(pod)}, "status": {"conditions": [updated]}}
            self._api.request("PATCH", pod_path(pod, "status"), patch, content_type=STRATEGIC_PATCH)
        except ApiError as error:
            if error.status not in (404, 409, 422):
                raise
        self._written[uid(pod)] = (pod["metadata"]["resourceVersion"], updated)


class ServiceConditions:
    """A service shows the worst of its pods and holds on all nodes. A change on this node has it worked out."""

    def __init__(self, api: Api, workloads: Workloads, options: Options, clock: Clock) -> None:
        self._api = api
        self._services = workloads.services
        self._options = options
        self._clock = clock
        self._facts: dict[ServiceKey, Facts] = {}
        self._done: dict[ServiceKey, tuple[Facts | None, str]] = {}  # what it was last worked out from, and the version
        self.job = Job("service conditions", self._sync)

    def want(self, facts: dict[ServiceKey, Facts]) -> None:
        before, self._facts = self._facts, facts
        if facts != before or not self.job.failures:  # only news is worth cutting a back-off short
            self.job.wake()

    def _sync(self) -> float:
        facts = self._facts
        for_each([*{**self._done, **facts}], lambda key: self._sync_one(key, facts.get(key)))
        return WHEN_WOKEN

    def _sync_one(self, key: ServiceKey, facts: Facts | None) -> None:
        if facts is None:  # its last pod or hold has left this node
            self._derive(key, CALM)
            del self._done[key]
            return
        if not (cached := self._services.get(key)):
            return
        version, shown = cached["metadata"]["resourceVersion"], condition(cached, TYPE)
        done_facts, done_version = self._done.get(key, (None, ""))
        # Another writer may have dropped the condition, or put an old one back.
        here = worst(fact for _, fact in facts)
        is_understated = not shown or _parse(shown).severity < here.severity
        if facts != done_facts or (is_understated and version != done_version):
            self._derive(key, here)
            self._done[key] = (facts, version)

    def _derive(self, key: ServiceKey, here: Condition) -> None:
        """Looks again after a write: an agent that saw nothing to change did not move the resourceVersion."""
        self._done[key] = (None, "")  # a try that fails may have written, so the old facts no longer tell what is shown
        for attempt in range(MAX_ROUNDS):
            if not (service := self._api.find(key.path())):
                return
            shown = condition(service, TYPE)
            # A calm node has nothing to add to a calm service, so a rollout has no agent list all of its pods.
            if attempt == 0 and _parse(shown) == here == CALM:
                return
            # `here` counts too: another writer may have wiped it from a pod, and its return will be no news.
            if _parse(shown) == (wanted := worst((here, self._worst(key)))):
                return
            # A custom resource takes only a merge patch, which replaces the list; hence the resourceVersion.
            others = [other for other in conditions(service) if other is not shown]
            patch = {
                "metadata": {"resourceVersion": service["metadata"]["resourceVersion"]},
                "status": {"conditions": [*others, _updated(shown, wanted, self._clock())]},
            }
            try:
                self._api.request("PATCH", key.path("status"), patch, content_type=MERGE_PATCH)
            except ApiError as error:
                if error.status != 409:
                    raise
        raise ApiError(f"the status of InferenceService {key.namespace}/{key.name} keeps changing", 409)

    def _worst(self, key: ServiceKey) -> Condition:
        pods_path = path("v1", "pods", key.namespace)
        pods = self._api.items(pods_path, labelSelector=f"{SERVICE_LABEL}={key.name}", limit=PODS_PER_PAGE)
        holds_path = path("v1", "pods", self._options.hold_namespace)
        holds = self._api.items(holds_path, labelSelector=f"{WORKLOAD_LABEL}={digest(key.group)}", limit=PODS_PER_PAGE)
        alive = chain(filter(is_running, pods), (pod for pod in holds if is_hold(pod) and not has_finished(pod)))
        return worst(_parse(condition(pod, TYPE)) for pod in alive)


def _by_service(targets: Iterable[_Target], also: Iterable[ServiceKey]) -> dict[ServiceKey, Facts]:
    facts: dict[ServiceKey, Facts] = dict.fromkeys(also, frozenset())
    for pod, shown, service in targets:
        if service:
            facts[service] = facts.get(service, frozenset()) | {(uid(pod), shown)}
    return facts


def _parse(shown: Json) -> Condition:
    return Condition(*(shown.get(field, "") for field in Condition._fields))


def _updated(shown: Json, wanted: Condition, now: float) -> Json:
    since = shown.get("lastTransitionTime") if shown.get("status") == wanted.status else None
    return {"type": TYPE, **wanted._asdict(), "lastTransitionTime": since or format_time(now)}
