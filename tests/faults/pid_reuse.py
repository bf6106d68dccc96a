"""Runs as the first process of a PID namespace of its own, where it can choose the next PID."""

import os
import signal
import sys
import time
from pathlib import Path

from tests.rig.agent import QUICK, RunningAgent
from tests.rig.host import CRITICAL, Host
from tests.rig.waiting import until

GRACE_SECONDS = 3

assert os.getpid() == 1
host = Host(Path(sys.argv[1]))
host.declare("heir", evictionProtection=True)
host.workload("prod", evictionProtection=True)
victim = host.workload("batch", "--stubborn")
flags = [*QUICK, *host.flags, "--eviction-enabled", f"--max-grace-period={GRACE_SECONDS}s"]
host.kernel.memory(CRITICAL)
agent = RunningAgent(host.folder / "agent.log", *flags)
until(lambda: agent.logs("evicted"))

# The agent must not see the PID fall free, and finds the grace period over when it runs again.
agent.process.send_signal(signal.SIGSTOP)
os.waitid(os.P_PID, agent.process.pid, os.WSTOPPED)
victim.kill()
victim.wait()
Path("/proc/sys/kernel/ns_last_pid").write_text(str(victim.pid - 1))
heir = host.respawn("heir")
assert heir.pid == victim.pid
time.sleep(GRACE_SECONDS)
agent.process.send_signal(signal.SIGCONT)

until(lambda: set(agent.workloads()) == {"prod", "heir"})
agent.await_skip("all_protected")
assert heir.poll() is None
assert agent.metric("evictions_total") == 1
