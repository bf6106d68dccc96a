"""An eviction in version 1 of every format."""

from dataclasses import dataclass, field
from typing import Literal, Self

from agent.formats.workload import StoredWorkload
from agent.policy.eviction import Eviction, Hold, Stage, Trigger, Wait


@dataclass(kw_only=True)
class StoredHold:
    placed: bool = False
    controller: str = ""
    revision: str = ""


@dataclass(kw_only=True)
class EvictionV1:
    id: str
    victim: StoredWorkload
    at: float
    grace_seconds: float
    trigger: Literal["critical", "forecast", "thrashing"] = "critical"
    stage: Literal["requested", "unsure", "stopping", "overdue", "done"] = "requested"
    answered_at: float = 0.0
    waiting_for: Literal["victim", "reading", "normal", "room", "headroom"] | None = None
    repeat: bool = False
    forgotten: bool = False
    adopted: bool = False
    hold: StoredHold = field(default_factory=StoredHold)
    bystanders: tuple[str, ...] = ()

    @classmethod
    def of(cls, eviction: Eviction) -> Self:
        hold = eviction.hold
        return cls(
            id=eviction.id,
            victim=StoredWorkload.of(eviction.victim),
            at=eviction.at,
            grace_seconds=eviction.grace_seconds,
            trigger=eviction.trigger.value,
            stage=eviction.stage.value,
            answered_at=eviction.answered_at,
            waiting_for=eviction.waiting_for.value if eviction.waiting_for else None,
            repeat=eviction.repeat,
            forgotten=eviction.forgotten,
            adopted=eviction.adopted,
            hold=StoredHold(placed=hold.placed, controller=hold.controller, revision=hold.revision),
            bystanders=eviction.bystanders,
        )

    def load(self) -> Eviction:
        return Eviction(
            id=self.id,
            victim=self.victim.load(),
            at=self.at,
            grace_seconds=self.grace_seconds,
            trigger=Trigger(self.trigger),
            stage=Stage(self.stage),
            answered_at=self.answered_at,
            waiting_for=Wait(self.waiting_for) if self.waiting_for else None,
            repeat=self.repeat,
            forgotten=self.forgotten,
            adopted=self.adopted,
            hold=Hold(self.hold.placed, self.hold.controller, self.hold.revision),
            bystanders=self.bystanders,
        )
