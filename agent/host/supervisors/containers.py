"""Docker's and Podman's containers, through the API that both serve on a socket."""

import math
import os
import re
from dataclasses import dataclass
from http import HTTPStatus

from agent.common.errors import UserError
from agent.host.local_api import TIMEOUT_SECONDS, LocalApi, RefusedError
from agent.host.supervisors.supervisor import Reach, Service, ServiceState, user_of

START_SECONDS = 60.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Engine:
    name: str
    cgroup_prefix: str
    monitor: str  # the parent of a container's first process
    socket: str  # under /run, or a user's folder there

    def find(self, cgroup: str, parent_name: str) -> Service | None:
        found = re.match(rf".*/{self.cgroup_prefix}[-/]([0-9a-f]{{64}})(?:\.scope)?(?=/|$)", cgroup)
        if not found or not parent_name.startswith(self.monitor):
            return None
        return Service(supervisor=self.name, name=found[1][:12], user=user_of(cgroup), cgroup=found[0])

    def missing_right(self, service: Service) -> str:
        path = self._socket_path(service)
        return "" if os.access(path, os.W_OK) else f"access to {path}"

    def state(self, service: Service) -> ServiceState | None:
        try:
            container = self._api(service).get(f"/containers/{service.name}/json")
            policy = container["HostConfig"]["RestartPolicy"]["Name"] or "no"
            return ServiceState(
                main_pid=container["State"]["Pid"],
                is_running=container["State"]["Status"] == "running",
                restarts=policy != "no",
                run=container["State"]["StartedAt"],
                setup=policy,
            )
        except RefusedError as refusal:
            if refusal.status == HTTPStatus.NOT_FOUND:
                return None
            raise
        except (LookupError, TypeError):
            raise UserError("it answers in a shape that this release does not know") from None

    def reach(self, service: Service) -> Reach:
        """An engine passes no stop on: not to the rest of a pod, nor to a container that joined this one's network."""
        own = frozenset([service.cgroup])
        return Reach(of_stop=own, of_exit=own)

    def stop(self, service: Service, grace_seconds: float) -> None:
        seconds = math.ceil(grace_seconds)
        self._api(service).post(f"/containers/{service.name}/stop?t={seconds}", seconds=seconds + 5 * TIMEOUT_SECONDS)

    def start(self, service: Service) -> None:
        self._api(service).post(f"/containers/{service.name}/start", seconds=START_SECONDS)

    def _api(self, service: Service) -> LocalApi:
        return LocalApi(self._socket_path(service))

    def _socket_path(self, service: Service) -> str:
        return f"/run/{self.socket}" if service.user is None else f"/run/user/{service.user}/{self.socket}"


DOCKER = Engine(name="Docker", cgroup_prefix="docker", monitor="containerd-shim", socket="docker.sock")
PODMAN = Engine(name="Podman", cgroup_prefix="libpod", monitor="conmon", socket="podman/podman.sock")
