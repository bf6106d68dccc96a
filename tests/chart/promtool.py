"""Finds promtool. conda-forge's Prometheus lacks it, so it is unpacked from Debian's package, which needs no root."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.rig.tools import BIN


def promtool():
    if found := shutil.which("promtool") or shutil.which("promtool", path=BIN):
        return found
    if not shutil.which("apt-get"):
        pytest.skip("promtool is not on PATH, and there is no apt to fetch it")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "lists/partial").mkdir(parents=True)
        private = (f"-oDir::State::Lists={folder / 'lists'}", f"-oDir::Cache={folder}")

        def run(*command):
            return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout

        run("apt-get", *private, "update")
        # It has a package of its own from Debian 13 on.
        run("apt-get", *private, "download", run("apt-cache", *private, "pkgnames", "promtool").strip() or "prometheus")
        run("dpkg-deb", "--extract", next(folder.glob("*.deb")), folder)
        return shutil.move(folder / "usr/bin/promtool", BIN / "promtool")
