"""What the agent may ask to stop a workload for it: systemd, and llama.cpp's router. Either may fail, or hang."""

import signal
from types import SimpleNamespace

from agent.common.errors import UserError
from tests.simulation.host.machine import ROUTER

FAULTS = (None, None, None, None, None, "refuses", "ignores", "hangs")


class Servers:
    def __init__(self, machine, apps, random, process):
        """`process` returns the agent's."""
        self._machine, self._random, self._process = machine, random, process
        self._apps = {app.name: app for app in apps}
        self.on_request = None
        self.faults = []  # for the next requests. After those, chance decides

    def replacements(self):
        return {
            "agent.host.supervisors.systemd.run_program": self._systemctl,
            "agent.host.models.daemon.listening_address": lambda _: None,
            "agent.host.models.daemon.LocalApi": lambda *_: SimpleNamespace(get=self._get, post=self._unload),
            "agent.host.models.unloading.threading": SimpleNamespace(Event=lambda: self._process().Event()),
            "agent.host.models.unloading.time": SimpleNamespace(sleep=lambda seconds: self._process().sleep(seconds)),
        }

    def _systemctl(self, argv, timeout_seconds):
        app = self._apps[argv[-1].removesuffix(".service")]
        run = self._machine.run_of(app)
        if "stop" in argv:
            if run:
                self._obey(run, timeout_seconds)
                self._terminate(run)
            app.is_stopped = True
        elif "start" in argv:
            app.is_stopped = False
            self._machine.start(app)
        unit = {
            "Id": argv[-1],
            "LoadState": "loaded",
            "ActiveState": "inactive" if not run else "deactivating" if app.is_stopped else "active",
            "MainPID": run.tasks[0].pid if run else 0,
            "Restart": "no" if app.restart_seconds is None else "always",
            "InvocationID": run.started_at if run else "",
        }
        return "\n".join(f"{key}={value}" for key, value in unit.items())

    def _get(self, path):
        models = [{"id": app.name} for app in self._apps.values() if app.parent == ROUTER]
        return {"role": "router"} if path == "/props" else {"data": models}

    def _unload(self, _path, body):
        run = self._machine.run_of(self._apps[body["model"]])
        if run and self._obey(run, 2) != "ignores":
            self._terminate(run)

    def _obey(self, run, timeout_seconds):
        self.on_request(run)
        faults = [self.faults.pop(0)] if self.faults else FAULTS if self._machine.is_troubled else [None]
        fault = self._random.choice(faults)
        if fault == "hangs":
            self._process().sleep(timeout_seconds)
        if fault in ("refuses", "hangs"):
            raise UserError(f"it {fault}")
        return fault

    def _terminate(self, run):
        for task in run.tasks:
            self._machine.deliver(task, signal.SIGTERM)
