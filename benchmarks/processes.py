"""Small real processes, and their entries in a fixture /proc."""

from pathlib import Path

from tests.rig.kernel import Kernel, write

LIFE_SECONDS = "900"  # they end by themselves, should the benchmark be killed


def sleeper(name: str) -> dict[str, object]:
    """Arguments for Popen: a `sleep` whose command line begins with this name."""
    return {"args": [name, LIFE_SECONDS], "executable": "sleep"}


def show_in_pod(kernel: Kernel, pid: int, pod_uid: str, *, shown_as: int = 0) -> Path:
    """Only the `cgroup` file is made up. The others lead to the real process's."""
    entry = kernel.proc / str(shown_as or pid)
    write(entry / "cgroup", f"0::/../../../burstable/pod{pod_uid}/{'0123456789abcdef' * 4}\n")
    for name in ("stat", "statm", "cmdline"):
        (entry / name).symlink_to(f"/proc/{pid}/{name}")
    return entry
