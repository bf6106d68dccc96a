"""A workload, as every format stores it."""

from dataclasses import dataclass
from typing import Literal, Self

from agent.policy.workload import Growth, Priority, Role, Size, Workload


@dataclass(kw_only=True)
class StoredSize:
    resident_bytes: int
    mapped_bytes: int = 0
    rss_bytes: int | None = None
    device_bytes: int | None = None  # absent in version 1, which counted all that was declared
    gpu_bytes: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, size: Size) -> Self:
        return cls(
            resident_bytes=size.resident_bytes,
            mapped_bytes=size.mapped_bytes,
            rss_bytes=size.rss_bytes,
            device_bytes=size.device_bytes,
            gpu_bytes=size.gpu_bytes,
        )

    def load(self, declared_device_bytes: int) -> Size:
        return Size(
            resident_bytes=self.resident_bytes,
            mapped_bytes=self.mapped_bytes,
            rss_bytes=self.rss_bytes,
            device_bytes=declared_device_bytes if self.device_bytes is None else self.device_bytes,
            gpu_bytes=self.gpu_bytes,
        )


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
    priority_declared: bool = False
    pod_priority: int = 0
    ready: bool = True
    orphaned: bool = False
    cgroup: str = ""
    former_group: str = ""
    member_keys: tuple[str, ...] = ()
    unstoppable: str = ""
    model_digest: str = ""
    gpu_limit_bytes: int = 0
    is_gpu_limit_binding: bool = True
    role: Literal["whole", "model", "daemon"] = "whole"
    model: str = ""
    is_named_model: bool = False
    expected_bytes: int = 0
    expected_gpu_bytes: int = 0
    growth: tuple[tuple[str, int, float], ...] = ()  # the limit, the bytes and the seconds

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
            priority_declared=workload.priority_declared,
            pod_priority=workload.pod_priority,
            ready=workload.ready,
            orphaned=workload.orphaned,
            cgroup=workload.cgroup,
            former_group=workload.former_group,
            member_keys=workload.member_keys,
            unstoppable=workload.unstoppable,
            model_digest=workload.model_digest,
            gpu_limit_bytes=workload.gpu_limit_bytes,
            is_gpu_limit_binding=workload.is_gpu_limit_binding,
            role=workload.role.value,
            model=workload.model,
            is_named_model=workload.is_named_model,
            expected_bytes=workload.expected_bytes,
            expected_gpu_bytes=workload.expected_gpu_bytes,
            growth=tuple((growth.limit, growth.grown_bytes, growth.seconds) for growth in workload.growth),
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
            size=self.size.load(self.device_bytes) if self.size else None,
            priority_declared=self.priority_declared,
            pod_priority=self.pod_priority,
            ready=self.ready,
            orphaned=self.orphaned,
            cgroup=self.cgroup,
            former_group=self.former_group,
            member_keys=self.member_keys,
            unstoppable=self.unstoppable,
            model_digest=self.model_digest,
            gpu_limit_bytes=self.gpu_limit_bytes,
            is_gpu_limit_binding=self.is_gpu_limit_binding,
            role=Role(self.role),
            model=self.model,
            is_named_model=self.is_named_model,
            expected_bytes=self.expected_bytes,
            expected_gpu_bytes=self.expected_gpu_bytes,
            growth=tuple(Growth(*growth) for growth in self.growth),
        )
