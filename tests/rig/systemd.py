"""Made-up units around real processes, for the rig's `systemctl`."""

import json
import shlex
import sys

from tests.rig.kernel import write


class Systemd:
    def __init__(self, host):
        self._host, self._folder = host, host.folder / "units"
        self.env = {"TEST_UNITS": str(self._folder), "TEST_PYTHON": sys.executable}
        write(self._folder / "requests", "")

    def unit(self, name, **properties):
        file = self._folder / name
        earlier = json.loads(file.read_text()) if file.exists() else {"LoadState": "loaded", "ActiveState": "active"}
        write(file, json.dumps(earlier | properties))

    def service(self, name, parent="systemd", **policy):
        """A workload, as the main process of NAME.service or, under `conmon`, as the container of a quadlet."""
        host, is_quadlet = self._host, parent == "conmon"
        host.declare(name, **policy)
        shell, script = host.folder / name / parent, host.folder / name / "start"
        write(script, f"{shlex.join(host.argv(f'--workload={name};'))}\nexec sleep 600\n")
        shell.symlink_to("/bin/sh")
        launcher = host.start([shell, script])
        process, cgroup = host.child_of(launcher), f"/system.slice/{name}.service"
        host.kernel.show(launcher.pid)
        host.kernel.put_in_cgroup(process.pid, cgroup + f"/libpod-payload-{'a' * 64}" * is_quadlet)
        main = launcher if is_quadlet else process
        self.unit(f"{name}.service", ControlGroup=cgroup, MainPID=main.pid, victim=process.pid)
        return process

    def requests(self):
        return (self._folder / "requests").read_text().splitlines()
