"""A leak goes into swap, and is the cause all the same."""

import signal

from agent.kube.objects import uid
from tests.rig.host import CRITICAL
from tests.rig.kernel import GIB, write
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
