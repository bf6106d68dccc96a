"""A step in version 1 of the record, and its migration to version 2."""

from dataclasses import dataclass, field, replace

from agent.formats.ledger import StoredTrigger
from agent.formats.ledger_v1 import EvictionV1, LedgerV1
from agent.formats.readings import StoredMemory, StoredPressure
from agent.formats.step import StoredDecision, StoredInventory, StoredOutcome, StoredSnapshot, StoredState, StoredStep
from agent.formats.workload import StoredWorkload
from agent.policy.reasons import Skip


@dataclass(kw_only=True)
class StateV1:
    pressure: StoredPressure
    ledger: LedgerV1

    def upgrade(self) -> StoredState:
        return StoredState(pressure=self.pressure, ledger=self.ledger.upgrade())


@dataclass(kw_only=True)
class InventoryV1:
    workloads: list[StoredWorkload] = field(default_factory=list)
    stale: str = ""
    notes: tuple[str, ...] = ()
    found: list[EvictionV1] = field(default_factory=list)
    ended: tuple[str, ...] = ()
    unwanted: tuple[str, ...] = ()
    unconfirmed: tuple[str, ...] = ()

    def upgrade(self) -> StoredInventory:
        return StoredInventory(
            workloads=self.workloads,
            stale=self.stale,
            notes=self.notes,
            found=LedgerV1(evictions=self.found).upgrade(),
            ended=self.ended,
            unwanted=self.unwanted,
            unconfirmed=self.unconfirmed,
        )


@dataclass(kw_only=True)
class SnapshotV1:
    at: float
    memory: StoredMemory
    inventory: InventoryV1
    blind: str = ""
    stalled: tuple[str, ...] = ()
    parked_bytes: int = 0

    def upgrade(self) -> StoredSnapshot:
        return StoredSnapshot(
            at=self.at,
            memory=self.memory,
            inventory=self.inventory.upgrade(),
            blind=self.blind,
            stalled=self.stalled,
            parked_bytes=self.parked_bytes,
        )


@dataclass(kw_only=True)
class OutcomeV1(StoredOutcome):
    respawn: bool = False  # the attempt's trigger says so now


@dataclass(kw_only=True)
class DecisionV1:
    trigger: StoredTrigger | None = None
    skip: Skip | None = None
    victim: StoredWorkload | None = None
    eviction: EvictionV1 | None = None
    respawns: list[EvictionV1] = field(default_factory=list)

    def upgrade(self) -> StoredDecision:
        requests = [replace(respawn, trigger="respawn") for respawn in self.respawns]
        requests += [self.eviction] if self.eviction else []
        attempts = [attempt for request in requests if (attempt := request.attempt())]
        return StoredDecision(trigger=self.trigger, skip=self.skip, victim=self.victim, attempts=attempts)


@dataclass(kw_only=True)
class StepV1:
    tick: int
    before: StateV1
    snapshot: SnapshotV1
    outcomes: list[OutcomeV1]
    state: StateV1
    decision: DecisionV1

    def upgrade(self) -> StoredStep:
        return StoredStep(
            tick=self.tick,
            before=self.before.upgrade(),
            snapshot=self.snapshot.upgrade(),
            outcomes=list(self.outcomes),
            state=self.state.upgrade(),
            decision=self.decision.upgrade(),
        )
