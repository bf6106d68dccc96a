"""A host of 1 GiB whose memory is made up and whose workloads are real processes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.rig.command import COMMAND
from tests.rig.giving_back import GivingKernel
from tests.rig.waiting import until

HOG, TRAINER = Path(__file__).with_name("hog.py"), Path(__file__).with_name("trainer.py")
NORMAL, WARNING, CRITICAL = 0.5, 0.15, 0.05
# An agent started so may not signal a process started with --foreign.
WITHOUT_CAP_KILL = ("setpriv", "--bounding-set=-kill", "--inh-caps=-kill", COMMAND)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can start another user's process")


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Host:
    def __init__(self, folder, **kernel):
        self.folder = folder
        self.kernel = GivingKernel(folder, total=1, **kernel)
        self.config = folder / "watchdog.yaml"
        self.config.write_text("")
        self._entries, self._processes = [], []

    @property
    def flags(self):
        """The guard's share is scaled to processes of a few MiB."""
        return [*self.kernel.flags, f"--config={self.config}", "--friendly-fire-guard=0.005"]

    def declare(self, name, **policy):
        self._entries.append({"name": name, "match": {"cmdline": f"--workload={name};"}} | policy)
        self.config.write_text(json.dumps({"workloads": self._entries}))

    def workload(self, name, *flags, **policy):
        self.declare(name, **policy)
        return self.respawn(name, *flags)

    def respawn(self, name, *flags):
        return self.run(f"--workload={name};", *flags)

    def argv(self, *flags, program=None):
        """`program` is the name that the script goes by."""
        script = HOG
        if program:
            script = self.folder / program
            script.write_text(HOG.read_text())
        return [sys.executable, "-SI", str(script), *flags, f"--proc={self.kernel.proc}"]

    def run(self, *flags, program=None):
        process = self.start(self.argv(*flags, program=program))
        until((self.kernel.proc / str(process.pid)).is_symlink, "the process to hold its memory")
        return process

    def child_of(self, process):
        (child,) = until(psutil.Process(process.pid).children)
        until((self.kernel.proc / str(child.pid)).is_symlink, "the child to hold its memory")
        return child

    def start(self, argv, is_shown=False, **options):
        """A hog shows itself to the agent, once it holds its memory."""
        self._processes.append(process := subprocess.Popen(argv, start_new_session=True, **options))
        if is_shown:
            (self.kernel.proc / str(process.pid)).symlink_to(f"/proc/{process.pid}")
        return process

    def close(self):
        self.kernel.close()
        for process in self._processes:
            with contextlib.suppress(psutil.Error):
                children = psutil.Process(process.pid).children() if process.poll() is None else []
                process.kill()
                for child in children:  # a supervisor gives each a process group of its own
                    child.kill()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
