"""The supervisors that `--supervisors` stands for. A new one is a file in this folder, and a line here."""

from agent.host.supervisors.containers import DOCKER, PODMAN
from agent.host.supervisors.supervisor import Supervisor
from agent.host.supervisors.systemd import Systemd

_ALL: tuple[Supervisor, ...] = (DOCKER, PODMAN, Systemd())
SUPERVISORS = {supervisor.name: supervisor for supervisor in _ALL}
