"""Whether an eviction was called for, and its plan the right one. All by the model's truth, in GiB."""

import math
from dataclasses import dataclass

from agent.kube.objects import is_terminating, parse_time, uid
from agent.policy.snapshot import HOST
from tests.simulation.cluster.disruption_budgets import is_ready, refusing
from tests.simulation.invariants import ROUNDING_GIB, SMALL_SHARE, Holder, Need, check_plan, checked_idleness
from tests.simulation.learned import Learned
from tests.simulation.promise import (
    CRITICAL_SHARE,
    GRACE_SECONDS,
    OVERDUE_SECONDS,
    PRIORITIES,
    TOTAL_GIB,
    WARNING_SHARE,
    has_evictable_runtime,
    may_pay_for,
    promise,
    rank,
)

CRITICAL_GIB, WARNING_GIB = CRITICAL_SHARE * TOTAL_GIB, WARNING_SHARE * TOTAL_GIB
LAST_RESORT_GIB, SMALL_GIB = 2, SMALL_SHARE * TOTAL_GIB
NORMAL_RANK = PRIORITIES.index("normal")
SHORTAGES = ("last_resort", "critical", "forecast", "thrashing")
CULPRITS = ("gpu_limit", "kernel_kill")
FALLS, FILL_RATE_SECONDS = 3, 15  # memory is filling only if it has fallen that often in that time
BLIND_SECONDS = 10  # the longest that the model's memory cannot be read
THRASHING_SECONDS = 30  # until the model's stall is a fifth of the last minute
KILL_SECONDS, CLAIM_SECONDS, TICK_SECONDS = 60, 600, 5


@dataclass(frozen=True)
class Plan:
    trigger: str
    keys: tuple[str, ...]  # the first goes now
    claimant: object  # an app, or None


class Choice:
    def __init__(self, time, store, world, settings, note):
        self._time, self._store, self._world, self._settings, self._note = time, store, world, settings, note
        self._kernel = world.kernel
        self._available_gib, self._blind_at, self._falls = TOTAL_GIB, -math.inf, [-math.inf] * FALLS
        self.learned = Learned(note)
        self.away_until = 0.0  # when the agent's last pause ended. It then sees at once all that happened during it

    def on_memory(self):
        self._kernel.paging.moved_at = self._time.now
        if self._kernel.available_gib < self._available_gib:
            self._falls.append(self._time.now)
        if not self._kernel.is_readable:
            self._blind_at = self._time.now + BLIND_SECONDS
        self._available_gib = self._kernel.available_gib
        self.learned.on_memory({(self._app(key).name, key): self._kernel.held_gib(key) for key in self._kernel.cgroups})

    # The causes.

    def is_short(self, trigger):
        kernel, settings, available = self._kernel, self._settings, self._kernel.available_gib
        thrashed = self._time.now - (kernel.thrashing_since or math.inf)
        causes = {
            "critical": available < CRITICAL_GIB,
            "last_resort": settings.last_resort and available < LAST_RESORT_GIB,
            "forecast": settings.evict_ahead and available < WARNING_GIB and self._may_be_filling(),
            "thrashing": settings.evict_on_thrashing and thrashed > THRASHING_SECONDS,
        }
        return kernel.is_readable and bool(causes[trigger])

    def is_called_for(self, plan):
        """Any version of the workloads' policy may be the one that the agent knows, so this goes by memory alone."""
        if plan.trigger in SHORTAGES:
            return self.is_short(plan.trigger)
        if plan.trigger == "starved":
            return self._kernel.paging.is_starving(self.away_until)
        if plan.trigger == "expected":
            return self._kernel.available_gib - sum(self._claims(lambda _: True).values()) < CRITICAL_GIB
        if not (cgroup := self._kernel.cgroups.get(plan.keys[0])):
            return False
        if plan.trigger == "gpu_limit":
            return self._settings.enforce_gpu_limits and 0 < cgroup.app.gpu_limit_gib < cgroup.gpu_gib
        since_kill = self._time.now - max(cgroup.killed_at, self.away_until)
        return self._settings.kernel_backstop and cgroup.kills > 0 and since_kill < KILL_SECONDS + 2 * TICK_SECONDS

    def _may_be_filling(self):
        return self._time.now - max(self._falls[-FALLS], self._blind_at, self.away_until) < FILL_RATE_SECONDS

    def _claims(self, counts):
        """What each pod that may have a claim open has yet to take."""
        cgroups, claims = self._kernel.cgroups, {}
        for pod in self._world.bound():
            key, app = uid(pod), self._world.app_of(pod)
            if not counts(app) or is_terminating(pod):
                continue
            if app.expected_gib:
                claims[key] = max(0, app.expected_gib - (cgroups[key].gib if key in cgroups else 0))
            elif key in self.learned.claims:
                claims[key] = max(0, self.learned.claims[key] - (self._kernel.held_gib(key) if key in cgroups else 0))
        return claims

    # What is missing. The agent's own figure lies between the least and the most.

    def _missing_gib(self, plan):
        least = most = CRITICAL_GIB - self._kernel.available_gib
        if plan.trigger in ("forecast", "thrashing"):
            least = most = 2 * ROUNDING_GIB
        if plan.claimant:
            least += min(self._claims(lambda app: app is plan.claimant).values())
            most += sum(self._claims(lambda app: rank(app) >= rank(plan.claimant)).values())
        for pod in self._leaving():
            least -= self._relief_gib(uid(pod), plan)
            most -= self._relief_gib(uid(pod), plan) if self._surely_goes_in_time(pod, plan) else 0
        return least - ROUNDING_GIB, most + ROUNDING_GIB

    def _leaving(self):
        return [pod for pod in self._world.bound() if is_terminating(pod) and uid(pod) in self._kernel.cgroups]

    def _seconds_to_go(self, pod):
        return parse_time(pod["metadata"]["deletionTimestamp"]) - self._time.now

    def _surely_goes_in_time(self, pod, plan):
        """By its grace period, on a node that stands still. A workload that has overstayed once is not counted on."""
        longest = math.inf if plan.claimant else GRACE_SECONDS
        is_in_time = -OVERDUE_SECONDS < self._seconds_to_go(pod) < longest
        return is_in_time and not self._may_be_filling() and self._world.app_of(pod).stop_seconds < OVERDUE_SECONDS

    def _relief_gib(self, key, plan):
        return self._kernel.held_gib(key) if plan.trigger == "thrashing" else self._kernel.cgroups[key].gib

    # Who may go.

    def is_exempt(self, app, trigger):
        takes_any_runtime = trigger == "last_resort" or (trigger == "kernel_kill" and self._settings.last_resort)
        return app.protected or not (has_evictable_runtime(app) or takes_any_runtime)

    def _is_spared(self, key, trigger):
        app = self._app(key)
        is_within_request = self._settings.respect_requests and self._kernel.held_gib(key) <= app.request_gib
        return self.is_exempt(app, trigger) or (is_within_request and trigger not in CULPRITS)

    def _passes_the_guard(self, trigger, rounding_gib, claimed_gib=0):
        kernel = self._kernel
        listed = [uid(pod) for pod in self._world.bound() if uid(pod) in kernel.cgroups]
        in_use = TOTAL_GIB - kernel.available_gib + sum(map(kernel.mapped_gib, listed)) + claimed_gib
        unexplained = kernel.outsider_gib if trigger == "last_resort" and kernel.is_outsider_a_driver else 0
        return sum(map(kernel.held_gib, listed)) + claimed_gib + unexplained > min(TOTAL_GIB, in_use) / 2 + rounding_gib

    def check(self, plan, refused, snapshot):
        """Only when the agent has had the time to learn all that is true. It may pass over the `refused` keys."""
        running = {uid(pod): pod for pod in self._world.running()}
        may_go = all(key in running and not self._is_spared(key, plan.trigger) for key in plan.keys)
        promise(may_go, "every victim is running, eligible and unprotected")
        self._note("checked", f"choice for {plan.trigger}")
        if plan.trigger == "gpu_limit":
            promise(sum(self._app(key).gpu_gib > 0 for key in running) > 1, "a GPU limit holds only on a shared card")
        if plan.trigger in CULPRITS:
            promise(len(plan.keys) == 1, "a culprit goes alone")
            return
        claimed_gib = sum(self._claims(lambda _: plan.trigger == "expected").values())
        promise(self._passes_the_guard(plan.trigger, -ROUNDING_GIB, claimed_gib), "the guard holds")
        has_no_floor = plan.trigger in ("last_resort", "expected")
        promise(has_no_floor or len(running) > len(plan.keys), "the last workload stays")
        if plan.trigger == "starved":
            starved = next(key for key, each in self._kernel.cgroups.items() if each.app is plan.claimant)
            relief_gib = sum(map(self._kernel.held_gib, (*plan.keys, *map(uid, self._leaving()))))
            ranks = [rank(self._app(key)) for key in plan.keys]
            self._kernel.paging.check(starved, rank(plan.claimant), ranks, relief_gib)
            return
        least_gib, most_gib = self._missing_gib(plan)
        if plan.claimant:
            is_below = all(rank(self._app(key)) < rank(plan.claimant) for key in plan.keys)
            promise(is_below, "only less important workloads go for a claim")
            promise(self._sum_gib(plan.keys, plan) >= least_gib, "nobody goes for a claim unless the plan meets it")
        if self._may_stand_in_for_a_replica(plan, running):
            self._note("checked", "unready replica")
        else:
            self._note("checked", "plan of one" if len(plan.keys) == 1 else "plan of several")
            self._check_victims(plan, running, refused, most_gib, snapshot)

    def _check_victims(self, plan, running, refused, missing_gib, snapshot):
        seen = {workload.key: workload for workload in snapshot.workloads}

        def holder(key):
            app, age_seconds = (
                self._app(key),
                self._time.now - parse_time(running[key]["metadata"]["creationTimestamp"]),
            )
            is_idle = checked_idleness(seen.get(key), app.is_busy, age_seconds)
            return Holder(rank(app), {HOST: self._kernel.held_gib(key)}, {HOST: self._relief_gib(key, plan)}, is_idle)

        holders = {key: holder(key) for key in running}
        spared = {key for key in running if self._is_spared(key, plan.trigger)}
        # Production does not go because a disruption budget keeps a less important pod.
        highest = max(holders[key].rank for key in plan.keys)
        passed = {key for key in running.keys() & refused if highest <= max(holders[key].rank, NORMAL_RANK)}
        passed |= {key for key in running.keys() & refused if holders[key].rank == holders[plan.keys[0]].rank}
        check_plan(
            [holders[key] for key in plan.keys],
            [holders[key] for key in running.keys() - spared - passed],
            [holders[key] for key in spared if not self._app(key).protected],
            Need({HOST: missing_gib}, {HOST: TOTAL_GIB}, is_filling=self._may_be_filling()),
        )

    def _app(self, key):
        return self._kernel.cgroups[key].app

    def _sum_gib(self, keys, plan):
        return sum(self._relief_gib(key, plan) for key in keys)

    def _may_stand_in_for_a_replica(self, plan, running):
        first = plan.keys[0]
        replicas = (pod for key, pod in running.items() if self._app(key) is self._app(first))
        return not is_ready(running[first]) and any(map(is_ready, replicas))

    # Liveness.

    def has_victim(self):
        """Whether memory is Critical, none is on its way back, and the rules allow a victim that can be stopped."""
        if not self.is_short("critical"):
            return False
        kernel, pods, running = self._kernel, self._store.pods(), self._world.running()
        trigger = "last_resort" if self.is_short("last_resort") else "critical"
        # Its deadline is in whole seconds, and counts for an eviction from the answer.
        coming = [pod for pod in self._leaving() if -OVERDUE_SECONDS - 1 < self._seconds_to_go(pod) < GRACE_SECONDS + 1]
        coming_gib = sum(kernel.cgroups[uid(pod)].gib for pod in coming if not self._world.was_evicted(pod))
        if kernel.available_gib + coming_gib > CRITICAL_GIB or not self._passes_the_guard(trigger, ROUNDING_GIB):
            return False
        unprotected = [app for pod in running if not (app := self._world.app_of(pod)).protected]
        return (len(running) > 1 or trigger == "last_resort") and any(
            not self._is_spared(uid(pod), trigger)
            and kernel.cgroups[uid(pod)].gib > SMALL_GIB + ROUNDING_GIB
            and not refusing(self._store.disruption_budgets, pod, pods)
            and may_pay_for(self._world.app_of(pod), unprotected)
            for pod in running
        )
