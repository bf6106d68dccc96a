"""Stand-ins for the `python:slim` image, and the programs that the tests take from Debian. Each is kept in CACHE."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from tests.real_node.shell import run

CACHE = Path(os.environ.get("PUBLISH_TEST_CACHE", "/var/tmp/llmkube-watchdog-publish"))
EMULATED_PYTHON = '#!/bin/sh\nexec /qemu -0 "$0" /usr/bin/python3.11 "$@"\n'


def program(package: str, name: str) -> Path:
    """Unpacked and not installed, which would start a registry, or register QEMU with the kernel."""

    def unpack(folder: Path) -> None:
        run("apt-get", "update")
        run("apt-get", "download", package, cwd=folder)
        run("dpkg", "--extract", next(folder.glob("*.deb")), folder)

    return _cached(package, unpack) / "usr/bin" / name


def arm_python_root() -> Path:
    """Debian's Python for arm64, which starts QEMU itself and so needs no binfmt handler. Only the shell is amd64."""

    def unpack(root: Path) -> None:
        sources = sorted(Path("/etc/apt/sources.list.d").glob("debian*.sources"))
        packages = "--include=base-files,python3,python3-venv"
        run("mmdebstrap", "--variant=extract", "--architectures=arm64", packages, "bookworm", root, *sources)
        shutil.copy(program("qemu-user-static", "qemu-aarch64-static"), root / "qemu")
        for path in ("bin/sh", "usr/bin/python3"):
            (root / path).unlink(missing_ok=True)
        shutil.copy("/bin/busybox", root / "bin/sh")
        (root / "usr/bin/python3").write_text(EMULATED_PYTHON)
        (root / "usr/bin/python3").chmod(0o755)
        (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
        # Installing the packages would have compiled them. Without that, each start of Python is very slow.
        run("chroot", root, "python3", "-m", "compileall", "-q", "/usr/lib/python3.11")

    return _cached("python-arm64", unpack)


def _cached(name: str, fill: Callable[[Path], None]) -> Path:
    folder = CACHE / name
    if not folder.exists():
        part = folder.with_suffix(".part")
        shutil.rmtree(part, ignore_errors=True)
        part.mkdir(parents=True)
        fill(part)
        part.rename(folder)
    return folder
