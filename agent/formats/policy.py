"""The deciding settings, as a record's header stores them."""

from dataclasses import dataclass
from typing import Literal, Self

from agent.common.quantity import Threshold
from agent.policy.config import Mode, Policy, RespawnPolicy


@dataclass(kw_only=True)
class StoredThreshold:
    share: float | None = None
    size_bytes: int = 0

    @classmethod
    def of(cls, threshold: Threshold) -> Self:
        return cls(share=threshold.share, size_bytes=threshold.size_bytes)

    def load(self) -> Threshold:
        return Threshold(share=self.share, size_bytes=self.size_bytes)


@dataclass(kw_only=True)
class StoredPolicy:
    mode: Literal["host", "kubernetes"]
    memory_pressure_warning: StoredThreshold
    memory_pressure_critical: StoredThreshold
    eviction_enabled: bool
    dry_run: bool
    friendly_fire_guard: float
    recovery_period: float
    evictable_runtimes: tuple[str, ...]
    max_evictions: int
    eviction_window: float
    max_grace_period: float
    respawn_policy: Literal["fit", "normal"]
    evict_ahead: bool
    evict_on_thrashing: bool
    respect_requests: bool
    gpu_memory_warning: StoredThreshold | None = None
    gpu_memory_critical: StoredThreshold | None = None
    last_resort: StoredThreshold | None = None
    enforce_gpu_limits: bool = False
    kernel_backstop: bool = False

    @classmethod
    def of(cls, policy: Policy) -> Self:
        return cls(
            mode=policy.mode.value,
            memory_pressure_warning=StoredThreshold.of(policy.memory_pressure_warning),
            memory_pressure_critical=StoredThreshold.of(policy.memory_pressure_critical),
            eviction_enabled=policy.eviction_enabled,
            dry_run=policy.dry_run,
            friendly_fire_guard=policy.friendly_fire_guard,
            recovery_period=policy.recovery_period,
            evictable_runtimes=policy.evictable_runtimes,
            max_evictions=policy.max_evictions,
            eviction_window=policy.eviction_window,
            max_grace_period=policy.max_grace_period,
            respawn_policy=policy.respawn_policy.value,
            evict_ahead=policy.evict_ahead,
            evict_on_thrashing=policy.evict_on_thrashing,
            respect_requests=policy.respect_requests,
            gpu_memory_warning=StoredThreshold.of(policy.gpu_memory_warning) if policy.gpu_memory_warning else None,
            gpu_memory_critical=StoredThreshold.of(policy.gpu_memory_critical) if policy.gpu_memory_critical else None,
            last_resort=StoredThreshold.of(policy.last_resort) if policy.last_resort else None,
            enforce_gpu_limits=policy.enforce_gpu_limits,
            kernel_backstop=policy.kernel_backstop,
        )

    def load(self) -> Policy:
        return Policy(
            mode=Mode(self.mode),
            memory_pressure_warning=self.memory_pressure_warning.load(),
            memory_pressure_critical=self.memory_pressure_critical.load(),
            eviction_enabled=self.eviction_enabled,
            dry_run=self.dry_run,
            friendly_fire_guard=self.friendly_fire_guard,
            recovery_period=self.recovery_period,
            evictable_runtimes=self.evictable_runtimes,
            max_evictions=self.max_evictions,
            eviction_window=self.eviction_window,
            max_grace_period=self.max_grace_period,
            respawn_policy=RespawnPolicy(self.respawn_policy),
            evict_ahead=self.evict_ahead,
            evict_on_thrashing=self.evict_on_thrashing,
            respect_requests=self.respect_requests,
            gpu_memory_warning=self.gpu_memory_warning.load() if self.gpu_memory_warning else None,
            gpu_memory_critical=self.gpu_memory_critical.load() if self.gpu_memory_critical else None,
            last_resort=self.last_resort.load() if self.last_resort else None,
            enforce_gpu_limits=self.enforce_gpu_limits,
            kernel_backstop=self.kernel_backstop,
        )
