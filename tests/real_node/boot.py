"""Brings up the network, the control plane and the node."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.real_node import images
from tests.real_node.control_plane import control_plane
from tests.real_node.machine import Machine, machine
from tests.real_node.network import private_network

CRD = Path(__file__).parents[1] / "rig/inferenceservice-crd.yaml"


@contextmanager
def boot(folder: Path) -> Iterator[Machine]:
    """KUBECONFIG must name `admin.conf` in the folder."""
    with private_network(), control_plane(folder) as cluster, machine(folder) as node:
        cluster.install_crd(CRD)
        for image in (images.PAUSE, images.PYTHON, images.WATCHDOG):
            node.load(image)
        yield node
