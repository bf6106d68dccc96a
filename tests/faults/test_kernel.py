"""The kernel's files are not what they were a moment ago."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from agent.kube.objects import uid
from tests.rig.host import CRITICAL
from tests.rig.kernel import write
from tests.rig.waiting import until


def test_an_empty_cut_or_missing_meminfo_evicts_nothing_and_lifts_nothing(host, start_agent):
    prod = host.workload("prod", priority="high")
    second = host.workload("second")
    host.workload("first", priority="batch")
    agent = start_agent(*host.flags, "--eviction-enabled", "--max-evictions=1")
    meminfo = host.kernel.proc / "meminfo"
    whole = meminfo.read_text()
    host.kernel.memory(CRITICAL)
    agent.await_skip("rate_limited")

    # Each of these would read as Normal, or as no memory at all, if it were believed.
    for broken in ("", whole[: whole.index("MemAvailable") + 22], whole[: whole.index("Hugetlb")], None):
        meminfo.unlink() if broken is None else write(meminfo, broken)
        agent.await_skip("stale_data", ticks=4)
        assert [block["waiting_for"] for block in agent.status()["blocks"]] == ["reading"]
        assert (agent.get("/readyz")[0], agent.get("/healthz")[0]) == (503, 200)
        assert (agent.metric("memory_pressure_level"), agent.metric("system_memory_available_bytes")) == (None, None)

    write(meminfo, whole)
    until(lambda: agent.logs("block_lifted"))
    assert agent.status()["ready"]
    assert (prod.poll(), second.poll()) == (None, None)


def test_processes_that_vanish_in_mid_read_disturb_nothing(host, start_agent):
    guarded = host.workload("guarded", priority="batch", evictionProtection=True)
    prod = host.workload("prod", priority="high")
    batch = host.workload("batch")
    files = {name: Path(f"/proc/{batch.pid}/{name}").read_text() for name in ("stat", "cmdline", "statm")}
    cut = files["stat"][: files["stat"].index(")") + 6]
    remains = [
        {},
        {"stat": ""},
        {"stat": cut},
        {"stat": files["stat"]},
        files | {"cmdline": ""},
        {"stat": files["stat"], "cmdline": files["cmdline"]},
        files | {"statm": ""},
        files | {"statm": "12 "},
    ]
    for pid, left in enumerate(remains, start=2**22 + 1):  # above any PID that Linux gives out
        (host.kernel.proc / str(pid)).mkdir()
        for name, content in left.items():
            write(host.kernel.proc / str(pid) / name, content)
    (host.kernel.proc / str(2**22 + 100)).symlink_to("/proc/gone")
    agent = start_agent(*host.flags, "--eviction-enabled", "--max-evictions=1")
    host.kernel.memory(CRITICAL)
    assert batch.wait(30) == -signal.SIGTERM
    agent.await_skip("rate_limited")
    for pid in range(2**22 + 1, 2**22 + 1 + len(remains)):  # as the kernel's would have by now
        shutil.rmtree(host.kernel.proc / str(pid))
    until(lambda: agent.status()["ready"])
    assert agent.metric("evictions_total") == 1
    assert (guarded.poll(), prod.poll()) == (None, None)


def test_production_does_not_go_because_a_lesser_pods_cgroup_cannot_be_read(scene):
    agent = scene.start_calm()
    stat = scene.node.kernel.pod_folder(uid(scene.batch)) / "memory.stat"
    whole = stat.read_text()
    for broken in ("", whole[:-3], whole[: whole.index("inactive_file")], None):
        stat.unlink() if broken is None else write(stat, broken)
        scene.squeeze()
        scene.assert_holds_fire(agent, "stale_data")
        assert agent.metric("workload_resident_bytes", name="batch") is None
    write(stat, whole)
    scene.await_block()
    scene.assert_ends_well(agent)


def test_a_process_that_inherits_a_victims_pid_is_not_killed_in_its_place(tmp_path):
    namespace = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    probe = [
        "sh",
        "-c",
        "command -v unshare && " + " ".join(namespace) + " sh -c 'echo 9 > /proc/sys/kernel/ns_last_pid'",
    ]
    if subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("this user cannot make a PID namespace")
    argv = [*namespace, sys.executable, "-m", "tests.faults.pid_reuse", str(tmp_path)]
    done = subprocess.run(argv, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr + (tmp_path / "agent.log").read_text()
