"""The real agent, wired as `run` wires it, with a model in place of threads, sockets and the kernel."""

import sys
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from agent import wiring
from agent.common.errors import UserError
from agent.common.jobs import WHEN_WOKEN, Job
from tests.simulation.disk import Disk
from tests.simulation.promise import promise
from tests.simulation.virtual_time import Process

CRASH_LOOP_SECONDS = 10

for mode in ("host", "kube"):
    import_module(f"agent.{mode}.backend")
LOGS = [f"{name}.log" for name, module in sys.modules.items() if name.startswith("agent.") and "log" in vars(module)]


class AgentProcess:
    def __init__(self, time, kernel, promises, settings, note):
        """`kernel` answers for `HostMemory` and `Cgroups`. `promises` are told of each start, step, pause and death."""
        self._time, self._kernel, self._promises = time, kernel, promises
        self._settings, self._note = settings, note
        self.state_file = Path(settings.state_dir, "state.json")
        self.disk = Disk(time, settings.state_dir, lambda seconds: self.process.sleep(seconds))
        self.process = self.latest = None

    @contextmanager
    def modelled(self, random, replacements):
        """Everything that the simulation replaces. `replacements` are those of one mode."""

        def say(event, message="", **fields):
            self._note(*(("rung", fields["remedy"]) if event == "remedy_taken" else ("log", event)), message)

        def crash(event, message, **_):
            promise(False, f"no thread fails: {message}: {sys.exc_info()[1]!r}")

        log = SimpleNamespace(debug=say, info=say, warning=say, error=say, exception=crash)
        threads = SimpleNamespace(
            Event=lambda: self.process.Event(),
            Condition=lambda: self.process.Condition(),
            Thread=lambda **how: self.process.Thread(**how),
        )
        once_a_second = SimpleNamespace(is_poll_due=lambda _: True, polled=lambda *_: None, seconds_to_wait=lambda: 1.0)
        replacements = (
            {
                "agent.wiring.gpu_sources": lambda *_: [],
                "agent.node.numa.watch.Nodes": lambda _: SimpleNamespace(all={0}),
                "agent.node.sampler.read_stall": lambda _: None,
                "agent.node.sampler.largest_shared_files": tuple,
                "agent.history.kills._VMSTAT": SimpleNamespace(read=lambda _: None),
            }
            | self.disk.replacements()
            | replacements
            | {
                "agent.common.jobs.threading": threads,
                "agent.common.jobs._Wakeup": threads.Event,
                **dict.fromkeys(LOGS, log),
                **dict.fromkeys(("agent.wiring.HostMemory", "agent.wiring.Cgroups"), lambda *_: self._kernel),
                "agent.wiring.Paging": lambda _: self._kernel.paging,
                "agent.common.jobs.random": random,
                "agent.wiring.Server": lambda *_: SimpleNamespace(job=Job("HTTP server", lambda: WHEN_WOKEN), port=0),
                "agent.wiring.Wakeups": lambda *_: SimpleNamespace(job=Job("kernel wake-ups", lambda: WHEN_WOKEN)),
                # The promises learn of an attempt from its step's report, which has to come first here.
                "agent.evictor.HEAD_START_SECONDS": 0,
                "agent.wiring.version": str,
                "agent.wiring.take_state_dir": lambda folder: Path(folder).mkdir(exist_ok=True),
                "agent.wiring.use_proc_root": str,
                # The loop glances ten times a second or more, which would be all that a run measures.
                "agent.watchdog.Pace": lambda *_: once_a_second,
            }
        )
        self.disk.erase()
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

    def pause(self, seconds):
        """As SIGSTOP and SIGCONT do, or a node that thrashes."""
        if not self.process or self.process.paused_until > self._time.now:
            return None
        self.process.paused_until = self._time.now + seconds
        self.disk.fall_behind()
        self._promises.on_pause(seconds)
        return seconds

    def restart(self, random):
        """Returns what became of the state file."""
        if not self.process:
            return None
        self.kill()
        self._promises.on_kill()
        if self.disk.behind_since:
            self._promises.on_state_behind(self.disk.behind_since)
        (state,) = random.choices(("kept", "lost", "corrupt"), (4, 2, 1))
        if state != "kept":
            self._promises.on_state_lost()
            self.disk.erase("state")
        if state == "corrupt":
            self.state_file.write_text('{"version": 1, "evic')
        if self._settings.learn_sizes and random.random() < 0.3:
            self.disk.erase("sizes")
            self.state_file.with_name("sizes.json").write_text('{"version": 1, "sizes": {"a": {"host_bytes": "1e99')
            self._note("disk", "sizes damaged")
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
        gap = step.snapshot.at - max(self.latest.snapshot.at, self.process.paused_until) if self.latest else 0
        promise(gap < self._settings.memory_watchdog_interval + 0.1, "sampling goes on")
        self.latest = step
        if step.decision.skip:
            self._note("skip", step.decision.skip)
        for attempt in step.decision.attempts:
            self._note("trigger", attempt.trigger, attempt.victim.name, attempt.limit)
        for change in changes:
            self._note("log", change.kind, change.message)
        self._promises.on_step(step, changes)
