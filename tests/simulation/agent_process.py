"""The real agent, wired as `run` wires it, with a model in place of threads, sockets and the kernel."""

import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from agent import wiring
from agent.common.errors import UserError
from agent.common.jobs import WHEN_WOKEN, Job
from tests.simulation.promise import promise
from tests.simulation.virtual_time import Process

CRASH_LOOP_SECONDS = 10


class AgentProcess:
    def __init__(self, time, kernel, promises, settings, note):
        """`kernel` answers for `HostMemory` and `Cgroups`."""
        self._time, self._kernel, self._promises = time, kernel, promises
        self._settings, self._note = settings, note
        self.state_file = Path(settings.state_dir, "state.json")
        self.process = self.latest = None

    @contextmanager
    def modelled(self, random, replacements):
        """Everything that the simulation replaces. `replacements` are those of one mode."""

        def say(event, message, **_):
            self._note("log", event, message)

        def crash(event, message, **_):
            promise(False, f"no thread fails: {message}: {sys.exc_info()[1]!r}")

        log = SimpleNamespace(debug=say, info=say, warning=say, error=say, exception=crash)
        threads = SimpleNamespace(
            Event=lambda: self.process.Event(),
            Condition=lambda: self.process.Condition(),
            Thread=lambda **how: self.process.Thread(**how),
        )
        once_a_second = SimpleNamespace(is_poll_due=lambda _: True, polled=lambda *_: None, seconds_to_wait=lambda: 1.0)
        modules = ("common.jobs", "evictor", "ladder", "kube.backend", "kube.evict", "common.stored_file")
        replacements = (
            {"agent.wiring.gpu_sources": lambda *_: []}
            | replacements
            | {
                "agent.common.jobs.threading": threads,
                "agent.common.jobs._Wakeup": threads.Event,
                **dict.fromkeys((f"agent.{module}.log" for module in modules), log),
                **dict.fromkeys(("agent.wiring.HostMemory", "agent.wiring.Cgroups"), lambda _: self._kernel),
                "agent.common.jobs.random": random,
                "agent.wiring.Server": lambda *_: SimpleNamespace(job=Job("HTTP server", lambda: WHEN_WOKEN)),
                "agent.wiring.Wakeups": lambda *_: SimpleNamespace(job=Job("kernel wake-ups", lambda: WHEN_WOKEN)),
                # The promises learn of an attempt from its step's report, which has to come first here.
                "agent.evictor.HEAD_START_SECONDS": 0,
                "agent.wiring.version": str,
                "agent.wiring.take_state_dir": lambda folder: Path(folder).mkdir(exist_ok=True),
                "agent.common.stored_file.os.fsync": lambda _: None,
                "agent.wiring.use_proc_root": str,
                "agent.history.kills._VMSTAT": SimpleNamespace(read=lambda _: None),
                "agent.node.sampler.read_stall": lambda _: None,
                # The loop glances ten times a second or more, which would be all that a run measures.
                "agent.watchdog.Pace": lambda *_: once_a_second,
            }
        )
        self.state_file.unlink(missing_ok=True)
        self.state_file.with_name("history.json").unlink(missing_ok=True)
        with ExitStack() as stack:
            for target, replacement in replacements.items():
                stack.enter_context(patch(target, replacement))
            stack.callback(self.kill)
            yield

    def start(self):
        self.process = Process(self._time)
        self._promises.on_start(self.process)
        self.process.spawn(self._main)

    def kill(self):
        if self.process:
            self.process.kill()
        self.process = self.latest = None

    def restart(self, random):
        """Returns what became of the state file."""
        if not self.process:
            return None
        self.kill()
        self._promises.on_kill()
        (state,) = random.choices(("kept", "lost", "corrupt"), (4, 2, 1))
        if state != "kept":
            self._promises.on_state_lost()
            self.state_file.unlink(missing_ok=True)
        if state == "corrupt":
            self.state_file.write_text('{"version": 1, "evic')
        self._time.after(random.choice((0.5, 0.5, 5, 45)), self.start)
        return state

    def _main(self):
        try:
            wiring.Agent(self._settings, [self._report], self._time.monotonic).start()
        except UserError as error:
            self._note("log", "exited", error)
            self._time.after(0, self._crash_loop, self.process)

    def _crash_loop(self, process):
        if process is self.process:
            self.kill()
            self._time.after(CRASH_LOOP_SECONDS, self.start)

    def _report(self, step, changes):
        gap = step.snapshot.at - self.latest.snapshot.at if self.latest else 0
        promise(gap < self._settings.memory_watchdog_interval + 0.1, "sampling goes on")
        self.latest = step
        if step.decision.skip:
            self._note("skip", step.decision.skip)
        for change in changes:
            self._note("log", change.kind, change.message)
        self._promises.on_step(step, changes)
