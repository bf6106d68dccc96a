"""A workload, as every format stores it."""

from dataclasses import dataclass
from typing import Literal, Self

from agent.policy.workload import Priority, Size, Workload


@dataclass(kw_only=True)
class StoredSize:
    resident_bytes: int
    mapped_bytes: int = 0
    rss_bytes: int | None = None

    @classmethod
    def of(cls, size: Size) -> Self:
        return cls(resident_bytes=size.resident_bytes, mapped_bytes=size.mapped_bytes, rss_bytes=size.rss_bytes)

    def load(self) -> Size:
        return Size(resident_bytes=self.resident_bytes, mapped_bytes=self.mapped_bytes, rss_bytes=self.rss_bytes)


@dataclass(kw_only=True)
class StoredWorkload:
    key: str
    name: str
    namespace: str = ""
    instance: str = ""
    group: str = ""
    priority: Literal["batch", "low", "normal", "high", "critical"] = "normal"
    protected: bool = False
    runtime: str = ""
    policy_known: bool = True
    started_at: float = 0.0
    terminating: bool = False
    grace_seconds: float | None = None
    request_bytes: int = 0
    qos_class: str = ""
    device_bytes: int = 0
    size: StoredSize | None = None

    @classmethod
    def of(cls, workload: Workload) -> Self:
        return cls(
            key=workload.key,
            name=workload.name,
            namespace=workload.namespace,
            instance=workload.instance,
            group=workload.group,
            priority=workload.priority.value,
            protected=workload.protected,
            runtime=workload.runtime,
            policy_known=workload.policy_known,
            started_at=workload.started_at,
            terminating=workload.terminating,
            grace_seconds=workload.grace_seconds,
            request_bytes=workload.request_bytes,
            qos_class=workload.qos_class,
            device_bytes=workload.device_bytes,
            size=StoredSize.of(workload.size) if workload.size else None,
        )

    def load(self) -> Workload:
        return Workload(
            key=self.key,
            name=self.name,
            namespace=self.namespace,
            instance=self.instance,
            group=self.group,
            priority=Priority(self.priority),
            protected=self.protected,
            runtime=self.runtime,
            policy_known=self.policy_known,
            started_at=self.started_at,
            terminating=self.terminating,
            grace_seconds=self.grace_seconds,
            request_bytes=self.request_bytes,
            qos_class=self.qos_class,
            device_bytes=self.device_bytes,
            size=self.size.load() if self.size else None,
        )
