"""The state directory loses power, fails, hangs, fills up, or has two agents."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from tests.rig.command import command, refusal, with_prelude
from tests.rig.host import CRITICAL, NORMAL
from tests.rig.waiting import until

# The agent's own syncs wait while this file exists, as they do on a disk under pressure.
SLOW_SYNC = """
import os, time
real = os.fsync
def fsync(descriptor):
    while os.path.exists({flag!r}):
        time.sleep(0.02)
    real(descriptor)
os.fsync = fsync
"""
# Notes each sync and rename, in order.
TRACE = """
import os, sys
def note(*words):
    with open({trace!r}, "a") as file:
        print(*words, file=file)
real = os.fsync
def fsync(descriptor):
    real(descriptor)
    note("sync", os.path.basename(os.readlink(f"/proc/self/fd/{{descriptor}}")))
os.fsync = fsync
sys.addaudithook(lambda event, paths: event == "os.rename" and note("rename", *map(os.path.basename, paths[:2])))
"""


class Scene:
    """A victim whose commands leave a line in a file for each run, and print first."""

    def __init__(self, host):
        self.host, self.state, self._runs = host, host.folder / "stored", host.folder / "runs"
        self._runs.touch()
        host.workload("prod", evictionProtection=True)
        self.victim = host.respawn("batch")
        stop = f"echo stopping && echo stop >> {self._runs} && kill -INT {self.victim.pid}"
        start = f"echo starting && echo start >> {self._runs}"
        host.declare("batch", priority="batch", stopCommand=["sh", "-c", stop], startCommand=["sh", "-c", start])
        # The command alone can stop the victim within a test's patience: a signal would come after five minutes.
        self.flags = [*host.flags, "--eviction-enabled", f"--state-dir={self.state}", "--max-grace-period=10m"]

    @property
    def runs(self):
        return self._runs.read_text().split()

    def evict(self, agent):
        self.host.kernel.memory(CRITICAL)
        self.victim.wait(30)
        agent.await_skip("floor")
        assert self.runs == ["stop"]

    def recover(self, agent):
        self.host.kernel.memory(NORMAL)
        until(lambda: agent.logs("victim_started"))
        assert self.runs == ["stop", "start"]

    def owed(self):
        path = self.state / "starts.json"
        return [start["workload"] for start in json.loads(path.read_text())["starts"]] if path.exists() else None


@pytest.fixture
def disk(host):
    return Scene(host)


def test_a_file_is_synced_before_it_replaces_the_old_one_and_its_folder_after(disk, start_agent, tmp_path):
    trace = tmp_path / "trace"
    agent = start_agent(*disk.flags, env=with_prelude(tmp_path, TRACE.format(trace=str(trace))))
    disk.evict(agent)
    assert agent.stop() == 0
    lines = trace.read_text().splitlines()
    for name in ("state", "starts", "history"):
        own = [line.split()[0] for line in lines if line.split()[1] == f"{name}.new"]
        assert re.fullmatch("(syncrename)+", "".join(own))
    assert lines.count("sync stored") == sum(".new " in line for line in lines)


def test_a_stop_does_not_wait_for_the_sync_and_a_next_agent_knows_of_it(disk, start_agent, tmp_path):
    (flag := tmp_path / "slow").touch()
    agent = start_agent(*disk.flags, env=with_prelude(tmp_path, SLOW_SYNC.format(flag=str(flag))))
    disk.evict(agent)
    agent.kill()
    assert not list(disk.state.glob("*.json"))
    agent = start_agent(*disk.flags)
    assert [block["name"] for block in agent.status()["blocks"]] == ["batch"]
    disk.recover(agent)


def test_a_write_that_was_cut_short_leaves_the_earlier_content(disk, start_agent):
    agent = start_agent(*disk.flags)
    disk.evict(agent)
    agent.stop()
    for name in ("state", "starts", "history"):
        (disk.state / f"{name}.new").write_bytes((disk.state / f"{name}.json").read_bytes()[:40])
    assert len(json.loads(command("history", f"--state-dir={disk.state}", "-o", "json").stdout)["incidents"]) == 2
    agent = start_agent(*disk.flags)
    assert not agent.logs("state_unreadable")
    disk.recover(agent)


@pytest.mark.parametrize("has_block", [True, False], ids=["this release", "an earlier release"])
def test_an_owed_start_waits_for_room_though_the_state_file_is_lost(disk, start_agent, has_block):
    agent = start_agent(*disk.flags)
    disk.evict(agent)
    agent.stop()
    (disk.state / "state.json").write_text("")
    if not has_block:
        stored = json.loads((disk.state / "starts.json").read_text())
        del stored["starts"][0]["block"]
        (disk.state / "starts.json").write_text(json.dumps(stored))
    agent = start_agent(*disk.flags)
    agent.await_steps(5)
    assert (disk.runs, [block["name"] for block in agent.status()["blocks"]]) == (["stop"], ["batch"])
    disk.recover(agent)


def test_every_failed_write_shows_and_is_tried_again(disk, start_agent):
    names = ("state", "starts", "history")
    agent = start_agent(*disk.flags)
    for moment, owed in ((disk.evict, ["batch"]), (disk.recover, [])):
        for name in names:
            (disk.state / f"{name}.new").mkdir()  # in the way of each write
        moment(agent)
        until(lambda: [agent.metric("write_failing", data=name) for name in names] == [1, 1, 1])
        assert any(note.startswith("saving the starts fails: cannot write") for note in agent.status()["notes"])
        for name in names:
            (disk.state / f"{name}.new").rmdir()
        until(lambda: [agent.metric("write_failing", data=name) for name in names] == [0, 0, 0])
        assert disk.owed() == owed
    assert agent.metric("write_failures_total", data="starts") >= 2
    agent.kill()
    start_agent(*disk.flags).await_steps(5)
    assert disk.runs == ["stop", "start"]


def test_a_write_that_hangs_shows_and_delays_no_command_and_no_other_file(disk, start_agent):
    agent = start_agent(*disk.flags)
    os.mkfifo(disk.state / "starts.new")  # opening it waits for a reader, who never comes
    disk.evict(agent)
    until((disk.state / "state.json").exists)
    disk.recover(agent)
    until(lambda: "saving the starts fails: a write does not end" in agent.status()["notes"])
    assert [agent.metric("write_failing", data=name) for name in ("starts", "state")] == [1, 0]
    assert agent.stop() == 0


def test_commands_run_on_a_full_disk(disk, start_agent, tmp_path):
    """The agent has a mount namespace of its own, in which its state and its temporary files share one full page."""
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs leave to make a mount namespace")
    disk.state.mkdir()
    fill = f'mount -t tmpfs -o size=4k none {disk.state} && echo > {disk.state}/full && exec "$@"'
    # Python would pass over a temporary directory that is full, and the others are not.
    env = with_prelude(tmp_path, f"import tempfile\ntempfile.tempdir = {str(disk.state)!r}")
    program = ("unshare", "--mount", "sh", "-c", fill, "sh", sys.executable, "-m", "agent")
    agent = start_agent(*disk.flags, program=program, env=env)
    disk.evict(agent)
    disk.recover(agent)
    assert any("No space left" in note for note in agent.status()["notes"])


def test_a_second_agent_is_refused_and_told_who_has_the_directory(disk, start_agent):
    first = start_agent(*disk.flags)
    cause = refusal("run", *disk.flags, "--port=0", "--dry-run")
    assert f"in use by another agent, pid {first.process.pid} on " in cause
    first.process.send_signal(signal.SIGKILL)
    first.process.wait()
    disk.evict(start_agent(*disk.flags))


def test_a_dry_run_runs_no_command_and_leaves_the_start_owed(disk, start_agent):
    agent = start_agent(*disk.flags)
    disk.evict(agent)
    agent.stop()
    disk.host.kernel.memory(NORMAL)
    dry = start_agent(*disk.flags, "--dry-run")
    assert "dry run" in until(lambda: dry.logs("start_skipped"))[0]["message"]
    dry.stop()
    assert (disk.runs, disk.owed()) == (["stop"], ["batch"])
    disk.recover(start_agent(*disk.flags))
