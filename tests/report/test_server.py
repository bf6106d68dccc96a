"""The HTTP endpoints, with clients that misbehave."""

import resource
import signal
import socket
from contextlib import ExitStack

import psutil

from tests.rig.host import CRITICAL


def test_a_crowd_of_silent_clients_neither_blinds_the_agent_nor_locks_a_probe_out(host, start_agent):
    host.workload("prod", priority="high")
    batch = host.workload("batch")
    agent = start_agent(*host.flags, "--eviction-enabled")
    resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    most = 0
    with ExitStack() as stack:
        for _ in range(1050):
            stack.enter_context(socket.create_connection(("127.0.0.1", agent.port)))
            most = max(most, psutil.Process(agent.process.pid).num_fds())
        assert most < 64
        assert agent.get("/readyz") == (200, "ok\n")
        host.kernel.memory(CRITICAL)
        assert batch.wait(30) == -signal.SIGTERM
    assert not agent.logs("level_changed", pressure="Unknown")
