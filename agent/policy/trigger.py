"""Whether a reading calls for an eviction at all."""

from agent.policy.blocks import is_respawn
from agent.policy.config import Policy
from agent.policy.forecast import seconds_left, seconds_to_stop
from agent.policy.ledger import Attempt, Ledger, Stage
from agent.policy.level import THRASHING_STALL, Level, level_of, watched_limits
from agent.policy.reasons import Trigger
from agent.policy.snapshot import HOST, Limit, Memory
from agent.policy.usage import limits_of

# The stall figure is a mean over a minute, so it takes that long to show what an eviction achieved.
THRASHING_SETTLE_SECONDS = 60.0
# A decision older than this is checked against the latest reading before it is carried out.
FRESH_SECONDS = 1.0


def limits_under_pressure(memory: Memory, policy: Policy) -> tuple[Trigger | None, list[Limit]]:
    """The trigger, and the limits that set it off."""
    limits = watched_limits(memory, policy)
    if critical := [limit for limit in limits if level_of(limit, policy) == Level.CRITICAL]:
        return Trigger.CRITICAL, critical
    if policy.evict_ahead:
        # From Warning only: a model that loads fast and levels off is no emergency.
        warned = [limit for limit in limits if level_of(limit, policy) == Level.WARNING]
        if running_out := [limit for limit in warned if seconds_left([limit]) < seconds_to_stop(None, policy)]:
            return Trigger.FORECAST, running_out
    stall = memory.stall
    if policy.evict_on_thrashing and stall and min(stall.full_10s, stall.full_60s) >= THRASHING_STALL:
        return Trigger.THRASHING, [limit for limit in limits if limit.name == HOST]
    return None, []


def is_still_needed(attempt: Attempt, ledger: Ledger, memory: Memory, now: float, policy: Policy) -> bool:
    """The last check before a workload is stopped, with the latest ledger and reading."""
    entered = ledger.attempt(attempt.id)
    if not entered or entered.stage != Stage.REQUESTED:
        return False  # its deadline has passed
    if attempt.trigger == Trigger.RESPAWN:
        return any(is_respawn(attempt.victim, block) for block in ledger.blocks)
    if attempt.trigger == Trigger.RESUME or now - attempt.at < FRESH_SECONDS:
        return True
    return bool(limits_of(attempt.victim, limits_under_pressure(memory, policy)[1]))
