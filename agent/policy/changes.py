"""What changed from one step to the next. Logs, counters, events and timelines all tell this one story."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from agent.policy.config import Mode, Policy
from agent.policy.decide import Step
from agent.policy.eviction import Eviction, Result, Skip, Stage, Wait
from agent.policy.explain import SKIPS, TRIGGERS, explain_level, explain_wait, notes, problems
from agent.policy.ledger import OVERDUE_SECONDS
from agent.policy.quantity import format_bytes, format_seconds
from agent.policy.workload import Workload


class Kind(StrEnum):
    LEVEL = "level_changed"
    EVICTING = "evicting"
    EVICTED = "evicted"
    SKIPPED = "eviction_skipped"
    CANCELLED = "eviction_cancelled"
    UNSURE = "eviction_unsure"
    OVERDUE = "victim_overdue"
    BLOCKED = "respawn_blocked"
    UNHELD = "hold_failed"
    RESPAWN_STOPPED = "respawn_stopped"
    LIFTED = "block_lifted"
    PROBLEM = "problem"
    NOTE = "note"
    RESOLVED = "resolved"


@dataclass(frozen=True, slots=True)
class Change:
    kind: Kind
    message: str
    workload: Workload | None = None
    skip: Skip | None = None


def changes(previous: Step | None, step: Step, policy: Policy) -> list[Change]:
    return [
        *_health(previous, step, policy),
        *_level(previous, step, policy),
        *_answers(step),
        *_progress(step, policy),
        *_decision(previous, step),
    ]


def _health(previous: Step | None, step: Step, policy: Policy) -> Iterator[Change]:
    def concerns(each: Step | None) -> dict[str, Kind]:
        if not each:
            return {}
        found = dict.fromkeys(problems(each.snapshot, policy), Kind.PROBLEM)
        return found | dict.fromkeys(notes(each.snapshot), Kind.NOTE)

    before, after = concerns(previous), concerns(step)
    yield from (Change(kind, text) for text, kind in after.items() if text not in before)
    gone = (text for text, kind in before.items() if kind == Kind.PROBLEM and text not in after)
    yield from (Change(Kind.RESOLVED, f"no longer so: {text}") for text in gone)


def _level(previous: Step | None, step: Step, policy: Policy) -> Iterator[Change]:
    pressure = step.state.pressure
    if not previous or pressure.title != step.before.pressure.title:
        yield Change(Kind.LEVEL, f"{pressure.title}: {explain_level(pressure, step.snapshot, policy)}")


def _answers(step: Step) -> Iterator[Change]:
    victims = {each.id: each.victim for each in step.before.ledger.evictions}
    for outcome in step.outcomes:
        victim = victims.get(outcome.eviction_id)
        if outcome.respawn and outcome.result == Result.ACCEPTED:
            yield Change(Kind.RESPAWN_STOPPED, f"{outcome.detail} came back while blocked, and is stopped again")
        elif not victim or outcome.result == Result.ACCEPTED:
            continue
        elif outcome.result == Result.UNKNOWN:
            yield Change(Kind.UNSURE, f"the eviction of {_named(victim)} got no answer: {outcome.detail}", victim)
        elif outcome.result == Result.CANCELLED:
            yield Change(Kind.CANCELLED, f"not evicting {_named(victim)} after all: {outcome.detail}", victim)
        else:
            skip = Skip.PDB_BLOCKED if outcome.result == Result.PDB_BLOCKED else Skip.API_ERROR
            yield Change(Kind.SKIPPED, f"{_named(victim)} could not be evicted: {outcome.detail}", victim, skip)


def _progress(step: Step, policy: Policy) -> Iterator[Change]:
    before = {each.id: each for each in step.before.ledger.evictions}
    for eviction in step.state.ledger.evictions:
        earlier = before.pop(eviction.id, None)
        if eviction.accepted:
            yield from _accepted(earlier if earlier and earlier.accepted else None, eviction, policy)
    for undone in before.values():
        if undone.stage == Stage.UNSURE:
            message = f"the eviction of {_named(undone.victim)} did not take place"
            yield Change(Kind.SKIPPED, message, undone.victim, Skip.API_ERROR)


def _accepted(earlier: Eviction | None, eviction: Eviction, policy: Policy) -> Iterator[Change]:
    victim = eviction.victim
    if not earlier and not eviction.adopted:
        facts = f"priority {victim.priority}, {format_bytes(victim.resident_bytes)}"
        yield Change(Kind.EVICTED, f"evicted {_named(victim)}, {facts}: {TRIGGERS[eviction.trigger]}", victim)
        if eviction.blocking and not eviction.hold.placed and policy.mode == Mode.KUBERNETES:
            yield Change(Kind.UNHELD, f"no hold could be placed yet, so {victim.title} may come straight back", victim)
    if eviction.stage == Stage.OVERDUE and not (earlier and earlier.stage == Stage.OVERDUE):
        late = format_seconds(OVERDUE_SECONDS)
        yield Change(Kind.OVERDUE, f"{_named(victim)} is still there {late} after its grace period", victim)
    was = earlier.waiting_for if earlier else None
    if eviction.blocking and (not was or was != eviction.waiting_for in (Wait.ROOM, Wait.HEADROOM)):
        yield Change(Kind.BLOCKED, f"{victim.title} is kept away, waiting for {explain_wait(eviction)}", victim)
    elif was and not eviction.blocking:
        why = "it was changed, deleted or unblocked by hand" if eviction.forgotten else "memory has recovered"
        yield Change(Kind.LIFTED, f"the block of {victim.title} is lifted: {why}", victim)


def _decision(previous: Step | None, step: Step) -> Iterator[Change]:
    def gist(each: Step) -> tuple[Skip | None, str | None]:
        return each.decision.skip, each.decision.victim.key if each.decision.victim else None

    skip, victim, eviction = step.decision.skip, step.decision.victim, step.decision.eviction
    if eviction:
        grace = format_seconds(eviction.grace_seconds)
        yield Change(Kind.EVICTING, f"evicting {_named(eviction.victim)}, with {grace} to stop", eviction.victim)
    elif skip and (not previous or gist(previous) != gist(step)):
        subject = f"would evict {_named(victim)}, but" if victim else "holding fire:"
        yield Change(Kind.SKIPPED, f"{subject} {SKIPS[skip]}", victim, skip)


def _named(workload: Workload) -> str:
    return workload.title if workload.instance in ("", workload.name) else f"{workload.title} ({workload.instance})"
