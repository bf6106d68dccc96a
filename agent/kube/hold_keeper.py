"""Makes this node's hold pods match the ledger: one for each block, and none for a release."""

from agent.common.jobs import WHEN_WOKEN, Clock, Job
from agent.common.types import Json
from agent.kube import controllers, replacements
from agent.kube.api import Api, for_each
from agent.kube.evicted_workloads import EvictedWorkloads
from agent.kube.hold_pod import selector_of
from agent.kube.holds import Holds
from agent.kube.objects import service_of_workload
from agent.kube.options import Options
from agent.kube.services import Services
from agent.policy.ledger import Block, Eviction, Ledger, Release


class HoldKeeper:
    """It decides nothing. What it learns on the way goes to the loop through `evicted`."""

    def __init__(self, api: Api, holds: Holds, services: Services, options: Options, clock: Clock) -> None:
        self._api = api
        self._holds = holds
        self._options = options
        self._ledger = Ledger()
        self._needs_wake: dict[str, bool] = {}  # by release: whether its replacement has still to be woken
        self.evicted = EvictedWorkloads(api, services, options, clock)
        self.job = Job("hold keeper", self._keep)

    def follow(self, ledger: Ledger) -> None:
        before, self._ledger = self._ledger, ledger
        if before.entries != ledger.entries:
            self.job.wake()

    def _keep(self) -> float:
        ledger, pods = self._ledger, self._holds.by_block()
        if ledger.is_requesting:
            return 0.1  # the eviction goes first
        self.evicted.keep_only({eviction.id for eviction in ledger.history})
        self._needs_wake = {
            release.id: self._needs_wake.get(release.id, release.hold.placed) or release.id in pods
            for release in ledger.releases
        }

        def tend(entry: Release | Eviction) -> None:
            if isinstance(entry, Release):
                self._release(entry, pods.get(entry.id, []))
            else:
                self._maintain(entry, ledger, pods.get(entry.id, []))

        remembered = [eviction for eviction in ledger.history if eviction.victim.group and not eviction.forgotten]
        entries: list[Release | Eviction] = [*ledger.releases, *remembered]
        for_each(entries, tend)
        return min(self._options.memory_watchdog_interval, self._options.hold_ttl / 4) if entries else WHEN_WOKEN

    def _release(self, release: Release, pods: list[Json]) -> None:
        if not self._needs_wake[release.id]:
            return
        self._holds.remove(release.id, pods)
        # A hold that the watch has yet to show would turn the woken replacement away.
        self._holds.remove(release.id, self._holds.read(release))
        if selector := self._selector(release, pods):
            replacements.wake(self._api, release.victim.namespace, selector)
        self._needs_wake[release.id] = False

    def _maintain(self, eviction: Eviction, ledger: Ledger, pods: list[Json]) -> None:
        block = ledger.block(eviction.id)
        try:
            self.evicted.check(block or eviction)
        finally:  # a controller that cannot be read is no reason to let the hold run out
            if block and eviction.id not in self.evicted.ended:
                self._hold(block, ledger, pods or self._holds.read(block))

    def _hold(self, block: Block, ledger: Ledger, pods: list[Json]) -> None:
        attempt = ledger.attempt(block.id)
        if not pods and block.hold.placed:
            self.evicted.end(block.id)  # we never delete the last hold of a live block, so a user did
        elif selector := self._selector(block, pods):
            if pods:
                self._holds.renew(block, attempt, selector, pods)
            else:
                self._holds.place(self._api, block, attempt, selector)

    def _selector(self, entry: Block | Release, pods: list[Json]) -> Json | None:
        if pods:
            return selector_of(pods[0])
        service = service_of_workload(entry.victim)
        controller = self._api.find(entry.hold.controller) if entry.hold.controller and not service else None
        return controllers.selector(entry.victim, controller)
