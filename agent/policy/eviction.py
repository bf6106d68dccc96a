"""An eviction from request to history, and the answers that it can get."""

from dataclasses import dataclass
from enum import StrEnum

from agent.policy.workload import Workload


class Skip(StrEnum):
    """Why nothing is evicted, in the order in which the rules apply. The values label the metric."""

    DISABLED = "disabled"
    STALE_DATA = "stale_data"
    IN_PROGRESS = "in_progress"
    EMPTY = "empty"
    BELOW_GUARD = "below_guard"
    UNATTRIBUTED = "unattributed"
    FLOOR = "floor"
    RUNTIME_INELIGIBLE = "runtime_ineligible"
    ALL_PROTECTED = "all_protected"
    WITHIN_REQUEST = "within_request"
    RATE_LIMITED = "rate_limited"
    DRY_RUN = "dry_run"
    PDB_BLOCKED = "pdb_blocked"
    API_ERROR = "api_error"


class Trigger(StrEnum):
    CRITICAL = "critical"
    FORECAST = "forecast"
    THRASHING = "thrashing"


class Stage(StrEnum):
    REQUESTED = "requested"
    UNSURE = "unsure"  # no answer came, or the agent restarted: the victim will show which it was
    STOPPING = "stopping"
    OVERDUE = "overdue"
    DONE = "done"


class Wait(StrEnum):
    """What a block is waiting for."""

    VICTIM = "victim"
    READING = "reading"
    NORMAL = "normal"
    ROOM = "room"
    HEADROOM = "headroom"


@dataclass(frozen=True, slots=True)
class Hold:
    """What a block in a cluster rests on."""

    placed: bool = False
    controller: str = ""  # the API path of the controller whose selector and pod template count
    revision: str = ""  # changes with that template, and when the workload is deleted and made again


@dataclass(frozen=True, slots=True, kw_only=True)
class Eviction:
    """One record serves as the request, the block, the history and the entry in the budget."""

    id: str
    victim: Workload
    at: float
    grace_seconds: float
    trigger: Trigger = Trigger.CRITICAL
    stage: Stage = Stage.REQUESTED
    answered_at: float = 0.0
    waiting_for: Wait | None = None  # None when it blocks nothing
    repeat: bool = False  # the workload's previous eviction was less than an hour before
    forgotten: bool = False  # it counts in the budget, and no longer against the workload
    adopted: bool = False  # another agent made it, or an earlier one
    hold: Hold = Hold()
    bystanders: tuple[str, ...] = ()  # the group's other members at the time, which are no respawns

    @property
    def accepted(self) -> bool:
        return self.stage not in (Stage.REQUESTED, Stage.UNSURE)

    @property
    def in_flight(self) -> bool:
        return self.stage not in (Stage.OVERDUE, Stage.DONE)

    @property
    def blocking(self) -> bool:
        return self.waiting_for is not None


class Result(StrEnum):
    ACCEPTED = "accepted"
    UNKNOWN = "unknown"  # a timeout: it may have been accepted
    CANCELLED = "cancelled"  # the victim was gone or had changed, or memory had recovered
    PDB_BLOCKED = "pdb_blocked"
    DENIED = "denied"  # this victim cannot be evicted; another may
    FAILED = "failed"  # nobody can be, for now


@dataclass(frozen=True, slots=True)
class Outcome:
    eviction_id: str
    result: Result
    detail: str = ""
    hold: Hold = Hold()
    retry_after_seconds: float = 0.0
    respawn: bool = False


@dataclass(frozen=True, slots=True)
class Refusal:
    """A victim that could not be evicted, and is not tried again before `until`."""

    key: str
    result: Result
    until: float
    attempts: int

    @property
    def skip(self) -> Skip:
        return {Result.CANCELLED: Skip.IN_PROGRESS, Result.PDB_BLOCKED: Skip.PDB_BLOCKED}.get(
            self.result, Skip.API_ERROR
        )

    @property
    def moves_on(self) -> bool:
        """An outage is no reason for a more important workload to go instead."""
        return self.result in (Result.PDB_BLOCKED, Result.DENIED)
