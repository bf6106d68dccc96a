"""A model of the kernel of one node with 64 GiB and, in some histories, one GPU."""

import math
from dataclasses import dataclass
from types import SimpleNamespace

from agent.common.quantity import GIB
from agent.node.files import ReadError
from agent.node.gpu.source import Card, GpuClient, Holding
from agent.node.processes import Work
from agent.policy.gpu import Gpu
from agent.policy.snapshot import HOST, Limit, Stall
from tests.simulation.paging import Paging
from tests.simulation.promise import TOTAL_GIB

GPU_GIB = 80
LEAST_GIB = 0.05  # what a container holds as it starts, and what the kernel keeps free
OWN_ADJUSTMENT = 900  # the `oom_score_adj` of a Burstable pod


@dataclass
class Cgroup:
    app: object
    gib: float = LEAST_GIB  # without its mapped files
    gpu_gib: float = 0
    adjustment: int = OWN_ADJUSTMENT
    kills: int = 0
    killed_at: float = -math.inf


class Kernel:
    """It answers for `HostMemory` and `Cgroups`. A pod's UID is also its folder and its one process."""

    root = kubepods = "/model"
    version = SimpleNamespace(number=2)

    def __init__(self, time):
        self._time = time
        self.cgroups = {}  # of the pods that hold memory, by UID
        self.pods = {}  # as last scanned
        self.outsider_gib = 2.0
        self.is_outsider_a_driver = False  # then nothing in meminfo explains its memory
        self.left_gib = {}  # by the pods that have gone
        self.thrashing_since = None
        self.is_readable = True
        self.on_change = None
        self.paging = Paging(time, self._missing_gib)

    # The truth.

    @property
    def unowned_gib(self):
        return self.outsider_gib + sum(self.left_gib.values())

    @property
    def available_gib(self):
        return TOTAL_GIB - self.unowned_gib - sum(each.gib for each in self.cgroups.values())

    def mapped_gib(self, key):
        """Mapped files count as available, so they are squeezed out as that shrinks."""
        if not (wanted := self.cgroups[key].app.mapped_gib):
            return 0
        return wanted * min(1, self.available_gib / sum(each.app.mapped_gib for each in self.cgroups.values()))

    def _missing_gib(self, key):
        return self.cgroups[key].app.mapped_gib - self.mapped_gib(key) if key in self.cgroups else 0

    def held_gib(self, key):
        return self.cgroups[key].gib + self.mapped_gib(key)

    # What changes it.

    def start(self, key, app):
        self.cgroups[key] = Cgroup(app, min(LEAST_GIB, self.available_gib / 2), app.gpu_gib)
        self.on_change()

    def resize(self, key, gib):
        """It gets no more than there is."""
        if cgroup := self.cgroups.get(key):
            cgroup.gib = min(gib, cgroup.gib + max(0, self.available_gib - LEAST_GIB))
            self.on_change()

    def resize_outsider(self, gib):
        self.outsider_gib = max(0, min(gib, self.outsider_gib + self.available_gib - LEAST_GIB))
        self.on_change()

    def exit(self, key):
        if cgroup := self.cgroups.pop(key, None):
            if cgroup.app.leaves_share:
                self.left_gib[key] = cgroup.gib * cgroup.app.leaves_share
                self._time.after(cgroup.app.leaves_seconds, self.give_back, key)
            self.on_change()

    def give_back(self, key):
        if self.left_gib.pop(key, None):
            self.on_change()

    def kill_for_memory(self):
        """Returns the key of the OOM killer's choice. Its cgroup stays."""
        key = max(self.cgroups, key=lambda key: self.held_gib(key) / TOTAL_GIB * 1000 + self.cgroups[key].adjustment)
        self.cgroups[key].kills += 1
        self.cgroups[key].killed_at = self._time.now
        self.resize(key, LEAST_GIB)
        return key

    def set_thrashing(self, is_thrashing):
        self.thrashing_since = (self.thrashing_since or self._time.now) if is_thrashing else None
        self.on_change()

    def set_readable(self, is_readable):
        self.is_readable = is_readable
        self.on_change()

    # What the agent reads and writes.

    def read(self):
        if not self.is_readable:
            raise ReadError("meminfo is empty or cut short")
        unexplained_gib = self.outsider_gib if self.is_outsider_a_driver else 0
        return Limit(HOST, TOTAL_GIB * GIB, int(self.available_gib * GIB)), int(unexplained_gib * GIB)

    def stall(self, _):
        """Half of the time is lost, and the means catch up with that as the kernel's do."""
        if not self.thrashing_since:
            return None
        short, long = (0.5 * (1 - math.exp((self.thrashing_since - self._time.now) / span)) for span in (10, 60))
        return Stall(short, short, long)

    def has_reached_a_limit(self, _):
        return False

    def stalls_at_own_limit(self, *_):
        return False

    def parked_bytes(self):
        return 0

    def ceiling(self, _):
        return None

    def rescan(self):
        self.pods = {key: key for key in self.cgroups}

    def usage(self, key):
        return (int(self.cgroups[key].gib * GIB), int(self.mapped_gib(key) * GIB)) if key in self.cgroups else None

    def work(self, key):
        return Work(self._time.now * self.cgroups[key].app.is_busy) if key in self.cgroups else None

    def events(self, path):
        cgroup = self.cgroups.get(path.removesuffix("/memory.events"))
        return cgroup and {"oom": 0, "oom_kill": cgroup.kills}

    def processes(self, keys):
        return {key: [key] for key in self.cgroups if key in keys}

    def read_adjustment(self, key, _):
        return self.cgroups[key].adjustment if key in self.cgroups else None

    def write_adjustment(self, key, adjustment):
        self.cgroups[key].adjustment = adjustment


class Driver:
    """The GPU, as a `GpuSource`."""

    vendor = "model"

    def __init__(self, kernel):
        self._kernel = kernel

    def free_bytes(self):
        return [int((GPU_GIB - sum(each.gpu_gib for each in self._kernel.cgroups.values())) * GIB)]

    def work_seconds(self):
        return {GpuClient(1, key, "server", key): 0.0 for key in self._kernel.cgroups}

    def read(self):
        holders = {key: each.gpu_gib for key, each in self._kernel.cgroups.items() if each.gpu_gib}
        holdings = (Holding(GpuClient(1, key, "server", key), int(gib * GIB)) for key, gib in holders.items())
        return [Card(Gpu(vendor=self.vendor, total_bytes=GPU_GIB * GIB, free_bytes=self.free_bytes()[0]), (*holdings,))]
