"""One step of the watchdog, as a pure function. A record of its arguments replays it exactly."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from agent.policy.attempts import advance_attempts
from agent.policy.blocks import new_block, review_blocks
from agent.policy.claims import Need, is_short, needs
from agent.policy.config import Policy
from agent.policy.forecast import MIN_GRACE_SECONDS, grace_seconds, seconds_left, seconds_to_stop
from agent.policy.handover import adopt
from agent.policy.history import update_history
from agent.policy.ledger import Attempt, Ledger
from agent.policy.level import Level, Pressure, next_pressure
from agent.policy.outcome import Outcome
from agent.policy.reasons import Skip, Trigger
from agent.policy.selector import (
    Choice,
    select,
    select_for_claim,
    select_killed,
    select_over_gpu_limit,
    select_repeat_stops,
    why_nobody,
)
from agent.policy.snapshot import Claim, ClaimStage, Snapshot, gpu_limit_name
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
    room_for: str = ""  # the title of the workload whose claim is the trigger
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
    claim: Claim | None = None

    @property
    def room_for(self) -> str:
        return self.claim.claimant.title if self.claim else ""


def decide(state: State, snapshot: Snapshot, outcomes: tuple[Outcome, ...], policy: Policy) -> tuple[State, Decision]:
    pressure = next_pressure(state.pressure, snapshot.memory, snapshot.at, policy)
    ledger = _bring_up_to_date(state.ledger, pressure, snapshot, outcomes, policy)

    attempts = []
    for workload, why in select_repeat_stops(pressure, ledger, snapshot, policy):
        attempts.append(_new_attempt(workload, Answer(why, "", Choice()), snapshot, policy))
        ledger = _enter(attempts[-1], ledger, snapshot)

    answer = _best(_answers(ledger, snapshot, policy))
    if not answer and not pressure.known and pressure.level == Level.CRITICAL:
        # Losing the reading while it was Critical is reported as a skip, like any other reason to hold fire.
        answer = Answer(Trigger.CRITICAL, "", Choice(why_nobody(snapshot, policy)))
    if not answer:
        return State(pressure, ledger), Decision(attempts=tuple(attempts))
    choice = answer.choice
    if choice.victim and not choice.skip:
        attempts.append(_new_attempt(choice.victim, answer, snapshot, policy))
        ledger = _enter(attempts[-1], ledger, snapshot)
    decision = Decision(answer.trigger, choice.skip, choice.victim, answer.room_for, tuple(attempts))
    return State(pressure, ledger), decision


def _bring_up_to_date(
    ledger: Ledger, pressure: Pressure, snapshot: Snapshot, outcomes: tuple[Outcome, ...], policy: Policy
) -> Ledger:
    ledger = adopt(ledger, snapshot.inventory.found, snapshot.at)
    progress = advance_attempts(ledger, snapshot, outcomes, policy)
    ledger = replace(ledger, attempts=progress.attempts, refusals=progress.refusals)
    blocks, releases = review_blocks(ledger, progress.undone, outcomes, pressure, snapshot, policy)
    ledger = replace(ledger, blocks=blocks, releases=releases)
    return replace(ledger, history=update_history(ledger, progress.accepted, snapshot, policy))


def choose_for_shortages(short: list[Shortage], ledger: Ledger, snapshot: Snapshot, policy: Policy) -> Answer | None:
    """For the commands that tell what would happen."""
    return _best(_answers_to_shortages(short, ledger, snapshot, policy))


def _best(answers: Iterable[Answer]) -> Answer | None:
    """The first that has a victim or, failing that, the one that came nearest. None if nothing calls for a victim."""
    refused = []
    for answer in answers:
        if answer.choice.can_go:
            return answer
        refused.append(answer)
    # What matters most to report is why a shortage goes unrelieved.
    no_shortage = (Trigger.GPU_LIMIT, Trigger.EXPECTED, Trigger.KERNEL_KILL)
    return max(refused, key=lambda answer: (answer.trigger not in no_shortage, _rule_number(answer)), default=None)


def _answers(ledger: Ledger, snapshot: Snapshot, policy: Policy) -> Iterator[Answer]:
    """To everything that calls for an eviction, the most urgent first."""
    # What the kernel has killed looks small just now, and a larger workload would be taken in its place.
    for killed in snapshot.killed if policy.kernel_backstop else ():
        if choice := select_killed(killed, ledger, snapshot, policy):
            yield Answer(Trigger.KERNEL_KILL, "", choice)
    yield from _answers_to_shortages(shortages(snapshot.memory, policy), ledger, snapshot, policy)
    yield from answers_to_claims(ledger, snapshot, policy)
    for gpu in snapshot.memory.gpus if policy.enforce_gpu_limits else ():
        name = gpu_limit_name(gpu.index)
        if choice := select_over_gpu_limit(name, ledger, snapshot, policy):
            yield Answer(Trigger.GPU_LIMIT, name, choice)


def _answers_to_shortages(
    short: list[Shortage], ledger: Ledger, snapshot: Snapshot, policy: Policy
) -> Iterator[Answer]:
    for shortage in short:
        trigger, limit = shortage
        if trigger == Trigger.THRASHING and not _could_end_thrashing(ledger, snapshot):
            continue
        choice = select(shortage, ledger, snapshot, policy)
        can_wait = trigger == Trigger.FORECAST and seconds_left([limit]) >= seconds_to_stop(choice.victim, policy)
        if not can_wait:
            yield Answer(trigger, limit.name, choice)


def answers_to_claims(ledger: Ledger, snapshot: Snapshot, policy: Policy) -> Iterator[Answer]:
    """One for each claim that lacks room."""
    short: dict[Claim, list[Need]] = {}
    for need in needs(snapshot, ledger, policy):
        if is_short(need, policy) and need.claim.stage != ClaimStage.GRANTED:
            short.setdefault(need.claim, []).append(need)
    for claim, own in short.items():
        yield Answer(Trigger.EXPECTED, own[0].limit.name, select_for_claim(own, ledger, snapshot, policy), claim)


def _rule_number(answer: Answer) -> int:
    return list(Skip).index(answer.choice.skip) if answer.choice.skip else len(Skip)


def _could_end_thrashing(ledger: Ledger, snapshot: Snapshot) -> bool:
    """Not if a pod stalls at its own limit, which no eviction would raise; nor just after an eviction."""
    times = [eviction.at for eviction in ledger.history]
    times += [attempt.at for attempt in ledger.attempts if attempt.trigger.is_eviction]
    return not snapshot.stalled and all(snapshot.at - at >= THRASHING_SETTLE_SECONDS for at in times)


def _new_attempt(victim: Workload, answer: Answer, snapshot: Snapshot, policy: Policy) -> Attempt:
    # A claimant that does not wait may take all of its memory at once, and a killed victim is loading again.
    is_urgent = answer.trigger == Trigger.KERNEL_KILL or (answer.claim and answer.claim.stage == ClaimStage.LOADING)
    return Attempt(
        id=f"{victim.key}@{snapshot.at:.3f}",
        victim=victim,
        at=snapshot.at,
        trigger=answer.trigger,
        limit=answer.limit_name,
        room_for=answer.room_for,
        grace_seconds=MIN_GRACE_SECONDS if is_urgent else grace_seconds(victim, snapshot.memory, policy),
        waiting_since=snapshot.at,
    )


def _enter(attempt: Attempt, ledger: Ledger, snapshot: Snapshot) -> Ledger:
    """A workload has one attempt at most: a resumed stop takes the place of the interrupted one."""
    others = [other for other in ledger.attempts if other.victim.key != attempt.victim.key]
    ledger = replace(ledger, attempts=(*others, attempt))
    if attempt.trigger.is_eviction and attempt.victim.group and not attempt.victim.orphaned:
        return replace(ledger, blocks=(*ledger.blocks, new_block(attempt, ledger, snapshot)))
    return ledger
