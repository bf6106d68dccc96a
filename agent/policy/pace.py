"""Between ticks: how soon to look at the cheap figures again, and when they call for a decision."""

from agent.common.quantity import GIB
from agent.policy.config import Policy
from agent.policy.decide import Step
from agent.policy.level import reading, watched_limits
from agent.policy.snapshot import Memory
from agent.policy.trigger import limits_under_pressure

# One core faults in about 6 GiB/s, so headroom cannot vanish between two polls.
FASTEST_FILL_BYTES_PER_SECOND = 6 * GIB
SHORTEST_POLL_SECONDS = 0.01
# Once a limit is Critical there is no crossing left to catch; and Warning evicts nobody at once.
RELAXED_POLL_SECONDS = 0.1
LONGEST_POLL_SECONDS = 1.0


def poll_seconds(memory: Memory, policy: Policy) -> float:
    seconds = LONGEST_POLL_SECONDS
    for limit in watched_limits(memory, policy):
        to_warning = limit.available_bytes - policy.memory_pressure_warning.of(limit.total_bytes)
        to_critical = limit.available_bytes - policy.memory_pressure_critical.of(limit.total_bytes)
        seconds = min(seconds, max(RELAXED_POLL_SECONDS, to_warning / FASTEST_FILL_BYTES_PER_SECOND))
        if to_critical >= 0:
            seconds = min(seconds, max(SHORTEST_POLL_SECONDS, to_critical / FASTEST_FILL_BYTES_PER_SECOND))
    return seconds


def is_news(last: Step, memory: Memory, now: float, policy: Policy) -> bool:
    """A change for the worse is news at once. Others wait a little, so that a flapping figure costs little."""
    then, elapsed = last.snapshot.memory, now - last.snapshot.at
    (before, troubled_before), (after, troubled) = _severity(then, policy), _severity(memory, policy)
    if after > before or troubled - troubled_before:
        return True
    if (after, troubled) != (before, troubled_before):
        return elapsed >= 1
    if not troubled:
        return False
    # Still in trouble: a skip may no longer hold once a refusal has run out, or another 1% has gone.
    if any(last.snapshot.at < refusal.until <= now for refusal in last.state.ledger.refusals):
        return True
    available = {limit.name: limit.available_bytes for limit in then.limits}
    fell = any(
        available.get(limit.name, 0) - limit.available_bytes > limit.total_bytes / 100 for limit in memory.limits
    )
    return fell and elapsed >= 0.25


def _severity(memory: Memory, policy: Policy) -> tuple[int, set[tuple[str | None, str]]]:
    current = reading(memory, policy)
    trigger, limits = limits_under_pressure(memory, policy)
    return -1 if current is None else current[0], {(trigger, limit.name) for limit in limits}
