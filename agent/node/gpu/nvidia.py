"""NVIDIA's GPUs, through NVML."""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

from agent.common.jobs import Clock
from agent.node.gpu.pci import adapters
from agent.node.gpu.source import Card, GpuClient, Holding
from agent.node.processes import UNREADABLE
from agent.policy.gpu import Gpu

LIBRARY = "libnvidia-ml.so.1"
# How long until another try: after the driver failed, and where there is none. It may be installed after we start.
RETRY_SECONDS, ABSENT_SECONDS = 2.0, 60.0
# The kernel gives its first PID namespace a fixed inode.
_HOST_PID_NAMESPACE = "pid:[4026531836]"
_PROCESS_LISTS = ("Compute", "Graphics", "MPSCompute")
# It holds memory for all its clients, whoever started it.
_MPS_SERVER = "nvidia-cuda-mps"


class _UnknownError(Exception):
    """What a card holds cannot be told."""


class NvidiaSource:
    vendor = "nvidia"

    def __init__(self, proc_root: str, sys_root: str, clock: Clock) -> None:
        self._proc_root = proc_root
        self._sys_root = sys_root
        self._clock = clock
        self._nvml: Any = None  # the module, while the library is initialised
        self._retry_at = 0.0
        self._cards: list[Card] = []
        self._handles: list[Any] = []  # None for a card that has no totals, or is unknown
        self._first_keys: dict[tuple[int, int], str] = {}  # by card and PID: the process, when it was first listed
        self._work: dict[GpuClient, float] = {}
        self._sampled_until: dict[int, int] = defaultdict(int)  # by card, in the driver's microseconds

    def read(self) -> list[Card]:
        if not self._nvml and self._clock() >= self._retry_at:
            self._connect()
        if self._nvml:
            self._read_cards()
        return self._cards

    def free_bytes(self) -> list[int | None]:
        return [self._free_bytes(handle) if handle and self._nvml else None for handle in self._handles]

    def work_seconds(self) -> dict[GpuClient, float | None]:
        """The driver only samples, so a client counts a second each time that it is found to have used its card."""
        counts: dict[GpuClient, float] = {}
        unknown: list[GpuClient] = []
        for index, card in enumerate(self._cards):
            clients = [holding.client for holding in card.holdings]
            if not clients or (active := self._active_pids(index)) is None:
                unknown += clients
                continue
            is_for_any = any(not client.key and client.pid in active for client in clients)  # the MPS server's work
            for client in clients:
                counts[client] = counts.get(client, self._work.get(client, 0.0)) + (is_for_any or client.pid in active)
        self._work = counts
        return {**counts, **dict.fromkeys(unknown)}

    def _active_pids(self, index: int) -> set[int] | None:
        """Those that have used the card since the last call. None if the driver does not say."""
        if not (nvml := self._nvml):
            return None
        try:
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            samples = nvml.nvmlDeviceGetProcessUtilization(handle, self._sampled_until[index])
        except nvml.NVMLError as error:
            return set() if isinstance(error, nvml.NVMLError_NotFound) else None
        self._sampled_until[index] = max([self._sampled_until[index], *(sample.timeStamp for sample in samples)])
        return {sample.pid for sample in samples if sample.smUtil or sample.memUtil or sample.encUtil or sample.decUtil}

    def _free_bytes(self, handle: Any) -> int | None:
        try:
            return int(self._nvml.nvmlDeviceGetMemoryInfo(handle).free)
        except self._nvml.NVMLError:
            return None

    def _connect(self) -> None:
        import ctypes

        try:
            ctypes.CDLL(LIBRARY)  # first, so that a machine with no GPU never pays for importing the bindings
        except OSError:
            self._retry_at = self._clock() + ABSENT_SECONDS
            self._fail_all(f"NVIDIA's driver library {LIBRARY} is not installed here", lacks_access=True)
            return
        import pynvml

        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            self._retry_at = self._clock() + (RETRY_SECONDS if self._cards else ABSENT_SECONDS)
            self._fail_all(f"NVIDIA's driver cannot be used: {error}")
        else:
            self._nvml = pynvml

    def _fail_all(self, cause: str, lacks_access: bool = False) -> None:
        """With no library to ask, the kernel still says whether there is a GPU."""
        count = sum(
            adapter.vendor == self.vendor and adapter.driver in ("", "nvidia") for adapter in adapters(self._sys_root)
        )
        with suppress(OSError):
            count = len(os.listdir(f"{self._proc_root}/driver/nvidia/gpus"))
        gpu = Gpu(vendor=self.vendor, failure=cause, lacks_access=lacks_access)
        self._cards = [Card(gpu)] * max(count, len(self._cards))
        self._handles = [None] * len(self._cards)

    def _read_cards(self) -> None:
        try:
            count = self._nvml.nvmlDeviceGetCount()
        except self._nvml.NVMLError as error:
            self._fail_all(f"NVIDIA's driver cannot be used: {error}")
            self._disconnect()
            return
        readings = [self._read_card(index) for index in range(count)]
        # A card that has left the list keeps its place, so that the other vendors' keep their numbers.
        removed = Gpu(vendor=self.vendor, failure="it has left the driver's list", is_removed=True)
        readings += [(Card(removed), None)] * (len(self._cards) - count)
        self._cards = [card for card, _ in readings]
        self._handles = [handle for _, handle in readings]
        if readings and not any(card.gpu.name for card in self._cards):
            self._disconnect()  # a driver that was reloaded answers only to a new initialisation

    def _disconnect(self) -> None:
        with suppress(self._nvml.NVMLError):
            self._nvml.nvmlShutdown()
        self._nvml = None
        self._retry_at = self._clock() + RETRY_SECONDS

    def _read_card(self, index: int) -> tuple[Card, Any]:
        """With its handle, if its free memory is worth polling."""
        nvml, gpu = self._nvml, Gpu(index=index, vendor=self.vendor)
        try:
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            gpu = replace(gpu, name=nvml.nvmlDeviceGetName(handle))
            mig_modes = self._if_supported("nvmlDeviceGetMigMode", handle)
            if mig_modes and mig_modes[0] == nvml.NVML_DEVICE_MIG_ENABLE:
                raise _UnknownError("MIG divides it, and its instances are not read")
            if totals := self._if_supported("nvmlDeviceGetMemoryInfo", handle):
                gpu = replace(gpu, total_bytes=totals.total, free_bytes=totals.free)
            else:
                gpu = replace(gpu, is_unified=True)
            if not _is_in_host_pid_namespace():
                gpu = replace(gpu, lacks_access=True)
                raise _UnknownError(
                    "the driver names processes by the host's PIDs, and the agent is in another PID namespace"
                )
            try:
                holdings = self._holdings(index, handle, gpu.is_unified)
            except _UnknownError:  # a process may just have exited
                holdings = self._holdings(index, handle, gpu.is_unified)
        except _UnknownError as error:
            return Card(replace(gpu, failure=str(error))), None
        except nvml.NVMLError as error:
            failure, is_lost = f"NVIDIA's driver answers: {error}", isinstance(error, nvml.NVMLError_GpuIsLost)
            return Card(Gpu(vendor=self.vendor, name=gpu.name, failure=failure, is_removed=is_lost)), None
        return Card(gpu, holdings), None if gpu.is_unified else handle

    def _holdings(self, index: int, handle: Any, is_unified: bool) -> tuple[Holding, ...]:
        sizes: dict[int, int] = {}
        for kind in _PROCESS_LISTS:
            listed = self._if_supported(f"nvmlDeviceGet{kind}RunningProcesses", handle)
            if listed is None and kind == "Compute":
                raise _UnknownError("the driver does not list its processes")
            for process in listed or ():
                if process.usedGpuMemory is None:
                    raise _UnknownError(f"the driver gives no figure for pid {process.pid}")
                # One that is on two lists has its whole size on both.
                sizes[process.pid] = max(sizes.get(process.pid, 0), process.usedGpuMemory)
        self._first_keys = {
            (card, pid): key for (card, pid), key in self._first_keys.items() if card != index or pid in sizes
        }
        return tuple(Holding(self._client(index, pid), size, size if is_unified else 0) for pid, size in sizes.items())

    def _client(self, index: int, pid: int) -> GpuClient:
        try:
            client = GpuClient.of(pid)
        except UNREADABLE:
            self._first_keys[index, pid] = ""  # whoever has this PID next is another
            raise _UnknownError(f"the driver lists pid {pid}, which is not in {self._proc_root}") from None
        if self._first_keys.setdefault((index, pid), client.key) != client.key:
            raise _UnknownError(f"the driver still lists pid {pid}, which another process has now")
        return replace(client, key="", pod="") if client.name.startswith(_MPS_SERVER) else client

    def _if_supported(self, function: str, handle: Any) -> Any:
        """None if this GPU or this driver does not have it."""
        nvml = self._nvml
        try:
            return getattr(nvml, function)(handle)
        except (nvml.NVMLError_NotSupported, nvml.NVMLError_FunctionNotFound):
            return None


def _is_in_host_pid_namespace() -> bool:
    with suppress(OSError):
        return os.readlink("/proc/self/ns/pid") == _HOST_PID_NAMESPACE
    return False
