"""Keeps the evictions in step with the answers to them, and with what became of their victims."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from agent.policy.backoff import backoff_seconds
from agent.policy.config import Policy
from agent.policy.eviction import Eviction, Outcome, Refusal, Result, Stage
from agent.policy.snapshot import Snapshot
from agent.policy.text import digest
from agent.policy.workload import Workload

OVERDUE_SECONDS = 30.0
# A request that got no answer may still be on its way. After this long with the victim untouched, it is not.
UNSURE_SECONDS = 15.0
REPEAT_SECONDS = 3600.0
# Longer than any rule waits for memory to settle after an eviction.
RECENT_SECONDS = 300.0


@dataclass(frozen=True, slots=True)
class Ledger:
    evictions: tuple[Eviction, ...] = ()
    refusals: tuple[Refusal, ...] = ()

    def refusal(self, workload: Workload, now: float) -> Refusal | None:
        return next((each for each in self.refusals if each.key == workload.key and now < each.until), None)

    def is_budget_spent(self, now: float, policy: Policy) -> bool:
        return sum(now - each.at < policy.eviction_window for each in self.evictions) >= policy.max_evictions

    def is_repeat(self, workload: Workload, now: float) -> bool:
        latest = _latest(self.evictions).get(workload.group)
        return latest is not None and _makes_a_repeat(latest, now)


def inherited(eviction: Eviction, now: float) -> Eviction:
    """An eviction read from a state file or a hold pod. Its writer's clock may have been ahead of ours."""
    stage = Stage.UNSURE if eviction.stage == Stage.REQUESTED else eviction.stage
    at = min(eviction.at, now)
    return replace(eviction, stage=stage, at=at, answered_at=min(max(at, eviction.answered_at), now))


def settle(ledger: Ledger, snapshot: Snapshot, outcomes: Iterable[Outcome], policy: Policy) -> Ledger:
    now = snapshot.at
    evictions = {each.id: each for each in ledger.evictions}
    refusals = {each.key: each for each in ledger.refusals}

    def undo(eviction: Eviction, result: Result, retry_after_seconds: float = 0.0) -> None:
        key = evictions.pop(eviction.id).victim.key
        attempts = refusals[key].attempts + 1 if key in refusals else 1
        jitter = int(digest(eviction.id), 16) / 16**16  # not random, so that a record replays exactly
        wait = max(backoff_seconds(attempts, jitter), min(retry_after_seconds, 60))
        refusals[key] = Refusal(key, result, now + wait, attempts)

    for found in snapshot.inventory.found:
        known = evictions.get(found.id) or replace(inherited(found, now), adopted=True)
        evictions[found.id] = replace(known, hold=found.hold)
    for outcome in outcomes:
        if not (eviction := evictions.get(outcome.eviction_id)):
            continue
        if stage := {Result.ACCEPTED: Stage.STOPPING, Result.UNKNOWN: Stage.UNSURE}.get(outcome.result):
            evictions[eviction.id] = replace(eviction, stage=stage, answered_at=now, hold=outcome.hold)
        else:
            undo(eviction, outcome.result, outcome.retry_after_seconds)
    if not snapshot.inventory.stale:
        present = {each.key: each for each in snapshot.workloads}
        for eviction in list(evictions.values()):
            if stage := _observed_stage(eviction, present.get(eviction.victim.key), now):
                evictions[eviction.id] = replace(eviction, stage=stage)
            elif eviction.id not in snapshot.inventory.unconfirmed:
                undo(eviction, Result.FAILED)
        refusals = {key: each for key, each in refusals.items() if key in present and now < each.until + 60}
    return Ledger(_still_needed(evictions.values(), now, policy), tuple(refusals.values()))


def _still_needed(evictions: Collection[Eviction], now: float, policy: Policy) -> tuple[Eviction, ...]:
    """One that is over and out of the budget matters only as its workload's latest."""
    over = [each for each in evictions if each.stage == Stage.DONE and not each.blocking]
    old = {each.id for each in over if now - each.at >= max(RECENT_SECONDS, policy.eviction_window)}
    old -= {each.id for each in _latest(over).values() if _makes_a_repeat(each, now)}
    return tuple(each for each in evictions if each.id not in old)


def _latest(evictions: Iterable[Eviction]) -> dict[str, Eviction]:
    return {each.victim.group: each for each in sorted(evictions, key=lambda each: each.at)}


def _makes_a_repeat(eviction: Eviction, now: float) -> bool:
    return not eviction.forgotten and now - eviction.at < REPEAT_SECONDS


def _observed_stage(eviction: Eviction, victim: Workload | None, now: float) -> Stage | None:
    """None when it turns out that the eviction never happened."""
    waited = now - eviction.answered_at
    if eviction.stage in (Stage.REQUESTED, Stage.DONE):
        return eviction.stage
    if victim is None:
        return Stage.DONE
    if eviction.stage == Stage.UNSURE and not victim.terminating:
        return Stage.UNSURE if waited < UNSURE_SECONDS else None
    return Stage.OVERDUE if waited > eviction.grace_seconds + OVERDUE_SECONDS else Stage.STOPPING
