"""The ledger, as the state file and records store it from version 2."""

from dataclasses import dataclass, field
from typing import Literal, Self

from agent.formats.workload import StoredWorkload
from agent.policy.ledger import Attempt, Block, Eviction, Ledger, Refusal, Release, Stage
from agent.policy.outcome import Hold, Result
from agent.policy.reasons import Trigger, Wait

StoredTrigger = Literal[
    "critical", "forecast", "thrashing", "last_resort", "gpu_limit", "expected", "kernel_kill", "respawn", "resume"
]
StoredWait = Literal["victim", "reading", "normal", "room", "headroom", "expected", "gpu_limit"]
StoredResult = Literal["accepted", "unknown", "cancelled", "pdb_blocked", "denied", "failed"]


@dataclass(kw_only=True)
class StoredHold:
    placed: bool = False
    controller: str = ""
    revision: str = ""
    memory_revision: str = ""

    @classmethod
    def of(cls, hold: Hold) -> Self:
        return cls(
            placed=hold.placed, controller=hold.controller, revision=hold.revision, memory_revision=hold.memory_revision
        )

    def load(self) -> Hold:
        return Hold(
            placed=self.placed, controller=self.controller, revision=self.revision, memory_revision=self.memory_revision
        )


@dataclass(kw_only=True)
class StoredAttempt:
    id: str
    victim: StoredWorkload
    at: float
    trigger: StoredTrigger
    grace_seconds: float
    stage: Literal["requested", "unsure", "stopping", "overdue"]
    waiting_since: float
    adopted: bool
    limit: str = ""
    room_for: str = ""

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        return cls(
            id=attempt.id,
            victim=StoredWorkload.of(attempt.victim),
            at=attempt.at,
            trigger=attempt.trigger.value,
            grace_seconds=attempt.grace_seconds,
            stage=attempt.stage.value,
            waiting_since=attempt.waiting_since,
            adopted=attempt.adopted,
            limit=attempt.limit,
            room_for=attempt.room_for,
        )

    def load(self) -> Attempt:
        return Attempt(
            id=self.id,
            victim=self.victim.load(),
            at=self.at,
            trigger=Trigger(self.trigger),
            grace_seconds=self.grace_seconds,
            stage=Stage(self.stage),
            waiting_since=self.waiting_since,
            adopted=self.adopted,
            limit=self.limit,
            room_for=self.room_for,
        )


@dataclass(kw_only=True)
class StoredRefusal:
    key: str
    result: StoredResult
    until: float
    attempts: int
    detail: str = ""

    @classmethod
    def of(cls, refusal: Refusal) -> Self:
        return cls(
            key=refusal.key,
            result=refusal.result.value,
            until=refusal.until,
            attempts=refusal.tries,
            detail=refusal.detail,
        )

    def load(self) -> Refusal:
        return Refusal(
            key=self.key, result=Result(self.result), until=self.until, tries=self.attempts, detail=self.detail
        )


@dataclass(kw_only=True)
class StoredBlock:
    id: str
    victim: StoredWorkload
    at: float
    waiting_for: StoredWait
    repeat: bool
    hold: StoredHold
    enforced_since: float
    bystanders: tuple[str, ...]
    normal_since: float | None = None
    in_place_of: str = ""
    limit: str = ""
    room_for: str = ""
    trigger: StoredTrigger = "critical"

    @classmethod
    def of(cls, block: Block) -> Self:
        return cls(
            id=block.id,
            victim=StoredWorkload.of(block.victim),
            at=block.at,
            waiting_for=block.waiting_for.value,
            repeat=block.repeat,
            hold=StoredHold.of(block.hold),
            enforced_since=block.enforced_since,
            bystanders=block.bystanders,
            normal_since=block.normal_since,
            in_place_of=block.in_place_of,
            limit=block.limit,
            room_for=block.room_for,
            trigger=block.trigger.value,
        )

    def load(self) -> Block:
        return Block(
            id=self.id,
            victim=self.victim.load(),
            at=self.at,
            waiting_for=Wait(self.waiting_for),
            repeat=self.repeat,
            hold=self.hold.load(),
            enforced_since=self.enforced_since,
            bystanders=self.bystanders,
            normal_since=self.normal_since,
            in_place_of=self.in_place_of,
            limit=self.limit,
            room_for=self.room_for,
            trigger=Trigger(self.trigger),
        )


@dataclass(kw_only=True)
class StoredRelease:
    id: str
    victim: StoredWorkload
    at: float
    hold: StoredHold
    is_awaited: bool = False

    @classmethod
    def of(cls, release: Release) -> Self:
        return cls(
            id=release.id,
            victim=StoredWorkload.of(release.victim),
            at=release.at,
            hold=StoredHold.of(release.hold),
            is_awaited=release.is_awaited,
        )

    def load(self) -> Release:
        return Release(
            id=self.id, victim=self.victim.load(), at=self.at, hold=self.hold.load(), is_awaited=self.is_awaited
        )


@dataclass(kw_only=True)
class StoredEviction:
    id: str
    victim: StoredWorkload
    at: float
    trigger: StoredTrigger
    hold: StoredHold
    adopted: bool
    forgotten: bool
    limit: str = ""
    room_for: str = ""

    @classmethod
    def of(cls, eviction: Eviction) -> Self:
        return cls(
            id=eviction.id,
            victim=StoredWorkload.of(eviction.victim),
            at=eviction.at,
            trigger=eviction.trigger.value,
            hold=StoredHold.of(eviction.hold),
            adopted=eviction.adopted,
            forgotten=eviction.forgotten,
            limit=eviction.limit,
            room_for=eviction.room_for,
        )

    def load(self) -> Eviction:
        return Eviction(
            id=self.id,
            victim=self.victim.load(),
            at=self.at,
            trigger=Trigger(self.trigger),
            hold=self.hold.load(),
            adopted=self.adopted,
            forgotten=self.forgotten,
            limit=self.limit,
            room_for=self.room_for,
        )


@dataclass(kw_only=True)
class StoredLedger:
    evictions: list[StoredEviction]
    attempts: list[StoredAttempt] = field(default_factory=list)
    refusals: list[StoredRefusal] = field(default_factory=list)
    blocks: list[StoredBlock] = field(default_factory=list)
    releases: list[StoredRelease] = field(default_factory=list)

    @classmethod
    def of(cls, ledger: Ledger) -> Self:
        return cls(
            evictions=[StoredEviction.of(eviction) for eviction in ledger.history],
            attempts=[StoredAttempt.of(attempt) for attempt in ledger.attempts],
            refusals=[StoredRefusal.of(refusal) for refusal in ledger.refusals],
            blocks=[StoredBlock.of(block) for block in ledger.blocks],
            releases=[StoredRelease.of(release) for release in ledger.releases],
        )

    def load(self) -> Ledger:
        return Ledger(
            history=tuple(eviction.load() for eviction in self.evictions),
            attempts=tuple(attempt.load() for attempt in self.attempts),
            refusals=tuple(refusal.load() for refusal in self.refusals),
            blocks=tuple(block.load() for block in self.blocks),
            releases=tuple(release.load() for release in self.releases),
        )
