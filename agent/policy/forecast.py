"""How fast memory is filling, and how much time that leaves."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence

from agent.policy.config import Mode, Policy
from agent.policy.level import critical_bytes, watched_limits
from agent.policy.snapshot import Limit, Memory
from agent.policy.usage import limits_of
from agent.policy.workload import Workload

Sample = tuple[float, int]  # a time, and the bytes available then

# A short step catches a collapse within a second; a long one sees growth that comes in bursts.
STEP_SECONDS = (0.25, 1.5)
STEPS = 5
# From the end of the grace period until memory is back. A kubelet takes 3 to 5 s.
STOP_OVERHEAD_SECONDS = {Mode.HOST: 0.5, Mode.KUBERNETES: 5.0}
# The Eviction API counts whole seconds, and 0 would delete the pod without waiting for it.
MIN_GRACE_SECONDS = 1.0


def fill_rate(history: Sequence[Sample], latest: Sample) -> float:
    """Bytes per second, never negative. The median ignores a single jump, and the latest step ends a finished load."""
    rate = 0.0
    for step in STEP_SECONDS:
        slopes, newer = [], latest
        for _ in range(STEPS):
            index = bisect_right(history, (newer[0] - step, math.inf))
            older = history[index - 1] if index else (newer[0] - step, newer[1])
            slopes.append((older[1] - newer[1]) / (newer[0] - older[0]))
            newer = older
        rate = max(rate, min(sorted(slopes)[STEPS // 2], 2 * slopes[0]))
    return rate


def seconds_to_critical(memory: Memory, policy: Policy) -> float:
    limits = watched_limits(memory, policy)
    return min((_seconds_until(limit, critical_bytes(limit, policy)) for limit in limits), default=math.inf)


def seconds_left(limits: Iterable[Limit]) -> float:
    """Until memory runs out."""
    return min((_seconds_until(limit, 0) for limit in limits), default=math.inf)


def seconds_to_stop(workload: Workload | None, policy: Policy) -> float:
    """With its full grace period. For None, the longest that any workload could take."""
    return _full_grace(workload, policy) + STOP_OVERHEAD_SECONDS[policy.mode]


def grace_seconds(workload: Workload, memory: Memory, policy: Policy) -> float:
    """At most half of the time to spare, because a kubelet cannot shorten a period once begun."""
    spare = seconds_left(limits_of(workload, memory.limits)) - STOP_OVERHEAD_SECONDS[policy.mode]
    return max(MIN_GRACE_SECONDS, min(_full_grace(workload, policy), spare / 2))


def is_out_of_time(workload: Workload, waited_seconds: float, memory: Memory) -> bool:
    """Whether a process in its grace period must be killed now. At a steady rate that is when the period ends."""
    return waited_seconds >= seconds_left(limits_of(workload, memory.limits)) - STOP_OVERHEAD_SECONDS[Mode.HOST]


def _full_grace(workload: Workload | None, policy: Policy) -> float:
    own = workload.grace_seconds if workload else None
    return policy.max_grace_period if own is None else min(own, policy.max_grace_period)


def _seconds_until(limit: Limit, floor_bytes: int) -> float:
    if limit.available_bytes < floor_bytes:
        return 0.0
    rate = limit.fill_bytes_per_second
    return (limit.available_bytes - floor_bytes) / rate if rate else math.inf
