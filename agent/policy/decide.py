"""One step of the watchdog, as a pure function. A record of its arguments replays it exactly."""

from dataclasses import dataclass, field, replace

from agent.policy.blocks import review
from agent.policy.config import Policy
from agent.policy.eviction import Eviction, Outcome, Skip, Trigger, Wait
from agent.policy.forecast import grace_seconds, seconds_left, seconds_to_stop
from agent.policy.ledger import Ledger, settle
from agent.policy.level import Level, Pressure, follow
from agent.policy.selector import Choice, select, stoppable_respawns
from agent.policy.snapshot import Snapshot
from agent.policy.trigger import THRASHING_SETTLE_SECONDS, trouble
from agent.policy.workload import Workload


@dataclass(frozen=True, slots=True)
class State:
    pressure: Pressure = field(default_factory=Pressure)
    ledger: Ledger = field(default_factory=Ledger)


@dataclass(frozen=True, slots=True)
class Decision:
    trigger: Trigger | None = None  # None when there was nothing to decide
    skip: Skip | None = None
    victim: Workload | None = None  # beside a skip, the workload that it spares
    eviction: Eviction | None = None
    respawns: tuple[Eviction, ...] = ()  # stopped in the same way, and entered in no ledger


@dataclass(frozen=True, slots=True)
class Step:
    """One call of `decide`. All reporting is made from these."""

    tick: int
    before: State
    snapshot: Snapshot
    outcomes: tuple[Outcome, ...]
    state: State
    decision: Decision


def decide(state: State, snapshot: Snapshot, outcomes: tuple[Outcome, ...], policy: Policy) -> tuple[State, Decision]:
    pressure = follow(state.pressure, snapshot.memory, snapshot.at, policy)
    ledger = settle(state.ledger, snapshot, outcomes, policy)
    ledger = replace(ledger, evictions=tuple(review(each, pressure, snapshot, policy) for each in ledger.evictions))
    trigger, choice = _choose(pressure, ledger, snapshot, policy)
    trusted = pressure.known and not snapshot.inventory.stale and not snapshot.blind
    returned = stoppable_respawns(ledger, snapshot, policy) if trusted else []
    respawns = tuple(_request(each, snapshot, policy) for each in returned if not each.terminating)
    eviction = None
    if trigger and choice.victim and not choice.skip:
        victim = choice.victim
        eviction = replace(
            _request(victim, snapshot, policy),
            trigger=trigger,
            waiting_for=Wait.VICTIM if victim.group else None,
            repeat=ledger.is_repeat(victim, snapshot.at),
            bystanders=tuple(sorted(w.key for w in snapshot.workloads if w.group == victim.group and w is not victim)),
        )
        ledger = replace(ledger, evictions=(*ledger.evictions, eviction))
    return State(pressure, ledger), Decision(trigger, choice.skip, choice.victim, eviction, respawns)


def _choose(pressure: Pressure, ledger: Ledger, snapshot: Snapshot, policy: Policy) -> tuple[Trigger | None, Choice]:
    trigger, limits = trouble(snapshot.memory, policy)
    if not pressure.known:  # no victim can come of this, but going blind at Critical is worth a counted skip
        trigger, limits = Trigger.CRITICAL if pressure.level == Level.CRITICAL else None, []
    if trigger == Trigger.THRASHING:
        # A pod that stalls at its own limit gains nothing from its neighbour's memory.
        settling = any(snapshot.at - each.at < THRASHING_SETTLE_SECONDS for each in ledger.evictions)
        trigger = None if snapshot.stalled or settling else trigger
    if trigger is None:
        return None, Choice()
    choice = select(limits, ledger, snapshot, policy)
    if trigger == Trigger.FORECAST and seconds_left(limits) >= seconds_to_stop(choice.victim, policy):
        return None, Choice()  # this victim stops fast enough to wait
    return trigger, choice


def _request(victim: Workload, snapshot: Snapshot, policy: Policy) -> Eviction:
    return Eviction(
        id=f"{victim.key}@{snapshot.at:.3f}",
        victim=victim,
        at=snapshot.at,
        answered_at=snapshot.at,
        grace_seconds=grace_seconds(victim, snapshot.memory, policy),
    )
