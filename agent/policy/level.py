"""Normal, Warning or Critical: of one reading, and over time."""

from dataclasses import dataclass, replace
from enum import IntEnum

from agent.common.quantity import Threshold, format_bytes
from agent.policy.config import Policy
from agent.policy.snapshot import HOST, Limit, LimitKind, Memory, kind_of

# Every task waiting on memory for a fifth of the time. A healthy node shows well under 1%.
THRASHING_STALL = 0.2
THRASHING, STARVED = "thrashing", "starved"


class Level(IntEnum):
    NORMAL = 0
    WARNING = 1
    CRITICAL = 2

    @property
    def title(self) -> str:
        return self.name.title()


@dataclass(frozen=True, slots=True)
class Pressure:
    """The level that is shown: it rises at once, and drops after the recovery period."""

    known: bool = False
    level: Level = Level.NORMAL
    cause: str = HOST  # the name of the limit that set the level, or THRASHING or STARVED
    below_critical_since: float | None = None
    normal_since: float | None = None

    @property
    def title(self) -> str:
        return self.level.title if self.known else "Unknown"


def thresholds(limit_name: str, policy: Policy) -> tuple[Threshold, Threshold]:
    """Warning's and Critical's. A GPU that is given only Warning's is never Critical."""
    if kind_of(limit_name) != LimitKind.GPU:
        return policy.memory_pressure_warning, policy.memory_pressure_critical
    critical = policy.gpu_memory_critical or Threshold()
    return policy.gpu_memory_warning or critical, critical


def warning_bytes(limit: Limit, policy: Policy) -> int:
    return thresholds(limit.name, policy)[0].of(limit.total_bytes)


def critical_bytes(limit: Limit, policy: Policy) -> int:
    return thresholds(limit.name, policy)[1].of(limit.total_bytes)


def is_last_resort(limit: Limit, policy: Policy) -> bool:
    threshold = policy.last_resort
    return limit.name == HOST and threshold is not None and limit.available_bytes < threshold.of(limit.total_bytes)


def misconfiguration(limit: Limit, policy: Policy) -> str:
    """Why the thresholds make no sense for this limit; empty when they do."""
    warning, critical = thresholds(limit.name, policy)
    if warning.of(limit.total_bytes) >= limit.total_bytes:
        fault = f"the warning threshold ({warning}) is not below"
    elif critical.of(limit.total_bytes) > warning.of(limit.total_bytes):
        fault = f"the critical threshold ({critical}) is above the warning threshold ({warning}) on"
    else:
        return ""
    return f"{fault} the {limit.name} limit of {format_bytes(limit.total_bytes)}, so that limit is not watched"


def watched_limits(memory: Memory, policy: Policy) -> list[Limit]:
    return [limit for limit in memory.limits if not misconfiguration(limit, policy)]


def level_of(limit: Limit, policy: Policy) -> Level:
    if limit.available_bytes < critical_bytes(limit, policy):
        return Level.CRITICAL
    if limit.available_bytes < warning_bytes(limit, policy):
        return Level.WARNING
    return Level.NORMAL


def shortfall_bytes(limit: Limit, policy: Policy) -> int:
    """How much it takes to end Critical. Negative above that threshold."""
    return critical_bytes(limit, policy) - limit.available_bytes


def reading(memory: Memory, policy: Policy) -> tuple[Level, str] | None:
    """The level of this reading alone, and its cause. None when it is unknown."""
    levels = [(level_of(limit, policy), limit.name) for limit in watched_limits(memory, policy)]
    if not levels:
        return None
    if memory.starves:
        levels.insert(0, (Level.WARNING, STARVED))  # as the cause, it tells more than a limit at Warning
    if memory.stall and memory.stall.full_10s >= THRASHING_STALL:
        levels.append((Level.WARNING, THRASHING))
    return max(levels, key=lambda level_and_cause: level_and_cause[0])


def next_pressure(before: Pressure, memory: Memory, now: float, policy: Policy) -> Pressure:
    current = reading(memory, policy)
    if current is None:
        return replace(before, known=False, below_critical_since=None, normal_since=None)
    level, cause = current

    def since(start: float | None, holds: bool) -> float | None:
        return None if not holds else now if start is None else start

    below_critical_since = since(before.below_critical_since, level < Level.CRITICAL)
    normal_since = since(before.normal_since, level == Level.NORMAL)
    if before.level == Level.CRITICAL and not has_lasted(below_critical_since, now, policy):
        shown = Level.CRITICAL
    elif before.level >= Level.WARNING and not has_lasted(normal_since, now, policy):
        shown = max(level, Level.WARNING)
    else:
        shown = level
    return Pressure(True, shown, cause if shown == level else before.cause, below_critical_since, normal_since)


def has_lasted(since: float | None, now: float, policy: Policy) -> bool:
    return since is not None and now - since >= policy.recovery_period


def deciding_limit(pressure: Pressure, memory: Memory, policy: Policy) -> Limit | None:
    """The limit that sets the level. Where no limit does, that is the host's."""
    limits = watched_limits(memory, policy)
    return next((limit for limit in limits if limit.name == pressure.cause), limits[0] if limits else None)
