"""A host: its processes, their supervisors, a slice with a limit, GPUs, and what psutil shows of them."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import psutil

from agent.common.quantity import GIB
from agent.node.files import ReadError
from agent.policy.snapshot import HOST, Limit
from tests.simulation.promise import TOTAL_GIB
from tests.simulation.virtual_time import EPOCH

SLICE, SLICE_GIB = "/models.slice", 32
BOOTED_AT = EPOCH - 1000
GPUS, GPU_GIB = ("gpu:0", "gpu:1"), 40
SUPERVISOR, AGENT = 2, 3
PID_REUSE_SECONDS = 12


@dataclass
class App:
    """The truth about a workload, with the policy that its owner meant."""

    name: str
    gib: float
    priority: str
    protected: bool
    runtime: str
    in_slice: bool
    has_worker: bool  # a child that holds nearly all of its memory
    restart_seconds: float | None  # None with no supervisor
    gpu_gib: dict  # what it takes on each card when it starts


@dataclass(eq=False)
class Run:
    """One life of an app."""

    app: App
    started_at: float
    tasks: list = field(default_factory=list)  # the root comes first
    gpu_gib: dict = field(default_factory=dict)  # held by its last task
    # The rest is for the promises.
    signalled_at: float = 0.0
    is_finishing_owed: bool = False

    @property
    def gib(self):
        return sum(task.gib for task in self.tasks if task.is_alive)

    def held(self, limit_name):
        if limit_name in GPUS:
            return self.gpu_gib.get(limit_name, 0) * self.tasks[-1].is_alive
        return self.gib * (limit_name == HOST or self.app.in_slice)

    @property
    def is_serving(self):
        return self.tasks[0].is_alive and not self.signalled_at


@dataclass(eq=False)
class Task:
    pid: int
    parent: int
    argv: list
    gib: float = 0.0
    run: Run | None = None
    started_at: float = BOOTED_AT
    exit_seconds: float | None = 0.0  # after SIGTERM; None if it ignores that
    is_foreign: bool = False  # the agent may not signal it
    is_stuck: bool = False  # not even SIGKILL ends it
    is_alive: bool = True
    was_killed: bool = False


class Machine:
    """It also answers for `HostMemory` and `Cgroups`."""

    root = kubepods = ""

    def __init__(self, time, random, has_gpus):
        self._time, self._random = time, random
        self.tasks = {1: Task(1, 0, ["init"]), SUPERVISOR: Task(SUPERVISOR, 1, ["supervisord"])}
        self.tasks[AGENT] = Task(AGENT, 1, ["llmkube-watchdog", "run"])
        self.runs = []
        self.outsider_gib = 2.0
        self.is_readable = True
        self.gpus = GPUS if has_gpus else ()
        self.gpu_fault = None  # `hangs`, or the name of a card that is lost
        self.is_troubled = True  # whether new processes may be foreign or stuck
        self.changed_at = 0.0
        self.on_memory = self.on_signal = None
        self._freed_at = {}

    # Memory.

    def limits(self):
        """The size of each, what is available under it, and what each run holds there."""
        limits = {}
        for name, total in ({HOST: TOTAL_GIB, SLICE: SLICE_GIB} | dict.fromkeys(self.gpus, GPU_GIB)).items():
            holders = {run: gib for run in self.runs if (gib := run.held(name))}
            available = total - sum(holders.values()) - self.outsider_gib * (name == HOST)
            limits[name] = (total, max(0.0, available), holders)
        return limits

    def is_known(self, limit_name):
        return self.is_readable and not (limit_name in GPUS and self.gpu_fault in ("hangs", limit_name))

    def read(self):
        if not self.is_readable:
            raise ReadError("meminfo is empty or cut short")
        return Limit(HOST, TOTAL_GIB * GIB, int(self.limits()[HOST][1] * GIB)), 0

    def limit(self, name, folder, _host_bytes):
        return Limit(name, SLICE_GIB * GIB, int(self.limits()[SLICE][1] * GIB)) if folder == SLICE else None

    def parked_bytes(self):
        return 0

    def ceiling(self, _):
        return None

    def resize(self, run, gib):
        holder = run.tasks[-1]
        holder.gib = max(1.0, gib)
        self.on_memory()

    # Processes.

    def start(self, app):
        run = Run(app, self._time.now, gpu_gib=dict(app.gpu_gib))
        port = f"--port={self._random.randrange(8000, 9000)}"
        program = ["llama-server"] if app.runtime == "llamacpp" else ["vllm", "serve"]
        root = self._fork(run, SUPERVISOR, [*program, "--alias", app.name, port])
        holder = self._fork(run, root.pid, ["python", "worker.py"]) if app.has_worker else root
        root.gib = 0.7
        holder.gib = app.gib
        self.runs.append(run)
        self._changed()

    def end(self, task):
        if not task.is_alive:
            return
        task.is_alive = False
        del self.tasks[task.pid]
        self._freed_at[task.pid] = self._time.now
        for child in self.tasks.values():
            child.parent = 1 if child.parent == task.pid else child.parent
        app = task.run.app
        if task is task.run.tasks[0] and app.restart_seconds is not None:
            self._time.after(app.restart_seconds, self.start, app)
        self._changed()

    def signal(self, task, number):
        if task.is_foreign:
            raise psutil.AccessDenied(task.pid)
        if number:
            self.on_signal(task, number)
            task.was_killed |= number == 9
            seconds = 0.01 if number == 9 else task.exit_seconds
            if seconds is not None and not task.is_stuck:
                self._time.after(seconds, self.end, task)

    def _fork(self, run, parent, argv):
        now, chance = self._time.now, self._random.random
        is_free = (pid for pid in range(100, 10_000) if pid not in self.tasks)
        pid = next(pid for pid in is_free if now - self._freed_at.get(pid, 0) > PID_REUSE_SECONDS)
        task = self.tasks[pid] = Task(pid, parent, argv, run=run, started_at=now)
        task.exit_seconds = self._random.choice((0.02, 0.02, 0.02, 1, 4, None))
        task.is_foreign = self.is_troubled and chance() < 0.08
        task.is_stuck = self.is_troubled and chance() < 0.05
        run.tasks.append(task)
        return task

    def _changed(self):
        self.changed_at = self._time.now
        self.on_memory()

    # What the agent sees.

    def replacements(self):
        return {
            "psutil.pids": lambda: list(self.tasks),
            "psutil.Process": lambda pid=AGENT: _Handle(self, pid),
            "psutil.PROCFS_PATH": "/proc",
            "agent.node.processes.read": self._stat,
            "agent.node.processes.time": SimpleNamespace(time=self._time.monotonic),
            "agent.host.inspection._uptime": lambda: self._time.now - BOOTED_AT,
            "agent.host.inspection.cgroup_of": self._cgroup_of,
            "agent.host.sizes._ROLLUP": SimpleNamespace(read=lambda _: None),
            "agent.host.sizes.resident_of": lambda pid: (int(_Handle(self, pid).task().gib * GIB), 0),
            **{
                f"agent.host.{module}.argv_of": self._argv
                for module in ("births", "inspection", "supervisors.warnings")
            },
            "agent.host.backend.BIRTH_POLL_SECONDS": 1,
            "agent.host.inspection.cpu_ns_of": lambda _: None,
            "agent.node.patient.PatientReader.read_each": lambda _, read, pids, *__: {pid: read(pid) for pid in pids},
            "agent.host.requests.POLL_SECONDS": 3,  # it lists a real folder
        }

    def _stat(self, path):
        task = self.tasks.get(int(path.split("/")[2]))
        ticks = task and int((task.started_at - BOOTED_AT) * 100)
        return task and b"%d (x) S %d %d%s 1 0 %d\n" % (task.pid, task.parent, task.pid, b" 0" * 14, ticks)

    def _argv(self, pid):
        return _Handle(self, pid).task().argv

    def _cgroup_of(self, _proc_root, pid):
        app = self.tasks[pid].run.app
        return f"{SLICE if app.in_slice else '/system.slice'}/{app.name}.service"


class _Handle:
    """Like psutil's own, it never takes a later process with the same PID for its own."""

    def __init__(self, machine, pid):
        self.pid, self._machine, self._own = pid, machine, machine.tasks.get(pid)
        self.task()

    def task(self):
        if not (self._own and self._own.is_alive):
            raise psutil.NoSuchProcess(self.pid)
        return self._own

    def status(self):
        return self.task() and psutil.STATUS_SLEEPING

    def parents(self):
        return []

    def ppid(self):
        return self.task().parent

    def create_time(self):
        return self.task().started_at

    def send_signal(self, number):
        self._machine.signal(self.task(), number)
