"""Fixture trees for the kernel states that a test cannot cause. Sizes are GiB."""

import os
import shutil
import threading
from contextlib import contextmanager, suppress

GIB = 2**30
# The pods' folder and one burstable pod's, under the cgroup root.
LAYOUTS = {
    "cgroupfs": ("kubepods", "burstable/pod{uid}"),
    "systemd": ("kubepods.slice", "kubepods-burstable.slice/kubepods-burstable-pod{uid_}.slice"),
    "systemd-guaranteed": ("kubepods.slice", "kubepods-pod{uid_}.slice"),
    "kind": (
        "kubelet.slice/kubelet-kubepods.slice",
        "kubelet-kubepods-burstable.slice/kubelet-kubepods-burstable-pod{uid_}.slice",
    ),
    "kind-cgroupfs": ("kubelet/kubepods", "besteffort/pod{uid}"),
}


def write(file, text):
    """All at once, as the kernel would show it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{file.name}.{os.urandom(4).hex()}")
    partial.write_text(text)
    partial.replace(file)


def stall_text(full):
    return "".join(f"{kind} avg10={full:.2f} avg60={full:.2f} avg300=0.00 total=1\n" for kind in ("some", "full"))


class Kernel:
    """A /proc whose memory is made up and whose processes are real, and a cgroup tree."""

    def __init__(self, folder, total=64, layout="cgroupfs", version=2):
        self.proc, self.cgroup = folder / "proc", folder / "cgroup"
        self.sys = folder / "sys"
        self.total, self.version = total, version
        pods, self._pod = LAYOUTS[layout]
        self.kubepods = self.cgroup / ("memory" if version == 1 else "") / pods
        self.kubepods.mkdir(parents=True)
        if version == 2:
            write(self.cgroup / "cgroup.controllers", "cpu memory\n")
        self.memory(total / 2)
        for name in ("stat", "1"):
            (self.proc / name).symlink_to(f"/proc/{name}")

    @property
    def flags(self):
        return [f"--proc-root={self.proc}", f"--cgroup-root={self.cgroup}", f"--sys-root={self.sys}"]

    def memory(self, available, **lines):
        write(self.proc / "meminfo", self._meminfo(available, **lines))

    @contextmanager
    def memory_on_demand(self, available):
        """As the kernel does, this works the figure out at each read. Only one process may read it meanwhile."""
        meminfo, is_over = self.proc / "meminfo", threading.Event()

        def new_pipe():
            os.mkfifo(self.proc / ".pipe")
            (self.proc / ".pipe").replace(meminfo)

        def serve():
            while not is_over.is_set():
                with suppress(BrokenPipeError), meminfo.open("w") as pipe:
                    new_pipe()
                    pipe.write(self._meminfo(available()))

        new_pipe()
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            last_reader = os.open(meminfo, os.O_RDONLY | os.O_NONBLOCK)
            thread.join(5)
            os.close(last_reader)
            # A reader may be waiting at the last pipe, which nobody serves any more.
            with open(os.open(meminfo, os.O_RDWR), "w") as pipe:
                self.memory(self.total / 2)
                pipe.write(self._meminfo(self.total / 2))

    def _meminfo(self, available, **lines):
        """What is in use is anonymous, unless other lines of meminfo say otherwise."""
        anonymous = self.total - available - lines.get("Hugetlb", 0)
        values = {"MemTotal": self.total, "MemFree": available, "MemAvailable": available, "AnonPages": anonymous}
        values |= lines
        values["Hugetlb"] = values.pop("Hugetlb", 0)
        return "".join(f"{key}: {round(size * 2**20):>12} kB\n" for key, size in values.items())

    def stall(self, full):
        write(self.proc / "pressure" / "memory", stall_text(full))

    def show(self, pid):
        """Only what a test shows can be found, so only what it started can be signalled."""
        link = self.proc / str(pid)
        if not link.is_symlink():
            link.symlink_to(f"/proc/{pid}")

    def own_folder(self, pid):
        """A folder for a real process, to which a test can add made-up files. Make it before an agent looks."""
        folder = self.proc / str(pid)
        if folder.is_symlink() or not folder.exists():
            partial = self.proc / f".{pid}"
            partial.mkdir()
            for name in ("stat", "statm", "status", "cmdline", "smaps_rollup"):
                (partial / name).symlink_to(f"/proc/{pid}/{name}")
            folder.unlink(missing_ok=True)
            partial.rename(folder)
        return folder

    def put_in_cgroup(self, pid, cgroup):
        write(self.own_folder(pid) / "cgroup", f"0::{cgroup}\n" if self.version == 2 else f"4:memory:{cgroup}\n0::/\n")

    def pod_folder(self, uid):
        return self.kubepods / self._pod.format(uid=uid, uid_=uid.replace("-", "_"))

    def pod(self, uid, anonymous, **rest):
        self._cgroup(self.pod_folder(uid), anonymous, **rest)

    def remove_pod(self, uid):
        shutil.rmtree(self.pod_folder(uid), ignore_errors=True)

    def ceiling(self, limit, anonymous, **rest):
        self._cgroup(self.kubepods, anonymous, limit=limit, **rest)

    def limited(self, cgroup, limit, anonymous):
        root = self.cgroup / ("memory" if self.version == 1 else "")
        self._cgroup(root / cgroup.strip("/"), anonymous, limit=limit)

    def _cgroup(self, folder, anonymous, shared=0, cache=0, mapped=0, locked=0, limit=None, stall=0):
        """`mapped` is part of `cache`. Locked pages are mapped files too, and are on no list of the cache."""
        stat = {
            "anon": anonymous,
            "file": cache + shared + locked,
            "shmem": shared,
            "file_mapped" if self.version == 2 else "mapped_file": mapped + shared + locked,
            "inactive_file": cache / 4,
            "active_file": cache * 3 / 4,
            "unevictable": locked,
        }
        text = "".join(f"{key} {int(size * GIB)}\n" for key, size in stat.items())
        usage = f"{int((anonymous + shared + cache + locked) * GIB)}\n"
        if self.version == 2:
            files = {"memory.stat": text, "memory.current": usage, "memory.pressure": stall_text(stall)}
            files["cpu.stat"] = "usage_usec 0\nuser_usec 0\nsystem_usec 0\n"
            files["memory.max"] = f"{int(limit * GIB) if limit else 'max'}\n"
        else:
            own = "".join(f"{key} 0\n" for key in stat)  # v1 counts the children only in the totals
            files = {"memory.stat": own + "".join(f"total_{line}\n" for line in text.splitlines())}
            files["memory.usage_in_bytes"] = usage
            files["memory.limit_in_bytes"] = f"{int(limit * GIB) if limit else 9223372036854771712}\n"
        for name, content in files.items():
            write(folder / name, content)
