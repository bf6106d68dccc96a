"""Of equals, one that does next to nothing goes first."""

import signal
import sys
from itertools import count

import psutil
import pytest

from agent.kube.objects import uid
from tests.policy.builders import Node, workload
from tests.rig.command import command
from tests.rig.gpus import needs_host_pids, open_drm_file, pci_device
from tests.rig.host import NORMAL, WARNING
from tests.rig.kernel import write
from tests.rig.waiting import until

SOON = "--idle-after=1s"
SERVER = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
held = b"x" * (48 << 20)
os.symlink(f"/proc/{os.getpid()}", f"{sys.argv[1]}/{os.getpid()}")
signal.sigwait([signal.SIGUSR1])
while True: pass
"""


def idleness(agent):
    return {name: each["idle"] for name, each in agent.workloads().items()}


def await_idleness(agent, keep_busy=lambda _: None, **wanted):
    """`keep_busy` is given a rising count."""
    turns = count(1)

    def is_so():
        keep_busy(next(turns))
        return idleness(agent) == wanted

    until(is_so, f"the idleness {wanted}")


@pytest.mark.parametrize(("is_idle", "victim"), [(True, "small"), (False, "large"), (None, "large")])
def test_an_idle_workload_goes_before_a_larger_equal(is_idle, victim):
    running = workload("large", 500, is_idle=False), workload("small", 300, is_idle=is_idle)
    assert Node().step(*running).victim.name == victim


def test_priority_comes_before_idleness():
    running = workload("idle", 500, is_idle=True), workload("busy", 300, "low", is_idle=False)
    assert Node().step(*running).victim.name == "busy"


def test_a_workload_is_not_idle_before_it_has_been_watched_for_long_enough(host, start_agent):
    host.workload("young")
    agent = start_agent(*host.flags, "--idle-after=10m")
    agent.await_workloads(1)
    agent.await_steps()
    assert not idleness(agent)["young"]


def test_a_request_that_began_since_the_last_sample_is_known_at_the_crossing(host, start_agent):
    small = host.workload("small", "--mib=24")
    host.declare("large")
    large = host.start([sys.executable, "-SIc", SERVER, host.kernel.proc, "--workload=large;"])
    until((host.kernel.proc / str(large.pid)).is_symlink)
    flags = (SOON, "--memory-watchdog-interval=1h", "--eviction-enabled", "--evict-ahead=false")
    agent = start_agent(*host.flags, *flags, "--max-evictions=1")
    await_idleness(
        agent, lambda turn: host.kernel.memory(WARNING if turn % 40 < 20 else NORMAL), large=True, small=True
    )
    before = sum(psutil.Process(large.pid).cpu_times()[:2])
    large.send_signal(signal.SIGUSR1)
    until(lambda: sum(psutil.Process(large.pid).cpu_times()[:2]) > before + 0.2)
    host.kernel.memory(0.099)
    assert small.wait(30) == -signal.SIGTERM
    assert large.poll() is None


@pytest.mark.parametrize("version", [1, 2])
def test_a_pod_that_computes_or_waits_for_its_pages_is_busy(new_node, start_agent, version):
    node = new_node(version=version)
    pods = {name: node.pod(name, gib) for name, gib in (("computes", 20), ("waits", 16), ("unread", 12), ("rests", 8))}

    def work(name, cpu_seconds, faults=0):
        folder = node.kernel.pod_folder(uid(pods[name]))
        if version == 2:
            write(folder / "cpu.stat", f"usage_usec {cpu_seconds * 10**6}\nuser_usec 1\n")
        else:
            folder_of_cpu = node.kernel.cgroup / "cpuacct" / folder.relative_to(node.kernel.cgroup / "memory")
            write(folder_of_cpu / "cpuacct.usage", f"{cpu_seconds * 10**9}\n")
        key = "pgmajfault" if version == 2 else "total_pgmajfault"
        write(folder / "memory.stat", f"{(folder / 'memory.stat').read_text().partition(key)[0]}{key} {faults}\n")

    def keep_busy(turn):
        work("computes", turn)
        work("waits", 1, faults=100 * turn)

    (node.kernel.pod_folder(uid(pods["unread"])) / "cpu.stat").unlink(missing_ok=True)
    work("rests", 500, faults=500)
    agent = start_agent(*node.flags, SOON)
    await_idleness(agent, keep_busy, computes=False, waits=False, unread=None, rests=True)
    until(lambda: "rests, idle" in command("status", "--url", agent.url).stdout)
    await_idleness(agent, computes=True, waits=True, unread=None, rests=True)
    assert list(agent.workloads()) == ["computes", "waits", "rests", "unread"]


@needs_host_pids
def test_work_on_an_nvidia_gpu_counts_and_a_card_that_does_not_tell_is_unknown(host, nvidia, start_agent):
    large, small, untold = (
        host.workload("large"),
        host.workload("small"),
        host.workload("untold"),
    )
    nvidia.cards(48, 48)
    for process, gpu in ((large, 0), (small, 0), (untold, 1)):
        nvidia.hold(process, 10, gpu)
    nvidia.faults(f"busy 0 {large.pid} 0")
    agent = start_agent(*host.flags, SOON, env=nvidia.env)
    await_idleness(agent, large=True, small=True, untold=None)
    nvidia.faults(f"busy 0 {large.pid} 90")
    await_idleness(agent, large=False, small=True, untold=None)
    nvidia.faults(f"busy 0 {large.pid} 0", "error 1 999")
    await_idleness(agent, large=None, small=None, untold=None)


def test_work_in_drm_fdinfo_counts_and_rocm_is_unknown(host, start_agent):
    pci_device(host.kernel, "0000:c5:00.0", "0x1002", "amdgpu", vram_gib=24)
    ours = {name: host.workload(name) for name in ("engine", "cycles", "rests", "rocm")}
    (host.kernel.sys / f"class/kfd/kfd/proc/{ours['rocm'].pid}").mkdir(parents=True)

    def keep_busy(turn):
        lines = {"engine": f"drm-engine-compute:\t{turn * 10**9} ns", "cycles": f"drm-cycles-ccs:\t{turn * 10**8}"}
        for name, process in ours.items():
            idle_line = f"drm-total-cycles-ccs:\t{turn * 10**8}"
            open_drm_file(host.kernel, process, 7, process.pid, "drm-resident-vram:\t9 MiB", lines.get(name, idle_line))

    keep_busy(0)
    agent = start_agent(*host.flags, SOON)
    await_idleness(agent, keep_busy, engine=False, cycles=False, rests=True, rocm=None)
