"""Builds the node's container images with buildah, which needs no daemon and no registry."""

from pathlib import Path

from tests.real_node import debian
from tests.real_node.shell import run

PROJECT = Path(__file__).parents[2]
PAUSE = "localhost/pause:test"
PYTHON = "localhost/python:test"
WATCHDOG = "localhost/llmkube-watchdog:test"
BUILDAH = ("buildah", "--root", debian.CACHE / "images", "--storage-driver", "vfs")


def build_bases() -> None:
    if PAUSE not in _stored():
        _from_scratch(PAUSE, Path("/bin/busybox"), "/busybox", '["/busybox","sleep","2147483647"]')
    if PYTHON not in _stored():
        _from_scratch(PYTHON, debian.python_root(), "/", "[]")


def build_watchdog() -> None:
    """Builds the project's Dockerfile. pip trusts the certificates that this machine does."""
    run(
        *BUILDAH,
        *("build", "--isolation=chroot", f"--build-arg=BASE_IMAGE={PYTHON}", f"--tag={WATCHDOG}"),
        "--volume=/etc/ssl/certs:/etc/ssl/certs:ro",
        PROJECT,
    )
    run(*BUILDAH, "rmi", "--prune")


def export(image: str, archive: Path) -> None:
    run(*BUILDAH, "push", image, f"docker-archive:{archive}:{image}")


def _stored() -> list[str]:
    return run(*BUILDAH, "images", "--format={{.Name}}:{{.Tag}}").split()


def _from_scratch(image: str, source: Path, target: str, entrypoint: str) -> None:
    container = run(*BUILDAH, "from", "scratch").strip()
    run(*BUILDAH, "copy", container, source, target)
    run(*BUILDAH, "config", "--entrypoint", entrypoint, "--cmd", "", container)
    run(*BUILDAH, "commit", "--rm", container, image)
