"""The real agent, wired as `run` wires it, with the model in place of threads, sockets and the kernel."""

from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from agent import wiring
from agent.common.errors import UserError
from agent.common.jobs import WHEN_WOKEN, Job
from agent.settings import Settings
from tests.simulation.promises import promise
from tests.simulation.virtual_time import Process
from tests.simulation.world import HOLD_NAMESPACE, NODE

CRASH_LOOP_SECONDS = 10


@cache
def settings_for(folder, **choices):
    fixed = {"node_name": NODE, "hold_namespace": HOLD_NAMESPACE, "state_dir": folder, "proc_root": f"{folder}/none"}
    return Settings(**fixed, recovery_period=10, eviction_window=120, **choices)


class AgentProcess:
    def __init__(self, time, world, network, promises, settings, note):
        self._time, self._world, self._network, self._promises = time, world, network, promises
        self._settings, self._note = settings, note
        self.state_file = Path(settings.state_dir, "state.json")
        self.process = self.latest = None

    @contextmanager
    def modelled(self, random):
        """Everything that the simulation replaces."""

        def connect(api):
            api.server, api.namespace, api._settings = "", HOLD_NAMESPACE, SimpleNamespace(auth_settings=dict)
            api._pool = SimpleNamespace(request=partial(self._network.request, self.process))

        def say(event, message, **_):
            self._note("log", event, message)

        def crash(event, message, **_):
            promise(False, f"no thread dies: {message}")

        log = SimpleNamespace(debug=say, info=say, warning=say, error=say, exception=crash)
        threads = SimpleNamespace(Event=lambda: self.process.Event(), Thread=lambda **how: self.process.Thread(**how))
        replacements = {
            "agent.common.jobs.threading": threads,
            "agent.kube.watch_cache.time": self._time,
            **dict.fromkeys(("agent.common.jobs.random", "agent.kube.watch_cache.random"), random),
            **dict.fromkeys(
                ("agent.common.jobs.log", "agent.evictor.log", "agent.kube.evict.log", "agent.state_file.log"), log
            ),
            "agent.kube.api.Api._connect": connect,
            **dict.fromkeys(("agent.wiring.HostMemory", "agent.wiring.Cgroups"), lambda _: self._world),
            "agent.wiring.Server": lambda *_: SimpleNamespace(job=Job("HTTP server", lambda: WHEN_WOKEN)),
            "agent.wiring.version": str,
            "agent.wiring.use_proc_root": str,
            "agent.node.processes._pids": list,
            "agent.node.sampler.read_stall": lambda _: None,
            # Near Critical the loop polls a hundred times a second, which would be all that a run measures.
            "agent.watchdog.poll_seconds": lambda *_: 1.0,
        }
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
        self._promises.on_step(step, changes)
