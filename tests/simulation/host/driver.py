"""The model's GPUs, as a `GpuSource`."""

from agent.common.quantity import GIB
from agent.node.gpu.source import Card, GpuClient, Holding
from agent.policy.gpu import Gpu


class Driver:
    vendor = "model"

    def __init__(self, machine, process):
        self._machine, self._process = machine, process

    def free_bytes(self):
        limits = self._limits()
        return [None if self._machine.gpu_fault == name else int(limits[name][1] * GIB) for name in self._machine.gpus]

    def work_seconds(self):
        return {GpuClient.of(run.tasks[-1].pid): 0.0 for run in self._machine.runs if run.tasks[-1].is_alive}

    def read(self):
        limits = self._limits()
        return [self._card(name, *limits[name]) for name in self._machine.gpus]

    def _limits(self):
        while self._machine.gpu_fault == "hangs":
            self._process.sleep(0.5)
        return self._machine.limits

    def _card(self, name, total, available, holders):
        if self._machine.gpu_fault == name:
            return Card(Gpu(vendor=self.vendor, failure="GPU is lost"))
        gpu = Gpu(vendor=self.vendor, total_bytes=total * GIB, free_bytes=int(available * GIB))
        return Card(
            gpu, tuple(Holding(GpuClient.of(run.tasks[-1].pid), int(gib * GIB)) for run, gib in holders.items())
        )
