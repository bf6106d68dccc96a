"""The OOM killer, and the scores through which the backstop steers it."""

import os
from types import SimpleNamespace

from agent.policy.snapshot import HOST
from tests.simulation.host.machine import SLICE_PATH
from tests.simulation.promise import TOTAL_GIB, promise


class Kernel:
    def __init__(self, time, machine, policy):
        self._time, self._machine, self._policy = time, machine, policy
        self.killed = []  # when, and which app

    def kill_one(self):
        """Memory has run out between two looks of the agent's."""
        tasks = [task for run in self._machine.limits[HOST].holders for task in run.tasks if task.is_alive]
        if not tasks:
            return None
        task = max(tasks, key=lambda task: 1000 * (task.gib + task.mapped_gib) / TOTAL_GIB + task.adjustment)
        self.killed.append((self._time.now, task.run.app))
        for member in task.run.tasks:  # a server exits when it loses its worker
            self._machine.end(member)
        return task.run.app.name, task.adjustment

    def replacements(self):
        calls = SimpleNamespace(open=self._open, write=self._write, close=lambda _: None, O_WRONLY=os.O_WRONLY)
        return {
            "agent.backstop.scores.os": calls,
            "agent.backstop.scores.read": self._read,
            "agent.backstop.kills._EVENTS": SimpleNamespace(read=self._events),
            "agent.backstop.adjuster.POLL_SECONDS": 2,
        }

    def _read(self, path):
        task = self._machine.task_at(path)
        return task and b"%d" % task.adjustment

    def _events(self, path):
        return {"oom": 0, "oom_kill": sum(app.in_slice == (SLICE_PATH in path) for _, app in self.killed)}

    def _open(self, path, _flags):
        if not (task := self._machine.task_at(path)):
            raise FileNotFoundError
        if task.is_foreign:
            raise PermissionError
        return task

    def _write(self, task, content):
        promise(self._policy.kernel_backstop and self._policy.may_act, "no score is changed unless the backstop is on")
        task.adjustment = int(content)
        is_exposed = task.adjustment > 0
        promise(not is_exposed or (task.run and not task.run.app.protected), "the kernel is offered nothing protected")
