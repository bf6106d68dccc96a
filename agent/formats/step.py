"""One step of the loop, as records store it from version 2."""

from dataclasses import dataclass, field
from typing import Literal, Self

from agent.formats.ledger import StoredAttempt, StoredHold, StoredLedger, StoredResult, StoredTrigger
from agent.formats.readings import StoredMemory, StoredPressure
from agent.formats.workload import StoredWorkload
from agent.policy.decide import Decision, State, Step
from agent.policy.outcome import Outcome, Result
from agent.policy.reasons import Skip, Trigger
from agent.policy.snapshot import Claim, ClaimStage, EntryMatches, Inventory, Snapshot, UnmanagedPod


@dataclass(kw_only=True)
class StoredState:
    pressure: StoredPressure
    ledger: StoredLedger

    @classmethod
    def of(cls, state: State) -> Self:
        return cls(pressure=StoredPressure.of(state.pressure), ledger=StoredLedger.of(state.ledger))

    def load(self) -> State:
        return State(pressure=self.pressure.load(), ledger=self.ledger.load())


@dataclass(kw_only=True)
class StoredEntry:
    name: str
    group: str
    workloads: int
    expects_memory: bool = False


@dataclass(kw_only=True)
class StoredUnmanagedPod:
    key: str
    namespace: str
    name: str
    selector: str
    resident_bytes: int

    @classmethod
    def of(cls, pod: UnmanagedPod) -> Self:
        return cls(
            key=pod.key,
            namespace=pod.namespace,
            name=pod.name,
            selector=pod.selector,
            resident_bytes=pod.resident_bytes,
        )

    def load(self) -> UnmanagedPod:
        return UnmanagedPod(self.key, self.namespace, self.name, self.selector, self.resident_bytes)


@dataclass(kw_only=True)
class StoredClaim:
    claimant: StoredWorkload
    since: float
    stage: Literal["loading", "asking", "granted"]
    gpu: int | None = None

    @classmethod
    def of(cls, claim: Claim) -> Self:
        claimant = StoredWorkload.of(claim.claimant)
        return cls(claimant=claimant, since=claim.since, stage=claim.stage.value, gpu=claim.gpu)

    def load(self) -> Claim:
        return Claim(self.claimant.load(), self.since, ClaimStage(self.stage), self.gpu)


@dataclass(kw_only=True)
class StoredInventory:
    workloads: list[StoredWorkload]
    stale: str
    notes: tuple[str, ...]
    found: StoredLedger
    ended: tuple[str, ...]
    unwanted: tuple[str, ...]
    unconfirmed: tuple[str, ...]
    overtaken: tuple[str, ...] = ()
    entries: list[StoredEntry] = field(default_factory=list)
    unmanaged: list[StoredUnmanagedPod] = field(default_factory=list)
    claims: list[StoredClaim] = field(default_factory=list)

    @classmethod
    def of(cls, inventory: Inventory) -> Self:
        return cls(
            workloads=[StoredWorkload.of(workload) for workload in inventory.workloads],
            stale=inventory.stale,
            notes=inventory.notes,
            found=StoredLedger.of(inventory.found),
            ended=inventory.ended,
            unwanted=inventory.unwanted,
            unconfirmed=inventory.unconfirmed,
            overtaken=inventory.overtaken,
            entries=[
                StoredEntry(
                    name=entry.name, group=entry.group, workloads=entry.workloads, expects_memory=entry.expects_memory
                )
                for entry in inventory.entries
            ],
            unmanaged=[StoredUnmanagedPod.of(pod) for pod in inventory.unmanaged],
            claims=[StoredClaim.of(claim) for claim in inventory.claims],
        )

    def load(self) -> Inventory:
        return Inventory(
            workloads=tuple(workload.load() for workload in self.workloads),
            stale=self.stale,
            notes=self.notes,
            found=self.found.load(),
            ended=self.ended,
            unwanted=self.unwanted,
            unconfirmed=self.unconfirmed,
            overtaken=self.overtaken,
            entries=tuple(
                EntryMatches(entry.name, entry.group, entry.workloads, entry.expects_memory) for entry in self.entries
            ),
            unmanaged=tuple(pod.load() for pod in self.unmanaged),
            claims=tuple(claim.load() for claim in self.claims),
        )


@dataclass(kw_only=True)
class StoredSnapshot:
    at: float
    memory: StoredMemory
    inventory: StoredInventory
    blind: str
    stalled: tuple[str, ...]
    parked_bytes: int
    killed: list[StoredWorkload] = field(default_factory=list)

    @classmethod
    def of(cls, snapshot: Snapshot) -> Self:
        return cls(
            at=snapshot.at,
            memory=StoredMemory.of(snapshot.memory),
            inventory=StoredInventory.of(snapshot.inventory),
            blind=snapshot.blind,
            stalled=snapshot.stalled,
            parked_bytes=snapshot.parked_bytes,
            killed=[StoredWorkload.of(workload) for workload in snapshot.killed],
        )

    def load(self) -> Snapshot:
        return Snapshot(
            at=self.at,
            memory=self.memory.load(),
            inventory=self.inventory.load(),
            blind=self.blind,
            stalled=self.stalled,
            parked_bytes=self.parked_bytes,
            killed=tuple(workload.load() for workload in self.killed),
        )


@dataclass(kw_only=True)
class StoredOutcome:
    eviction_id: str
    result: StoredResult
    detail: str = ""
    hold: StoredHold = field(default_factory=StoredHold)
    retry_after_seconds: float = 0.0

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        return cls(
            eviction_id=outcome.attempt_id,
            result=outcome.result.value,
            detail=outcome.detail,
            hold=StoredHold.of(outcome.hold),
            retry_after_seconds=outcome.retry_after_seconds,
        )

    def load(self) -> Outcome:
        return Outcome(
            attempt_id=self.eviction_id,
            result=Result(self.result),
            detail=self.detail,
            hold=self.hold.load(),
            retry_after_seconds=self.retry_after_seconds,
        )


@dataclass(kw_only=True)
class StoredDecision:
    trigger: StoredTrigger | None
    skip: Skip | None  # its values label a metric, so they are fixed already
    victim: StoredWorkload | None
    attempts: list[StoredAttempt]
    room_for: str = ""

    @classmethod
    def of(cls, decision: Decision) -> Self:
        return cls(
            trigger=decision.trigger.value if decision.trigger else None,
            skip=decision.skip,
            victim=StoredWorkload.of(decision.victim) if decision.victim else None,
            attempts=[StoredAttempt.of(attempt) for attempt in decision.attempts],
            room_for=decision.room_for,
        )

    def load(self) -> Decision:
        return Decision(
            trigger=Trigger(self.trigger) if self.trigger else None,
            skip=self.skip,
            victim=self.victim.load() if self.victim else None,
            attempts=tuple(attempt.load() for attempt in self.attempts),
            room_for=self.room_for,
        )


@dataclass(kw_only=True)
class StoredStep:
    tick: int
    before: StoredState
    snapshot: StoredSnapshot
    outcomes: list[StoredOutcome]
    state: StoredState
    decision: StoredDecision

    @classmethod
    def of(cls, step: Step) -> Self:
        return cls(
            tick=step.tick,
            before=StoredState.of(step.before),
            snapshot=StoredSnapshot.of(step.snapshot),
            outcomes=[StoredOutcome.of(outcome) for outcome in step.outcomes],
            state=StoredState.of(step.state),
            decision=StoredDecision.of(step.decision),
        )

    def load(self) -> Step:
        return Step(
            tick=self.tick,
            before=self.before.load(),
            snapshot=self.snapshot.load(),
            outcomes=tuple(outcome.load() for outcome in self.outcomes),
            state=self.state.load(),
            decision=self.decision.load(),
        )
