"""Version 1 of the ledger, in which one entry is the attempt, the block and the history together."""

from dataclasses import dataclass, field
from typing import Literal

from agent.formats.ledger import (
    StoredAttempt,
    StoredBlock,
    StoredEviction,
    StoredHold,
    StoredLedger,
    StoredRefusal,
    StoredTrigger,
    StoredWait,
)
from agent.formats.workload import StoredWorkload


@dataclass(kw_only=True)
class EvictionV1:
    id: str
    victim: StoredWorkload
    at: float
    grace_seconds: float
    trigger: StoredTrigger = "critical"
    stage: Literal["requested", "unsure", "stopping", "overdue", "done"] = "requested"
    answered_at: float = 0.0
    waiting_for: StoredWait | None = None
    repeat: bool = False
    forgotten: bool = False
    adopted: bool = False
    hold: StoredHold = field(default_factory=StoredHold)
    bystanders: tuple[str, ...] = ()
    # Only holds have these.
    in_place_of: str = ""
    limit: str = ""
    room_for: str = ""

    def attempt(self) -> StoredAttempt | None:
        if self.stage == "done":
            return None
        return StoredAttempt(
            id=self.id,
            victim=self.victim,
            at=self.at,
            trigger=self.trigger,
            grace_seconds=self.grace_seconds,
            stage=self.stage,
            limit=self.limit,
            room_for=self.room_for,
            waiting_since=self.answered_at,
            adopted=self.adopted,
        )

    def block(self) -> StoredBlock | None:
        if not self.waiting_for:
            return None
        return StoredBlock(
            id=self.id,
            victim=self.victim,
            at=self.at,
            waiting_for=self.waiting_for,
            repeat=self.repeat,
            hold=self.hold,
            enforced_since=self.at,
            bystanders=self.bystanders,
            in_place_of=self.in_place_of,
            trigger=self.trigger,
            limit=self.limit,
            room_for=self.room_for,
        )

    def eviction(self) -> StoredEviction | None:
        if self.stage in ("requested", "unsure"):
            return None
        return StoredEviction(
            id=self.id,
            victim=self.victim,
            at=self.at,
            trigger=self.trigger,
            hold=self.hold,
            adopted=self.adopted,
            forgotten=self.forgotten,
        )


@dataclass(kw_only=True)
class LedgerV1:
    evictions: list[EvictionV1]
    refusals: list[StoredRefusal] = field(default_factory=list)

    def upgrade(self) -> StoredLedger:
        return StoredLedger(
            evictions=[eviction for entry in self.evictions if (eviction := entry.eviction())],
            attempts=[attempt for entry in self.evictions if (attempt := entry.attempt())],
            refusals=self.refusals,
            blocks=[block for entry in self.evictions if (block := entry.block())],
        )
