"""The node: a QEMU guest with a kubelet, containerd, cgroup v2 and an OOM killer of its own."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.real_node import debian, images
from tests.real_node.network import HOST_IP, NODE_IP, TAP
from tests.real_node.shell import background, items, run, until
from tests.real_node.workloads import condition, is_ready
from tests.rig.tools import tool

MEMORY_MIB = 2048
# Other work on this machine must not decide the outcomes. Where the kernel shares the CPU out by session, `nice`
# counts only within one, so the guest has a session of its own and that is favoured too.
FAVOURED = ("setsid", "sh", "-c", 'echo -10 >/proc/self/autogroup; exec nice -n -10 "$@"', "sh")
# An emulated HPET is slow to read, and code at a new address has to be translated anew.
EMULATION_AIDS = "mitigations=off tsc=reliable norandmaps"
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "makeIPTablesUtilChains": False,
    "clusterDNS": ["10.96.0.10"],
}


class Guest:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def sh(self, script: str, stdin: str = "") -> str:
        options = ("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "ConnectTimeout=60", "LogLevel=ERROR")
        flags = (f"-o{option}" for option in options)
        return run("ssh", "-i", self._folder / "ssh", *flags, f"root@{NODE_IP}", script, stdin=stdin)


class Machine(Guest):
    _kubelet: dict | None = None

    def load(self, image: str) -> None:
        """Over plain HTTP: ssh's ciphers are slow under emulation."""
        archive = self._folder / "served/image.tar"
        images.export(image, archive)
        self.sh(f"busybox wget -qO- http://{HOST_IP}:8000/{archive.name} | ctr -n k8s.io images import - && sync")
        archive.unlink()

    def use_kubelet(self, **settings: object) -> None:
        """Has the kubelet run with its defaults and these settings, and waits until the node takes pods."""
        if settings != self._kubelet:
            self.sh("cat >/etc/kubernetes/kubelet.yaml", stdin=json.dumps(KUBELET | settings))
            if self._kubelet is not None:
                self._restart_kubelet()
            self._kubelet = settings
        if any(condition(node).get("status") == "True" for node in items("nodes")):
            self._restart_kubelet()  # Or it turns pods away for five more minutes.
        until("the node to take pods", _takes_pods)

    def kernel_kills(self) -> int:
        return int(self.sh("grep '^oom_kill ' /proc/vmstat").split()[1])

    def meminfo_mib(self, field: str) -> int:
        return int(self.sh(f"grep ^{field}: /proc/meminfo").split()[1]) >> 10

    def cgroup_file(self, pod: dict, name: str) -> str:
        tier = {"Guaranteed": "", "Burstable": "burstable", "BestEffort": "besteffort"}[pod["status"]["qosClass"]]
        return self.sh(f"cat /sys/fs/cgroup/kubepods/{tier}/pod{pod['metadata']['uid']}/{name}")

    def _restart_kubelet(self) -> None:
        old = self.sh("cat /run/kubelet.pid").strip()
        self.sh(f"kill {old}; while [ $(cat /run/kubelet.pid) = {old} ]; do sleep 1; done")
        until("the kubelet", lambda: self.sh("busybox wget -qO- http://127.0.0.1:10248/healthz") == "ok")


@contextmanager
def machine(folder: Path) -> Iterator[Machine]:
    """Boots the node. The folder holds the control plane's `kubelet.conf`."""
    root = folder / "root"
    run("cp", "-a", debian.node_root(), root)
    shutil.copytree(Path(__file__).with_name("guest"), root, dirs_exist_ok=True)
    (root / "etc/kubernetes").mkdir(exist_ok=True)
    shutil.copy(folder / "kubelet.conf", root / "etc/kubernetes")
    shutil.copy(tool("kubelet"), root / "usr/bin")
    (folder / "served").mkdir()
    server = ("busybox", "httpd", "-f", "-p", f"{HOST_IP}:8000", "-h", folder / "served")
    with background(folder / "httpd.log", *server), booted(root, "/init"):
        yield Machine(folder)


@contextmanager
def booted(root: Path, init: str, memory_mib: int = MEMORY_MIB) -> Iterator[None]:
    """Moves this tree to a disk, and runs a guest from that. Its key and its console's log go beside the tree."""
    folder, disk = root.parent, _disk(root)
    qemu = (
        *FAVOURED,
        *("qemu-system-x86_64", "-accel", "tcg", "-nographic", "-no-reboot"),
        *("-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+cx16", "-smp", "2", "-m", str(memory_mib)),
        *("-kernel", debian.kernel()),
        *("-append", f"root=/dev/nvme0n1 rootwait rw init={init} net.ifnames=0 console=ttyS0 quiet {EMULATION_AIDS}"),
        *("-drive", f"file={disk},format=raw,if=none,id=disk,cache=unsafe", "-device", "nvme,drive=disk,serial=test"),
        *("-netdev", f"tap,id=net,ifname={TAP},script=no,downscript=no", "-device", "virtio-net-pci,netdev=net"),
    )
    try:
        with background(folder / "console.log", *qemu):
            until("the guest to boot", lambda: Guest(folder).sh("echo up"))
            yield
    finally:
        disk.unlink()


def _disk(root: Path) -> Path:
    folder = root.parent
    for path in ("etc/dropbear", "root/.ssh"):
        (root / path).mkdir(parents=True, exist_ok=True)
    (root / "etc/resolv.conf").write_text("")
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "ssh")
    shutil.copy(folder / "ssh.pub", root / "root/.ssh/authorized_keys")
    run("mke2fs", "-q", "-t", "ext4", "-d", root, folder / "disk.img", "12G")
    shutil.rmtree(root)
    return folder / "disk.img"


def _takes_pods() -> bool:
    return any(is_ready(node) and not node["spec"].get("taints") for node in items("nodes"))
