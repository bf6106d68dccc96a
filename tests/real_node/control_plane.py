"""The tests' control plane, opened to a node and its pods."""

import base64
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.real_node.network import API_PORT, HOST_IP
from tests.real_node.shell import run
from tests.rig.cluster import Cluster


class ControlPlane(Cluster):
    """Only for the private network: it listens on every address."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.port = API_PORT
        self.write_kubeconfig(self.kubeconfig.name, {"token": self.token})

    def start_api_server(self) -> None:
        names = f"subjectAltName=IP:127.0.0.1,IP:{HOST_IP},IP:10.96.0.1"
        run(
            "openssl", "req", "-x509", "-key", self.key, "-subj", "/CN=test", "-addext", names, "-out", self.certificate
        )
        token = secrets.token_hex()
        with (self.folder / "tokens.csv").open("a") as known:
            print(token, "system:node:node-1", 2, "system:nodes", sep=",", file=known)
        file = self.write_kubeconfig("kubelet.conf", {"token": token}, f"https://{HOST_IP}:{self.port}")
        inline = f'"certificate-authority-data": "{base64.b64encode(self.certificate.read_bytes()).decode()}"'
        file.write_text(file.read_text().replace(f'"certificate-authority": "{self.certificate}"', inline))
        super().start_api_server()

    def _spawn(self, program: str, *flags: str) -> None:
        changed = {
            "kube-apiserver": {
                "--bind-address": "0.0.0.0",
                "--advertise-address": HOST_IP,
                "--kubelet-preferred-address-types": "InternalIP",
            },
            "kube-controller-manager": {"--controllers": "*", "--root-ca-file": self.certificate},
        }.get(program, {})
        kept = (flag for flag in flags if flag.partition("=")[0] not in changed)
        super()._spawn(program, *kept, *(f"{name}={value}" for name, value in changed.items()))


@contextmanager
def control_plane(folder: Path) -> Iterator[ControlPlane]:
    """Writes `admin.conf` and `kubelet.conf` to the folder."""
    cluster = ControlPlane(folder)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()
