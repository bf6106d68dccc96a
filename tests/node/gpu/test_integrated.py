"""An integrated GPU is told from a card by what its driver says, and its buffers count once."""

import signal

import pytest

from agent.kube.objects import uid
from tests.rig.gpus import open_drm_file, pci_device
from tests.rig.kernel import GIB, write
from tests.rig.waiting import until

AMD, INTEL = "0000:c5:00.0", "0000:00:02.0"


def hold_under_i915(host, process, gib):
    pci_device(host.kernel, INTEL, "0x8086", "i915")
    line = f"drm-resident-system0:\t{gib << 10} MiB"
    open_drm_file(host.kernel, process, 7, process.pid, line, driver="i915", address=INTEL)


def test_a_full_carve_out_is_no_shortage_and_a_gpu_limit_sees_the_gtt(host, start_agent):
    host.kernel.total = 122
    pci_device(host.kernel, AMD, "0x1002", "amdgpu", vram_gib=4, used_gib=4, is_apu=True)
    ours = host.workload("prod", priority="high"), host.workload("batch", priority="batch", gpuMemoryLimit="10Gi")
    for process in ours:
        lines = "drm-resident-vram:\t2048 MiB", "drm-resident-gtt:\t15360 MiB"
        open_drm_file(host.kernel, process, 7, process.pid, *lines)
    host.kernel.memory(85, AnonPages=7)
    agent = start_agent(*host.flags, "--eviction-enabled", "--gpu-memory-critical=10%")
    until(lambda: any("over its limit of 10.0 GiB" in note for note in agent.status()["notes"]))
    agent.await_steps()
    assert (agent.status()["level"], [process.poll() for process in ours]) == ("Normal", [None, None])


def test_a_card_is_no_apu_however_little_it_has_or_holds(host, start_agent):
    pci_device(host.kernel, AMD, "0x1002", "amdgpu", vram_gib=2, used_gib=1)
    pci_device(host.kernel, "0000:03:00.0", "0x8086", "xe")
    lines = "drm-resident-gtt:\t8 MiB", "drm-resident-vram0:\t0"
    open_drm_file(host.kernel, host.workload("prod"), 7, 1, *lines, driver="xe", address="0000:03:00.0")
    agent = start_agent(*host.flags)
    gpus = until(lambda: [gpu for gpu in agent.status()["gpus"] if not gpu["unknown"]])
    assert [(gpu["unified"], gpu["total_bytes"]) for gpu in gpus] == [(False, None), (False, 2 * GIB)]


def test_i915s_buffers_count_for_their_workload_though_meminfo_explains_them(host, start_agent):
    host.kernel.total = 32
    prod, batch = host.workload("prod", priority="high"), host.workload("batch", priority="batch")
    hold_under_i915(host, prod, 8)
    hold_under_i915(host, batch, 20)
    host.kernel.memory(2, AnonPages=2, Cached=28, Shmem=28)
    agent = start_agent(*host.flags, "--eviction-enabled", "--friendly-fire-guard=0.5")
    assert batch.wait(30) == -signal.SIGTERM
    assert "20.0 GiB" in until(lambda: agent.logs("evicted"))[0]["message"]
    assert prod.poll() is None


def test_those_that_are_in_its_rss_are_not_added_again(host, start_agent):
    host.kernel.total = 32
    prod = host.workload("prod")
    hold_under_i915(host, prod, 20)
    write(host.kernel.own_folder(prod.pid) / "status", f"Pid:\t{prod.pid}\nRssShmem:\t{5 << 20} kB\n")
    host.kernel.memory(10, AnonPages=2, Cached=20, Shmem=20)
    agent = start_agent(*host.flags)
    until(lambda: agent.metric("workload_gpu_bytes", name="prod") == 20 * GIB)
    assert agent.workloads()["prod"]["resident_bytes"] / GIB == pytest.approx(15, abs=0.1)


def test_a_pods_cgroup_has_them_already(node, host, start_agent):
    pod = node.pod("prod", 21)
    node.take_over()
    node.kernel.pod(uid(pod), 1, shared=20)
    process = host.run()
    host.kernel.put_in_cgroup(process.pid, f"/../../burstable/pod{uid(pod)}/0123abcd")
    hold_under_i915(host, process, 20)
    host.kernel.total = 64
    host.kernel.memory(30, AnonPages=4, Cached=20, Shmem=20)  # with 10 that nothing explains
    agent = start_agent(*node.flags, f"--proc-root={host.kernel.proc}", f"--sys-root={host.kernel.sys}")
    until(lambda: agent.metric("workload_gpu_bytes", name="prod") == 20 * GIB)
    assert agent.workloads()["prod"]["resident_bytes"] == 21 * GIB
