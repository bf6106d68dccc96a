"""`pause: true`. The signals are real. The swap is made up, so `tests/real_node` shows that the pages go."""

import os
import signal

import psutil
import pytest

from agent.host.resting.obstacles import why_no_pause
from agent.host.resting.paging import why_not_paged_out
from agent.host.trees import Tree
from agent.policy.snapshot import HOST, Limit
from agent.policy.workload import Size, Workload
from tests.rig.command import command
from tests.rig.host import CRITICAL, NORMAL
from tests.rig.kernel import GIB, write
from tests.rig.waiting import until

may_page_out = pytest.mark.skipif(bool(why_not_paged_out(psutil.Process().pid)), reason="it takes CAP_SYS_NICE")
DISK, ZRAM = "/dev/vdb partition 4194304 0 -2", "/dev/zram0 partition 4194304 0 100"


def set_swap(proc, *devices):
    write(proc / "swaps", "".join(f"{line}\n" for line in ("Filename Type Size Used Priority", *devices)))


def is_stopped(process):
    return psutil.Process(process.pid).status() == psutil.STATUS_STOPPED


@pytest.fixture
def job(host):
    set_swap(host.kernel.proc, DISK)
    process = host.workload("job", "--mib=48", priority="batch", pause=True)
    host.kernel.own_folder(process.pid)
    return process


def pause(host, agent, job):
    """The agent reads `smaps` once it has frozen the job. That is a pipe here, which holds it until the pages "go"."""
    agent.await_workloads(2)
    folder = host.kernel.proc / str(job.pid)
    os.mkfifo(folder / "smaps")
    host.kernel.memory(CRITICAL)
    with (folder / "smaps").open("w"):
        write(folder / "statm", "20000 100 90 1 0 1 0\n")
        host.kernel.memory(0.19)
        (folder / "smaps").unlink()
    until(lambda: agent.workloads()["job"]["rest"] == "paused")


@may_page_out
def test_a_job_is_paused_again_if_it_is_continued_and_goes_on_when_its_block_lifts(host, flags, job, start_agent):
    agent = start_agent(*flags)
    pause(host, agent, job)
    assert is_stopped(job)
    job.send_signal(signal.SIGCONT)
    until(lambda: len(agent.logs("remedy_taken", remedy="pause")) == 2 and is_stopped(job))
    host.kernel.memory(NORMAL)
    until(lambda: agent.logs("victim_woken"))
    assert (is_stopped(job), job.poll()) == (False, None)


@may_page_out
def test_a_job_whose_pages_stay_is_thawed_so_that_it_gets_its_signal(host, flags, job, start_agent):
    agent = start_agent(*flags)
    host.kernel.memory(CRITICAL)
    assert job.wait(30) == -signal.SIGTERM
    assert [line["remedy"] for line in agent.logs("remedy_taken")][:1] == ["pause"]


@may_page_out
def test_with_no_state_directory_a_crash_leaves_nothing_stopped(host, flags, job, start_agent):
    agent = start_agent(*flags, "--state-dir=")
    pause(host, agent, job)
    assert is_stopped(job)
    agent.kill()
    until(lambda: not is_stopped(job))


@may_page_out
def test_a_job_that_its_owner_had_stopped_is_not_continued(host, flags, job, start_agent):
    job.send_signal(signal.SIGSTOP)
    agent = start_agent(*flags)
    pause(host, agent, job)
    host.kernel.memory(NORMAL)
    until(lambda: agent.logs("victim_woken"))
    assert is_stopped(job)


def test_a_cgroup_of_its_own_is_frozen_and_an_orderly_stop_thaws_what_fits(host, flags, job, start_agent):
    host.kernel.put_in_cgroup(job.pid, "/job.service")
    folder = host.kernel.cgroup / "job.service"
    files = {"cgroup.procs": job.pid, "cgroup.freeze": 0, "memory.current": 2**26, "memory.reclaim": ""}
    for name, content in files.items():
        write(folder / name, f"{content}\n")
    agent = start_agent(*flags)
    pause(host, agent, job)
    assert (folder / "memory.reclaim").read_text().strip().isdigit()
    assert ((folder / "cgroup.freeze").read_text(), is_stopped(job)) == ("1\n", False)
    assert agent.stop() == 0
    assert ((folder / "cgroup.freeze").read_text(), agent.logs("left_at_rest")) == ("0\n", [])


def test_with_no_swap_doctor_says_so_and_the_job_is_stopped_with_the_reason(host, flags, job, start_agent):
    set_swap(host.kernel.proc)
    said = " ".join(command("doctor", *flags, "--port=0", "--discover=false", env={"COLUMNS": "300"}).stdout.split())
    assert "job would be stopped, not paused: there is no swap on a disk" in said
    agent = start_agent(*flags)
    host.kernel.memory(CRITICAL)
    assert job.wait(30) == -signal.SIGTERM
    until(lambda: agent.logs("remedy_done"))
    assert "there is no swap on a disk" in " ".join(command("history", f"--port={agent.port}").stdout.split())


@pytest.mark.parametrize(
    ("devices", "limit", "files", "reason"),
    [
        ([ZRAM], Limit(HOST, 0, GIB), {}, "zram is memory"),
        ([ZRAM, DISK], Limit(HOST, 0, GIB), {}, "would go to zram"),
        (["/swap file 4194304 3500000 -2"], Limit(HOST, 0, GIB), {}, "no room"),
        ([DISK], Limit("gpu:0", 0, GIB), {}, "frees no GPU memory"),
        ([DISK], Limit(HOST, 0, GIB, fill_bytes_per_second=GIB / 2), {}, "would run out"),
        ([DISK], Limit(HOST, 0, GIB), {"7/status": "Pid:\t7\nVmLck:\t600000 kB\n"}, "locked"),
        ([DISK], Limit(HOST, 0, GIB), {"a/memory.swap.max": "0\n"}, "memory.swap.max of the cgroup /a "),
    ],
)
def test_each_obstacle_to_a_pause_is_named(tmp_path, monkeypatch, devices, limit, files, reason):
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path))
    monkeypatch.setattr(Tree, "pids", {7})
    set_swap(tmp_path, *devices)
    for name, content in files.items():
        write(tmp_path / name, content)
    tree = Tree(Workload(key="7@1", name="job", cgroup="/a/b", size=Size(GIB)), ())
    assert reason in why_no_pause(tree, limit, str(tmp_path))
