"""A GPU, as records store it."""

from dataclasses import dataclass
from typing import Self

from agent.policy.gpu import Gpu, Outsider


@dataclass(kw_only=True)
class StoredOutsider:
    pid: int
    name: str
    gpu_bytes: int


@dataclass(kw_only=True)
class StoredGpu:
    index: int
    vendor: str
    name: str
    unified: bool
    total_bytes: int | None
    free_bytes: int | None
    fill_bytes_per_second: float
    failure: str
    pending: bool
    lacks_access: bool
    outsiders: list[StoredOutsider]
    outsiders_host_bytes: int
    unlisted_bytes: int

    @classmethod
    def of(cls, gpu: Gpu) -> Self:
        return cls(
            index=gpu.index,
            vendor=gpu.vendor,
            name=gpu.name,
            unified=gpu.is_unified,
            total_bytes=gpu.total_bytes,
            free_bytes=gpu.free_bytes,
            fill_bytes_per_second=gpu.fill_bytes_per_second,
            failure=gpu.failure,
            pending=gpu.is_pending,
            lacks_access=gpu.lacks_access,
            outsiders=[
                StoredOutsider(pid=other.pid, name=other.name, gpu_bytes=other.gpu_bytes) for other in gpu.outsiders
            ],
            outsiders_host_bytes=gpu.outsiders_host_bytes,
            unlisted_bytes=gpu.unlisted_bytes,
        )

    def load(self) -> Gpu:
        return Gpu(
            index=self.index,
            vendor=self.vendor,
            name=self.name,
            is_unified=self.unified,
            total_bytes=self.total_bytes,
            free_bytes=self.free_bytes,
            fill_bytes_per_second=self.fill_bytes_per_second,
            failure=self.failure,
            is_pending=self.pending,
            lacks_access=self.lacks_access,
            outsiders=tuple(Outsider(other.pid, other.name, other.gpu_bytes) for other in self.outsiders),
            outsiders_host_bytes=self.outsiders_host_bytes,
            unlisted_bytes=self.unlisted_bytes,
        )
