"""One step of the watchdog, as a pure function. A record of its arguments replays it exactly."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from agent.policy.attempts import advance_attempts
from agent.policy.blocks import new_block, review_blocks
from agent.policy.config import Policy
from agent.policy.forecast import grace_seconds, seconds_left, seconds_to_stop
from agent.policy.handover import adopt
from agent.policy.history import update_history
from agent.policy.ledger import Attempt, Ledger
from agent.policy.level import Level, Pressure, next_pressure
from agent.policy.outcome import Outcome
from agent.policy.reasons import Skip, Trigger
from agent.policy.selector import Choice, select, select_over_gpu_limit, select_repeat_stops, why_nobody
from agent.policy.snapshot import Snapshot, gpu_limit_name
from agent.policy.trigger import THRASHING_SETTLE_SECONDS, Shortage, shortages
from agent.policy.workload import Workload


@dataclass(frozen=True, slots=True)
class State:
    pressure: Pressure = field(default_factory=Pressure)
    ledger: Ledger = field(default_factory=Ledger)


@dataclass(frozen=True, slots=True)
class Decision:
    trigger: Trigger | None = None  # None when nothing calls for an eviction
    skip: Skip | None = None
    victim: Workload | None = None  # beside a skip, the workload that it spares
    attempts: tuple[Attempt, ...] = ()  # every stop to carry out now. At most one is an eviction

    @property
    def eviction(self) -> Attempt | None:
        return next((attempt for attempt in self.attempts if attempt.trigger.is_eviction), None)


@dataclass(frozen=True, slots=True)
class Step:
    """One call of `decide`. All reporting is made from these."""

    tick: int
    before: State
    snapshot: Snapshot
    outcomes: tuple[Outcome, ...]
    state: State
    decision: Decision


class Answer(NamedTuple):
    """What the selector says to one reason for an eviction."""

    trigger: Trigger
    limit_name: str
    choice: Choice


def decide(state: State, snapshot: Snapshot, outcomes: tuple[Outcome, ...], policy: Policy) -> tuple[State, Decision]:
    pressure = next_pressure(state.pressure, snapshot.memory, snapshot.at, policy)
    ledger = _bring_up_to_date(state.ledger, pressure, snapshot, outcomes, policy)

    attempts = []
    for workload, why in select_repeat_stops(pressure, ledger, snapshot, policy):
        attempts.append(_new_attempt(workload, why, "", snapshot, policy))
        ledger = _enter(attempts[-1], ledger, snapshot)

    answer = choose(shortages(snapshot.memory, policy), ledger, snapshot, policy)
    if not answer and not pressure.known and pressure.level == Level.CRITICAL:
        # Losing the reading while it was Critical is reported as a skip, like any other reason to hold fire.
        answer = Answer(Trigger.CRITICAL, "", Choice(why_nobody(snapshot, policy)))
    if not answer:
        return State(pressure, ledger), Decision(attempts=tuple(attempts))
    trigger, limit_name, choice = answer
    if choice.victim and not choice.skip:
        attempts.append(_new_attempt(choice.victim, trigger, limit_name, snapshot, policy))
        ledger = _enter(attempts[-1], ledger, snapshot)
    return State(pressure, ledger), Decision(trigger, choice.skip, choice.victim, tuple(attempts))


def _bring_up_to_date(
    ledger: Ledger, pressure: Pressure, snapshot: Snapshot, outcomes: tuple[Outcome, ...], policy: Policy
) -> Ledger:
    ledger = adopt(ledger, snapshot.inventory.found, snapshot.at)
    progress = advance_attempts(ledger, snapshot, outcomes, policy)
    ledger = replace(ledger, attempts=progress.attempts, refusals=progress.refusals)
    blocks, releases = review_blocks(ledger, progress.undone, outcomes, pressure, snapshot, policy)
    ledger = replace(ledger, blocks=blocks, releases=releases)
    return replace(ledger, history=update_history(ledger, progress.accepted, snapshot, policy))


def choose(short: list[Shortage], ledger: Ledger, snapshot: Snapshot, policy: Policy) -> Answer | None:
    """The first answer that has a victim or, failing that, the one that came nearest. None if nothing calls for one."""
    answers = []
    for answer in _answers(short, ledger, snapshot, policy):
        if answer.choice.can_go:
            return answer
        answers.append(answer)
    # What matters most to report is why a shortage goes unrelieved.
    return max(answers, key=lambda answer: (answer.trigger != Trigger.GPU_LIMIT, _rule_number(answer)), default=None)


def _answers(short: list[Shortage], ledger: Ledger, snapshot: Snapshot, policy: Policy) -> Iterator[Answer]:
    for shortage in short:
        trigger, limit = shortage
        if trigger == Trigger.THRASHING and not _could_end_thrashing(ledger, snapshot):
            continue
        choice = select(shortage, ledger, snapshot, policy)
        can_wait = trigger == Trigger.FORECAST and seconds_left([limit]) >= seconds_to_stop(choice.victim, policy)
        if not can_wait:
            yield Answer(trigger, limit.name, choice)
    for gpu in snapshot.memory.gpus if policy.enforce_gpu_limits else ():
        name = gpu_limit_name(gpu.index)
        if over := select_over_gpu_limit(name, ledger, snapshot, policy):
            yield Answer(Trigger.GPU_LIMIT, name, over)


def _rule_number(answer: Answer) -> int:
    return list(Skip).index(answer.choice.skip) if answer.choice.skip else len(Skip)


def _could_end_thrashing(ledger: Ledger, snapshot: Snapshot) -> bool:
    """Not if a pod stalls at its own limit, which no eviction would raise; nor just after an eviction."""
    times = [eviction.at for eviction in ledger.history]
    times += [attempt.at for attempt in ledger.attempts if attempt.trigger.is_eviction]
    return not snapshot.stalled and all(snapshot.at - at >= THRASHING_SETTLE_SECONDS for at in times)


def _new_attempt(victim: Workload, trigger: Trigger, limit_name: str, snapshot: Snapshot, policy: Policy) -> Attempt:
    return Attempt(
        id=f"{victim.key}@{snapshot.at:.3f}",
        victim=victim,
        at=snapshot.at,
        trigger=trigger,
        limit=limit_name,
        grace_seconds=grace_seconds(victim, snapshot.memory, policy),
        waiting_since=snapshot.at,
    )


def _enter(attempt: Attempt, ledger: Ledger, snapshot: Snapshot) -> Ledger:
    """A workload has one attempt at most: a resumed stop takes the place of the interrupted one."""
    others = [other for other in ledger.attempts if other.victim.key != attempt.victim.key]
    ledger = replace(ledger, attempts=(*others, attempt))
    if attempt.trigger.is_eviction and attempt.victim.group and not attempt.victim.orphaned:
        return replace(ledger, blocks=(*ledger.blocks, new_block(attempt, ledger, snapshot)))
    return ledger
