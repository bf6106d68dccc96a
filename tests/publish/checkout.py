"""A copy of the project to run `make publish` in."""

import shutil
import subprocess
from pathlib import Path

PROJECT = Path(__file__).parents[2]
MAKE = shutil.which("make")


class Checkout:
    def __init__(self, folder: Path, environment: dict[str, str]):
        self.folder, self.environment = folder, environment
        shutil.copytree(PROJECT, folder, ignore=shutil.ignore_patterns(".git", ".venv", "tests", "*cache*", "shared"))

    def publish(self, **variables: str) -> subprocess.CompletedProcess[str]:
        """Whatever comes of it, no file of the checkout may change."""
        before = self._files()
        command = [MAKE, "--no-print-directory", "publish", *(f"{name}={value}" for name, value in variables.items())]
        done = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        print(done.stdout, done.stderr)  # pytest shows it if the test failed
        assert self._files() == before
        return done

    def _files(self) -> dict[Path, int]:
        return {path: path.stat().st_ctime_ns for path in self.folder.rglob("*")}
