"""The memory figures and the level, as records store them."""

from dataclasses import dataclass, field
from typing import Self

from agent.formats.gpu import StoredGpu
from agent.policy.level import Level, Pressure
from agent.policy.snapshot import Limit, Memory, Stall, UnreadableLimit, kind_of


@dataclass(kw_only=True)
class StoredLimit:
    name: str
    total_bytes: int
    available_bytes: int
    mapped_bytes: int = 0
    fill_bytes_per_second: float = 0.0

    @classmethod
    def of(cls, limit: Limit) -> Self:
        return cls(
            name=limit.name,
            total_bytes=limit.total_bytes,
            available_bytes=limit.available_bytes,
            mapped_bytes=limit.mapped_bytes,
            fill_bytes_per_second=limit.fill_bytes_per_second,
        )

    def load(self) -> Limit:
        kind_of(self.name)  # raises ValueError for a kind that this release does not know
        return Limit(
            name=self.name,
            total_bytes=self.total_bytes,
            available_bytes=self.available_bytes,
            mapped_bytes=self.mapped_bytes,
            fill_bytes_per_second=self.fill_bytes_per_second,
        )


@dataclass(kw_only=True)
class StoredStall:
    some_10s: float
    full_10s: float
    full_60s: float

    @classmethod
    def of(cls, stall: Stall) -> Self:
        return cls(some_10s=stall.some_10s, full_10s=stall.full_10s, full_60s=stall.full_60s)

    def load(self) -> Stall:
        return Stall(some_10s=self.some_10s, full_10s=self.full_10s, full_60s=self.full_60s)


@dataclass(kw_only=True)
class StoredMemory:
    limits: list[StoredLimit] = field(default_factory=list)
    unexplained_bytes: int = 0
    stall: StoredStall | None = None
    failure: str = ""
    unreadable: dict[str, str] = field(default_factory=dict)  # the cause, by limit
    gpus: list[StoredGpu] = field(default_factory=list)

    @classmethod
    def of(cls, memory: Memory) -> Self:
        return cls(
            limits=[StoredLimit.of(limit) for limit in memory.limits],
            unexplained_bytes=memory.unexplained_bytes,
            stall=StoredStall.of(memory.stall) if memory.stall else None,
            failure=memory.failure,
            unreadable={limit.name: limit.cause for limit in memory.unreadable},
            gpus=[StoredGpu.of(gpu) for gpu in memory.gpus],
        )

    def load(self) -> Memory:
        return Memory(
            limits=tuple(limit.load() for limit in self.limits),
            unexplained_bytes=self.unexplained_bytes,
            stall=self.stall.load() if self.stall else None,
            failure=self.failure,
            unreadable=tuple(UnreadableLimit(name, cause) for name, cause in self.unreadable.items()),
            gpus=tuple(gpu.load() for gpu in self.gpus),
        )


@dataclass(kw_only=True)
class StoredPressure:
    known: bool = False
    level: int = 0
    cause: str = "host"
    below_critical_since: float | None = None
    normal_since: float | None = None

    @classmethod
    def of(cls, pressure: Pressure) -> Self:
        return cls(
            known=pressure.known,
            level=pressure.level.value,
            cause=pressure.cause,
            below_critical_since=pressure.below_critical_since,
            normal_since=pressure.normal_since,
        )

    def load(self) -> Pressure:
        return Pressure(
            known=self.known,
            level=Level(self.level),
            cause=self.cause,
            below_critical_since=self.below_critical_since,
            normal_since=self.normal_since,
        )
