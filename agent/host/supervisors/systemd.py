"""systemd's services, the system's and each user's, through `systemctl`."""

import os
import re

from agent.common.programs import run_program
from agent.host.supervisors.supervisor import Service, ServiceState, user_of

# Root reaches a user's systemd by opening a session, which takes seconds on a host that is short of memory.
TIMEOUT_SECONDS = 20.0
# The innermost service. `user@1000.service` is a user's own systemd, with the whole session in it.
_UNIT = re.compile(r"(.*/(?!user@)([^/]+\.service))(?:/(?!.*\.(?:service|scope)).*)?")
_PROPERTIES = "LoadState,ActiveState,MainPID,Restart,InvocationID,UnitFileState"


class Systemd:
    name = "systemd"

    def find(self, cgroup: str, parent_name: str) -> Service | None:
        found = _UNIT.fullmatch(cgroup)
        if not found or parent_name != "systemd":
            return None
        # systemd puts `_` before a name that would clash with a file of the kernel's.
        return Service(supervisor=self.name, name=found[2].removeprefix("_"), user=user_of(cgroup), cgroup=found[1])

    def state(self, service: Service) -> ServiceState | None:
        lines = _systemctl(service, "show", f"--property={_PROPERTIES}").splitlines()
        unit = {key: value for key, _, value in (line.partition("=") for line in lines)}
        if unit.get("LoadState") != "loaded":
            return None
        return ServiceState(
            main_pid=int(unit.get("MainPID") or 0),
            is_running=unit.get("ActiveState") in ("active", "activating", "reloading"),
            restarts=unit.get("Restart", "no") != "no",
            run=unit.get("InvocationID", ""),
            setup=unit.get("UnitFileState", ""),
        )

    def stop(self, service: Service, grace_seconds: float) -> None:
        _systemctl(service, "stop", "--no-block")

    def start(self, service: Service) -> None:
        _systemctl(service, "start", "--no-block")


def _systemctl(service: Service, *arguments: str) -> str:
    manager = [] if service.user is None else ["--user"]
    if service.user not in (None, os.geteuid()):
        manager.append(f"--machine={service.user}@.host")
    return run_program(["systemctl", "--no-ask-password", *manager, *arguments, "--", service.name], TIMEOUT_SECONDS)
