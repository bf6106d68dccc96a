"""A leak goes into swap, and is the cause all the same."""

import signal

import pytest

from agent.kube.objects import uid
from agent.node.host_memory import HostMemory
from tests.rig.host import CRITICAL
from tests.rig.kernel import GIB, Kernel, write
from tests.rig.waiting import until


def test_the_process_that_has_leaked_into_swap_goes_before_a_larger_healthy_one(host, start_agent):
    healthy, leaking = host.workload("healthy", "--mib=96"), host.workload("leaking", "--mib=60")
    write(host.kernel.own_folder(leaking.pid) / "status", f"Pid:\t{leaking.pid}\nVmSwap:\t  2097152 kB\n")
    host.kernel.memory(CRITICAL, SwapTotal=4, SwapFree=2)
    agent = start_agent(*host.flags, "--eviction-enabled", "--friendly-fire-guard=0.5")
    assert leaking.wait(30) == -signal.SIGTERM
    agent.await_level("Warning")
    assert healthy.poll() is None


def test_so_does_a_pod(node, start_agent):
    healthy, leaking = node.pod("healthy", 8), node.pod("leaking", 5)
    node.take_over()
    write(node.kernel.pod_folder(uid(leaking)) / "memory.swap.current", f"{40 * GIB}\n")
    node.kernel.memory(5, SwapTotal=64, SwapFree=24)
    agent = start_agent(*node.flags, "--eviction-enabled")
    assert until(lambda: agent.logs("evicted"))[0]["name"] == "leaking"
    assert node.is_untouched(healthy)


@pytest.mark.parametrize(("free_swap", "available"), [(1, 11), (0, 8)])
def test_pages_that_a_pause_has_written_to_swap_are_available(tmp_path, free_swap, available):
    kernel = Kernel(tmp_path)
    # Of the 6 in the swap cache, 2 are mapped again and 1 has yet to reach the disk.
    lines = {"AnonPages": 50, "Active(anon)": 40, "Inactive(anon)": 14, "SwapCached": 6, "Writeback": 1}
    kernel.memory(8, SwapTotal=8, SwapFree=free_swap, **lines)
    assert HostMemory(str(kernel.proc), str(kernel.sys)).read()[0].available_bytes == available * GIB
