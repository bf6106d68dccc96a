"""stopCommand and startCommand, with a real supervisord. `tests/real_node` has systemd and the container engines."""

import json
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from tests.rig.command import command, refusal
from tests.rig.host import CRITICAL, NORMAL, WITHOUT_CAP_KILL, is_gone, needs_root
from tests.rig.supervisord import Supervisord
from tests.rig.waiting import until


@pytest.fixture
def flags(host):
    host.workload("prod", evictionProtection=True)
    return [*host.flags, "--eviction-enabled", f"--state-dir={host.folder / 'state'}"]


def supervise(host, *flags, with_commands=True):
    supervisord = Supervisord(host, host.argv("--workload=batch;", *flags))
    commands = {"stopCommand": supervisord.command("stop"), "startCommand": supervisord.command("start")}
    host.declare("batch", priority="batch", **commands if with_commands else {})
    return supervisord


def evict(host, agent, supervisord):
    host.kernel.memory(CRITICAL)
    until(lambda: supervisord.state() == "STOPPED")
    agent.await_skip("floor")


def test_a_supervised_victim_is_stopped_once_and_started_when_its_block_lifts(host, flags, start_agent):
    supervisord = supervise(host)
    agent = start_agent(*flags)
    evict(host, agent, supervisord)
    assert (supervisord.starts(), agent.status()["notes"]) == (1, [])
    host.kernel.memory(NORMAL)
    until(lambda: "batch" in agent.workloads())
    assert (supervisord.starts(), agent.logs("respawn_stopped")) == (2, [])


def test_a_start_that_is_owed_survives_a_killed_agent_and_is_made_once(host, flags, start_agent):
    supervisord = supervise(host)
    first = start_agent(*flags)
    evict(host, first, supervisord)
    first.kill()
    second = start_agent(*flags)
    second.await_skip("floor")
    assert supervisord.state() == "STOPPED"
    host.kernel.memory(NORMAL)
    until(lambda: second.logs("victim_started"))
    second.stop()
    supervisord.ask("stop")
    start_agent(*flags).await_steps(5)
    assert (supervisord.state(), supervisord.starts()) == ("STOPPED", 2)


def test_with_no_state_directory_the_agent_starts_its_victim_as_it_exits(host, flags, start_agent):
    supervisord = supervise(host)
    agent = start_agent(*flags, "--state-dir=")
    evict(host, agent, supervisord)
    assert agent.stop() == 0
    assert supervisord.state() == "RUNNING"


def test_what_the_user_stopped_is_never_started(host, flags, start_agent):
    supervisord = supervise(host)
    other = host.workload("other", priority="low")
    agent = start_agent(*flags)
    supervisord.ask("stop")
    host.kernel.memory(CRITICAL)
    assert other.wait(30) == -signal.SIGTERM
    host.kernel.memory(NORMAL)
    until(lambda: agent.logs("block_lifted"))
    agent.await_steps()
    assert supervisord.state() == "STOPPED"


@needs_root
def test_a_command_stops_what_the_agent_may_not_signal(host, flags, start_agent):
    supervisord = supervise(host, "--foreign")
    agent = start_agent(*flags, program=WITHOUT_CAP_KILL)
    assert agent.get("/readyz")[0] == 200
    evict(host, agent, supervisord)


@pytest.mark.parametrize("stop", [["false"], ["true"], ["sleep", 600], ["/no/such/program"]])
def test_a_stop_that_fails_or_hangs_falls_back_to_signals(host, flags, start_agent, stop):
    victim = host.workload("batch", priority="batch", stopCommand=stop)
    agent = start_agent(*flags, "--max-grace-period=2s")
    host.kernel.memory(CRITICAL)
    assert victim.wait(30) == -signal.SIGTERM
    if stop[0] in ("false", "/no/such/program"):
        assert stop[0] in until(lambda: agent.logs("stop_request_failed"))[0]["message"]
    for child in psutil.Process(agent.process.pid).children():
        child.kill()


@needs_root
@pytest.mark.parametrize(("stop", "cause"), [("false", "exited with 1"), ("true", "did not stop it in time")])
def test_a_stop_that_nothing_can_carry_out_is_a_refusal_and_the_choice_moves_on(host, flags, start_agent, stop, cause):
    victim = host.workload("batch", "--foreign", priority="batch", stopCommand=[stop])
    second = host.workload("second", priority="low")
    agent = start_agent(*flags, "--max-grace-period=1s", "--max-evictions=1", program=WITHOUT_CAP_KILL)
    host.kernel.memory(CRITICAL)
    assert second.wait(30) == -signal.SIGTERM
    assert cause in until(lambda: agent.logs("eviction_skipped", reason="api_error", name="batch"))[0]["message"]
    assert [line["name"] for line in until(lambda: agent.logs("evicted"))] == ["second"]
    status, problems = agent.get("/readyz")
    assert (status, cause in problems, agent.metric("evictions_total"), victim.poll()) == (503, True, 1, None)


def test_each_remedy_that_is_taken_is_logged_gentlest_first(host, flags, start_agent):
    victim = host.workload("batch", "--stubborn", priority="batch", stopCommand=["true"])
    agent = start_agent(*flags, "--max-grace-period=1s")
    host.kernel.memory(CRITICAL)
    assert victim.wait(30) == -signal.SIGKILL
    until(lambda: [line["remedy"] for line in agent.logs("remedy_taken")] == ["supervisor", "terminate", "kill"])


def test_a_command_is_not_run_for_one_of_several_processes_of_its_entry(host, flags, start_agent):
    ran = host.folder / "ran"
    small = host.workload("batch", priority="batch", stopCommand=["touch", str(ran)])
    large = host.respawn("batch", "--mib=24")
    agent = start_agent(*flags, "--max-evictions=1")
    until(lambda: any("give each an entry" in note for note in agent.status()["notes"]))
    host.kernel.memory(CRITICAL)
    assert large.wait(30) == -signal.SIGTERM
    assert (ran.exists(), small.poll()) == (False, None)


def test_status_and_doctor_warn_of_a_supervisor_that_will_fight_the_block(host, flags, start_agent):
    supervisord = supervise(host, with_commands=False)
    findings = json.loads(command("doctor", *flags, "--port=0", "-o", "json").stdout)["findings"]
    (warning,) = (finding["message"] for finding in findings if "supervisord" in finding["message"])
    assert "stopCommand" in warning
    agent = start_agent(*flags)
    until(lambda: warning in agent.status()["notes"])
    victim = psutil.Process(int(supervisord.ask("pid")))
    host.kernel.memory(CRITICAL)
    until(lambda: is_gone(victim) and agent.logs("respawn_stopped"))
    until(lambda: any("something restarts batch" in note for note in agent.status()["notes"]))


def test_a_victim_that_does_not_come_back_is_reported_until_it_does(host, flags, start_agent):
    victim = host.workload(
        "batch", priority="batch", stopCommand=["false"], startCommand=["sh", "-c", "echo no; exit 3"]
    )
    agent = start_agent(*flags)
    host.kernel.memory(CRITICAL)
    victim.wait(30)
    host.kernel.memory(NORMAL)
    assert "exited with 3: no" in until(lambda: agent.logs("start_failed"))[0]["message"]
    (report,) = until(lambda: agent.logs("victim_not_back", name="batch"))
    assert report["message"] in agent.status()["notes"]
    host.respawn("batch")
    until(lambda: not agent.status()["notes"])


def test_version_1_of_the_file_of_owed_starts_is_honoured(host, flags, start_agent):
    started = host.folder / "started"
    host.declare("batch", stopCommand=["true"], startCommand=["touch", str(started)])
    (host.folder / "state").mkdir()
    shutil.copy(Path(__file__).parents[2] / "formats/starts-v1.json", host.folder / "state/starts.json")
    start_agent(*flags)
    until(started.exists)


def test_a_damaged_file_of_owed_starts_is_kept_and_reported(host, flags, start_agent):
    (host.folder / "state").mkdir()
    (host.folder / "state" / "starts.json").write_text("{")
    assert start_agent(*flags).logs("state_unreadable")
    assert [path.read_text() for path in (host.folder / "state").glob("starts.unreadable-*")] == ["{"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("stopCommand: a && b", "no shell"),
        ("stopCommand: a 'b", "cannot be split"),
        ("stopCommand: [a, [b]]", "list of arguments"),
        ("startCommand: [a]", "needs a stopCommand"),
    ],
)
def test_a_command_that_cannot_work_is_refused_by_name(host, keys, cause):
    host.config.write_text(f"workloads:\n  - name: a\n    match: {{executable: a}}\n    {keys}\n")
    assert cause in refusal("run", f"--config={host.config}")
