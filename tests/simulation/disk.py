"""The disk under `--state-dir`. Its files are real, and a write to them may fail or hang."""

import errno
import os
from pathlib import Path
from types import SimpleNamespace

FAULTS = ("full", "write hangs", "sync fails", "sync hangs")


class Disk:
    def __init__(self, time, folder, sleep):
        self._time, self._folder, self._sleep = time, Path(folder), sleep
        self.fault = None
        # Since when the state file may lack what the agent knows. None while it is up to date.
        self.behind_since = None

    def replacements(self):
        disk = self

        class FaultyPath(type(Path())):
            def open(self, mode="r", *args, **options):
                if "w" in mode:
                    disk._before_write(self)
                return super().open(mode, *args, **options)

        calls = SimpleNamespace(**vars(os) | {"fsync": self._sync})
        clock = SimpleNamespace(time=self._time.monotonic)  # it names a file that is set aside
        replaced = {"Path": FaultyPath, "os": calls, "time": clock}
        return {f"agent.common.stored_file.{name}": each for name, each in replaced.items()}

    def set_fault(self, fault):
        self.fault = fault
        if fault:
            self.fall_behind()

    def fall_behind(self):
        self.behind_since = self.behind_since or self._time.now

    def erase(self, name="*"):
        for suffix in ("json", "new", "unreadable-*"):
            for path in self._folder.glob(f"{name}.{suffix}"):
                path.unlink()

    def _before_write(self, path):
        has_hung = self.fault == "write hangs"
        while self.fault == "write hangs":
            self._sleep(1)
        if self.fault == "full":
            path.touch()
            os.truncate(path, 0)  # opening it still works
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if path.stem == "state" and not (self.fault or has_hung):
            self.behind_since = None

    def _sync(self, _descriptor):
        while self.fault == "sync hangs":
            self._sleep(1)
        if self.fault == "sync fails":
            raise OSError(errno.EIO, os.strerror(errno.EIO))
