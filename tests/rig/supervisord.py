"""A real supervisord, which restarts its one program whenever that exits."""

import shlex
import subprocess
import sys
from pathlib import Path

from tests.rig.waiting import free_port, until

BIN = Path(sys.executable).parent
CONFIG = """
[supervisord]
nodaemon=true
silent=true
logfile={folder}/supervisord.log
pidfile={folder}/supervisord.pid
childlogdir={folder}
[inet_http_server]
port=127.0.0.1:{port}
[rpcinterface:supervisor]
supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface
[supervisorctl]
serverurl=http://127.0.0.1:{port}
[program:batch]
command={command}
autorestart=true
startsecs=0
"""


class Supervisord:
    def __init__(self, host, argv):
        port = free_port()
        self._config = host.folder / "supervisord.conf"
        self._config.write_text(CONFIG.format(folder=host.folder, port=port, command=shlex.join(argv)))
        self._log = host.folder / "supervisord.log"
        host.kernel.show(host.start([BIN / "supervisord", "-c", self._config]).pid)
        until(lambda: self.state() == "RUNNING" and (host.kernel.proc / self.ask("pid")).exists())

    def command(self, verb):
        return [str(BIN / "supervisorctl"), "-c", str(self._config), verb, "batch"]

    def ask(self, verb):
        return subprocess.run(self.command(verb), capture_output=True, text=True).stdout.strip()

    def state(self):
        return "".join(self.ask("status").split()[1:2])

    def starts(self):
        return self._log.read_text().count("spawned: 'batch'")
