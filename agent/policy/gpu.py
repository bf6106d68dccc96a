"""A GPU, as one reading shows it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Outsider:
    """An unmanaged process that holds GPU memory."""

    pid: int
    name: str
    gpu_bytes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Gpu:
    index: int = 0
    vendor: str
    name: str = ""
    is_unified: bool = False  # its memory is the host's
    total_bytes: int | None = None  # None for unified memory, and where the driver does not say
    free_bytes: int | None = None
    carve_out_free_bytes: int = 0  # of an APU's "VRAM", which the firmware keeps out of the host's total
    fill_bytes_per_second: float = 0.0
    failure: str = ""  # why it is unknown who holds what there
    is_pending: bool = False  # that is only until a reading that has just been asked for comes in
    is_removed: bool = False  # that failure is for good: it has left the machine
    lacks_access: bool = False  # that failure is for want of something that the agent could be granted
    outsiders: tuple[Outsider, ...] = ()  # the largest
    outsiders_host_bytes: int = 0  # what all of them hold of the host's memory through it
    unlisted_bytes: int = 0  # in use and no process's: the driver's own, or that of one which has just exited

    @property
    def used_bytes(self) -> int:
        return (self.total_bytes or 0) - (self.free_bytes or 0)
