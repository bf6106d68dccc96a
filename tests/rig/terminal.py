"""An interactive bash on a terminal of its own, as a person has."""

import os
import shlex
import subprocess
from contextlib import suppress

import psutil

from tests.rig.command import environment
from tests.rig.waiting import until


class Terminal:
    def __init__(self):
        self._master, slave = os.openpty()
        os.set_blocking(self._master, False)
        argv = ["setsid", "--ctty", "bash", "--norc", "--noediting", "+o", "history", "-i"]
        # A test run in the background has SIGINT and SIGQUIT ignored, and bash would pass that on.
        argv = ["env", "--default-signal", *argv]
        self.shell = subprocess.Popen(argv, stdin=slave, stdout=slave, stderr=slave, env=environment(PS1=""))
        os.close(slave)
        self.output = ""
        self.type("stty -echo; echo $((6 * 7))\n")
        self.await_text("42")

    def type(self, text):
        os.write(self._master, text.encode())

    def run(self, argv):
        self.type(shlex.join(map(str, argv)) + "\n")

    def await_text(self, text):
        def is_shown():
            with suppress(BlockingIOError):
                self.output += os.read(self._master, 2**16).decode()
            return text in self.output

        until(is_shown, f"{text!r} on the terminal")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for child in psutil.Process(self.shell.pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
        self.shell.kill()
        self.shell.wait()
        os.close(self._master)
        print(self.output)
