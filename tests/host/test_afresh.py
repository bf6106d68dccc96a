"""What a person starts during a block runs while there is room, and is told why when it is stopped."""

import signal

from tests.rig.host import CRITICAL, WARNING
from tests.rig.terminal import Terminal
from tests.rig.waiting import until


def test_a_person_is_told_why_and_may_start_again_while_a_supervisor_may_not(host, start_agent):
    host.workload("prod", evictionProtection=True)
    host.declare("job\x1b[2J", match={"cmdline": "--workload=job;"})
    argv = host.argv("--workload=job;")
    with Terminal() as terminal:
        host.kernel.show(terminal.shell.pid)
        terminal.run(argv)
        agent = start_agent(*host.flags, "--eviction-enabled")
        agent.await_workloads(2)
        host.kernel.memory(CRITICAL)
        terminal.await_text("because memory is Critical")
        terminal.await_text("Terminated")
        assert "\x1b" not in terminal.output
        host.kernel.memory(WARNING)
        agent.await_level("Warning")

        terminal.run(argv)
        small = host.respawn("job", "--mib=1")
        agent.await_workloads(3)
        assert host.start(argv).wait(30) == -signal.SIGTERM
        until(lambda: agent.metric("respawns_stopped_total"))
        agent.await_steps()
        until(lambda: len(agent.status()["workloads"]) == 3)
        assert (small.poll(), agent.metric("respawns_stopped_total")) == (None, 1)
