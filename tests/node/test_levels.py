"""Hosts whose memory is easy to misread. Sizes are GiB."""

import pytest

from tests.rig.kernel import GIB, LAYOUTS, Kernel, stall_text, write
from tests.rig.waiting import until


def arcstats(kernel, size, minimum):
    rows = {"c_min": minimum, "c_max": 48, "size": size, "compressed_size": 1, "l2_size": 500}
    text = "".join(f"{name:<32}4    {gib * GIB}\n" for name, gib in rows.items())
    write(kernel.proc / "spl/kstat/zfs/arcstats", "9 1 0x01 147 39984 5 6\nname   type data\n" + text)


def test_a_threshold_is_crossed_only_strictly_below_it(tmp_path, start_agent):
    kernel = Kernel(tmp_path, total=100)
    agent = start_agent(*kernel.flags, "--memory-pressure-warning=20%", "--memory-pressure-critical=10Gi")
    for available, level in ((20, 0), (19.999, 1), (10, 1), (9.999, 2), (10, 1), (20, 0)):
        kernel.memory(available)
        agent.await_steps(2)
        until(lambda level=level: agent.metric("memory_pressure_level") == level)


def test_a_warm_page_cache_is_available_also_under_the_ceiling(tmp_path, start_agent):
    kernel = Kernel(tmp_path)
    kernel.memory(52, MemFree=1, Cached=51, **{"Active(file)": 40, "Inactive(file)": 11})
    kernel.ceiling(56, anonymous=1, cache=54)
    agent = start_agent(*kernel.flags)
    assert agent.status()["level"] == "Normal"
    assert agent.metric("memory_available_bytes", limit="pods") == 55 * GIB


def test_reserved_hugepages_are_not_part_of_the_limit(tmp_path, start_agent):
    kernel = Kernel(tmp_path, total=128)
    kernel.memory(12, Hugetlb=96)
    agent = start_agent(*kernel.flags)
    assert (agent.status()["level"], agent.metric("memory_limit_bytes", limit="host")) == ("Normal", 32 * GIB)
    kernel.memory(2, Hugetlb=96)
    agent.await_level("Critical")


def test_the_zfs_arc_is_available_down_to_its_minimum(tmp_path, start_agent):
    kernel = Kernel(tmp_path)
    kernel.memory(4, AnonPages=28)
    arcstats(kernel, size=32, minimum=2)
    agent = start_agent(*kernel.flags)
    assert (agent.status()["level"], agent.metric("system_memory_available_bytes")) == ("Normal", 34 * GIB)
    assert agent.metric("memory_unexplained_bytes") == 0
    arcstats(kernel, size=2, minimum=2)
    agent.await_level("Critical")


def mount_lxcfs(kernel):
    mount = f"1206 1149 0:61 /proc/meminfo {kernel.proc}/meminfo rw,nosuid shared:593 - fuse.lxcfs lxcfs rw\n"
    write(kernel.proc / "self/mountinfo", mount)


@pytest.mark.parametrize(
    ("arc", "hugepages", "is_mount_seen"),
    [(60, 32, True), (60, 32, False), (60, 0, False), (0, 32, False), (8, 4, True)],
)
def test_an_lxc_guest_does_not_take_the_hosts_figures_for_its_own(tmp_path, start_agent, arc, hugepages, is_mount_seen):
    kernel = Kernel(tmp_path, total=16)
    kernel.memory(0.5, AnonPages=15.5, GPUReclaim=5, Hugetlb=hugepages)
    arcstats(kernel, size=arc, minimum=0)
    if is_mount_seen:
        mount_lxcfs(kernel)
    status = start_agent(*kernel.flags).status()
    [host] = status["limits"]
    assert (status["level"], host["total_bytes"], host["available_bytes"]) == ("Critical", 16 * GIB, GIB // 2)


def test_an_lxc_guest_thrashes_by_its_own_stall_and_not_by_the_hosts(tmp_path, start_agent):
    kernel = Kernel(tmp_path, total=16)
    mount_lxcfs(kernel)
    kernel.stall(80)
    write(kernel.cgroup / "memory.pressure", stall_text(0))
    agent = start_agent(*kernel.flags)
    agent.await_steps(2)
    assert agent.status()["level"] == "Normal"
    write(kernel.cgroup / "memory.pressure", stall_text(80))
    agent.await_level("Warning")


def test_zero_available_is_zero_whatever_the_cache_and_the_swap(tmp_path, start_agent):
    kernel = Kernel(tmp_path)
    kernel.memory(0, MemFree=0.1, Cached=40, Shmem=39, SwapTotal=64, SwapFree=64, AnonPages=23)
    agent = start_agent(*kernel.flags)
    assert (agent.status()["level"], agent.metric("system_memory_available_bytes")) == ("Critical", 0)


@pytest.mark.parametrize(("layout", "version"), [*((name, 2) for name in LAYOUTS), ("cgroupfs", 1), ("systemd", 1)])
def test_the_pods_ceiling_is_a_second_limit_and_the_agents_own_is_none(tmp_path, start_agent, layout, version):
    kernel = Kernel(tmp_path, total=256, layout=layout, version=version)
    kernel.memory(200)
    write(kernel.cgroup / "memory.max", f"{GIB // 16}\n")
    kernel.ceiling(16, anonymous=8)
    agent = start_agent(*kernel.flags)
    assert agent.status()["level"] == "Normal"
    kernel.ceiling(16, anonymous=15.5)
    agent.await_level("Critical")
    assert agent.status()["cause"] == "pods"


def test_a_threshold_above_a_limit_is_reported_and_that_limit_evicts_nothing(tmp_path, start_agent):
    kernel = Kernel(tmp_path)
    kernel.ceiling(6, anonymous=5)
    agent = start_agent(*kernel.flags, "--memory-pressure-warning=12Gi", "--memory-pressure-critical=8Gi")
    code, why = agent.get("/readyz")
    assert (code, agent.status()["level"]) == (503, "Normal")
    assert "pods limit of 6.0 GiB" in why
    kernel.memory(7)
    agent.await_level("Critical")


def test_thrashing_raises_warning_and_is_named_and_a_kernel_without_psi_works(tmp_path, start_agent):
    kernel = Kernel(tmp_path)
    kernel.memory(55)
    agent = start_agent(*kernel.flags)
    assert (agent.get("/readyz")[0], agent.metric("memory_stall_ratio")) == (200, None)
    kernel.stall(45)
    agent.await_level("Warning")
    assert "thrashing" in until(lambda: agent.logs("level_changed", pressure="Warning"))[0]["message"]
    assert agent.metric("memory_stall_ratio") == 0.45


def test_a_failed_reading_is_unknown_and_exports_no_zeros(tmp_path, start_agent):
    kernel = Kernel(tmp_path)
    agent = start_agent(*kernel.flags)
    (kernel.proc / "meminfo").unlink()
    agent.await_level("Unknown")
    assert (agent.get("/readyz")[0], agent.get("/healthz")[0], agent.metric("blind")) == (503, 200, 1)
    for name in ("memory_pressure_level", "system_memory_available_bytes", "managed_memory_ratio"):
        assert agent.metric(name) is None
    kernel.memory(32)
    until(lambda: agent.get("/readyz")[0] == 200)
