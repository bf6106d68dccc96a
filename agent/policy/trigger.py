"""Whether a reading calls for an eviction at all."""

from typing import NamedTuple

from agent.policy.blocks import is_respawn
from agent.policy.claims import is_short, needs
from agent.policy.config import Policy
from agent.policy.forecast import seconds_left, seconds_to_stop
from agent.policy.ledger import Attempt, Ledger, Stage
from agent.policy.level import THRASHING_STALL, Level, is_last_resort, level_of, watched_limits
from agent.policy.reasons import Trigger
from agent.policy.snapshot import HOST, Limit, Memory, Snapshot
from agent.policy.usage import exceeds_gpu_limit, may_hold

# The stall figure is a mean over a minute, so it takes that long to show what an eviction achieved.
THRASHING_SETTLE_SECONDS = 60.0
# A decision older than this is checked against the latest reading before it is carried out.
FRESH_SECONDS = 1.0


class Shortage(NamedTuple):
    trigger: Trigger
    limit: Limit


def shortages(memory: Memory, policy: Policy) -> list[Shortage]:
    """In the order in which to relieve them.

    The host's memory comes before a GPU's, since the whole machine depends on it. Otherwise what is Critical comes
    first, and of that the innermost limit: a victim there relieves the limits around it too.
    """
    found = [
        Shortage(trigger, limit)
        for limit in watched_limits(memory, policy)
        if (trigger := _trigger(limit, memory, policy))
    ]
    is_later = (Trigger.FORECAST, Trigger.THRASHING)
    return sorted(found, key=lambda short: (short.limit.is_gpu, short.trigger in is_later, short.limit.total_bytes))


def _trigger(limit: Limit, memory: Memory, policy: Policy) -> Trigger | None:
    level = level_of(limit, policy)
    if level == Level.CRITICAL:
        return Trigger.LAST_RESORT if is_last_resort(limit, policy) else Trigger.CRITICAL
    # From Warning only: a model that loads fast and levels off is no emergency.
    if policy.evict_ahead and level == Level.WARNING and seconds_left([limit]) < seconds_to_stop(None, policy):
        return Trigger.FORECAST
    stall = memory.stall
    is_thrashing = stall and min(stall.full_10s, stall.full_60s) >= THRASHING_STALL
    return Trigger.THRASHING if policy.evict_on_thrashing and is_thrashing and limit.name == HOST else None


def is_still_needed(
    attempt: Attempt, ledger: Ledger, snapshot: Snapshot, memory: Memory, now: float, policy: Policy
) -> bool:
    """The last check before a workload is stopped, with the latest step and the latest poll."""
    entered = ledger.attempt(attempt.id)
    if not entered or entered.stage != Stage.REQUESTED:
        return False  # its deadline has passed
    if attempt.trigger == Trigger.RESPAWN:
        return any(is_respawn(attempt.victim, block) for block in ledger.blocks)
    if attempt.trigger in (Trigger.RESUME, Trigger.KERNEL_KILL) or now - attempt.at < FRESH_SECONDS:
        return True
    if any(killed.key == attempt.victim.key for killed in snapshot.killed):
        return True  # that is why memory has recovered
    if attempt.trigger == Trigger.EXPECTED:
        short = (need for need in needs(snapshot, ledger, policy) if is_short(need, policy))
        return any((need.claim.claimant.title, need.limit.name) == (attempt.room_for, attempt.limit) for need in short)
    if attempt.trigger == Trigger.GPU_LIMIT:
        victims = (workload for workload in snapshot.workloads if workload.key == attempt.victim.key)
        return any(exceeds_gpu_limit(victim, attempt.limit) for victim in victims)
    return any(may_hold(attempt.victim, shortage.limit.name) for shortage in shortages(memory, policy))
