"""A second guest: a plain host with systemd, Docker and Podman, and the agent installed as the README says."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.real_node import debian
from tests.real_node.images import PROJECT
from tests.real_node.machine import Guest, booted
from tests.real_node.network import NODE_IP, private_network
from tests.real_node.shell import run, until
from tests.real_node.workloads import HOG as GROWER
from tests.rig.host import HOG
from tests.rig.model_servers import write_models
from tests.rig.tools import prefix_of

WATCHDOG = "/opt/llmkube-watchdog/bin/llmkube-watchdog"
CONFIG = "/etc/llmkube-watchdog.yaml"
# The image is nothing but links into the host's /usr.
CONTAINER = "-v /usr:/usr:ro -v /opt:/opt:ro localhost/empty"
SSH_UNIT = f"""[Service]
ExecStartPre=modprobe -a virtio_pci virtio_net overlay bridge veth
ExecStartPre=ip addr replace {NODE_IP}/24 dev eth0
ExecStartPre=ip link set eth0 up
ExecStart=dropbear -FR
Restart=always
RestartSec=1
[Install]
WantedBy=multi-user.target
"""


def hog(name: str, mib: int | str) -> str:
    return f"/usr/bin/python3 /opt/hog.py --proc=/tmp --mib={mib} --workload={name}."


class PlainHost(Guest):
    def write(self, path: str, text: str) -> None:
        self.sh(f"mkdir -p $(dirname {path}) && cat >{path}", stdin=text)

    def restart_agent(self, config: dict | str) -> None:
        """With no memory of what came before."""
        self.write(CONFIG, config if isinstance(config, str) else json.dumps(config))
        self.sh("systemctl stop llmkube-watchdog; rm -rf /var/lib/llmkube-watchdog/*; systemctl start llmkube-watchdog")
        until("the agent", self.status)

    def status(self) -> dict:
        return json.loads(self.sh("busybox wget -qO- http://127.0.0.1:9090/status"))

    def workloads(self) -> dict[str, dict]:
        return {workload["name"]: workload for workload in self.status()["workloads"]}

    def log(self) -> str:
        """Of the agent that runs now."""
        run_id = "$(systemctl show --value -p InvocationID llmkube-watchdog)"
        return self.sh(f"journalctl -o cat _SYSTEMD_INVOCATION_ID={run_id}")

    def events(self, event: str) -> list[dict]:
        lines = (json.loads(line) for line in self.log().splitlines() if line.startswith("{"))
        return [line for line in lines if line["event"] == event]


@contextmanager
def plain_host(folder: Path) -> Iterator[PlainHost]:
    root = installed_root(folder)  # first, since the guest's network has no route out
    with private_network(), booted(root, "/sbin/init"):
        host = PlainHost(folder)
        until("Docker", lambda: host.sh("systemctl is-active docker"))
        host.sh("mkdir -p /image/tmp && cd /image && ln -s usr/bin usr/lib usr/lib64 . && tar -cf /image.tar .")
        host.sh("docker import /image.tar localhost/empty && podman import /image.tar localhost/empty")
        host.sh("systemctl start podman.socket")
        yield host


def installed_root(folder: Path) -> Path:
    root = folder / "root"
    run("cp", "-a", debian.host_root(), root)
    # pip trusts the certificates that this machine does.
    shutil.copytree("/etc/ssl/certs", root / "etc/ssl/certs", dirs_exist_ok=True, copy_function=_replace)
    for name in ("resolv.conf", "hosts"):
        _replace(f"/etc/{name}", root / "etc" / name)
    ignored = shutil.ignore_patterns(".*", "__pycache__")
    shutil.copytree(PROJECT, root / "checkout", ignore=ignored)
    (root / "etc/systemd/system/test-ssh.service").write_text(SSH_UNIT)
    install = """
        cd /checkout
        python3 -m venv /opt/llmkube-watchdog && /opt/llmkube-watchdog/bin/pip install --quiet .
        cp examples/llmkube-watchdog.service /etc/systemd/system/
        systemctl enable test-ssh
        systemctl disable earlyoom systemd-oomd systemd-oomd.socket
        useradd --create-home --uid 1000 ollama
    """
    run("chroot", root, "env", "PATH=/usr/sbin:/usr/bin", "sh", "-ec", install)
    shutil.copy(HOG, root / "opt")
    shutil.copy(GROWER, root / "opt/grower.py")
    run("cp", "-a", prefix_of("ollama"), root / "opt/ollama")
    write_models(root / "opt/models")
    return root


def _replace(source: str, target: str | Path) -> None:
    """Never through a link, which would lead out of the guest's tree."""
    Path(target).unlink(missing_ok=True)
    shutil.copy(source, target)
