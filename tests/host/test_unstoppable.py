"""Processes that the agent may not signal."""

import json
import signal
import subprocess

from tests.rig.command import command, environment
from tests.rig.host import WITHOUT_CAP_KILL, needs_root
from tests.rig.waiting import until

pytestmark = needs_root


def test_a_respawn_that_cannot_be_signalled_is_reported_and_the_next_victim_goes(host, start_agent):
    host.workload("prod", evictionProtection=True)
    first = host.workload("first", "--mib=32", "--model=a", priority="batch", runtime="llamacpp")
    host.declare("second", priority="batch")
    host.kernel.memory(0.099)
    agent = start_agent(*host.flags, "--eviction-enabled", program=WITHOUT_CAP_KILL)
    assert first.wait(30) == -signal.SIGTERM

    foreign = host.respawn("first", "--mib=32", "--model=a", "--foreign")
    host.kernel.memory(0.099)
    assert "no permission" in until(lambda: agent.logs("eviction_skipped", reason="api_error"))[0]["message"]
    assert host.start(host.argv("--workload=second;")).wait(30) == -signal.SIGTERM
    assert foreign.poll() is None


def test_a_child_that_outlives_sigkill_is_overdue_and_the_choice_is_made_without_it(host, start_agent):
    host.workload("prod", evictionProtection=True)
    first = host.workload("first", "--worker=--foreign --mib=32", priority="batch")
    host.child_of(first)
    second = host.workload("second", priority="low")
    host.kernel.memory(0.08)  # the parent's memory alone does not end this
    agent = start_agent(*host.flags, "--eviction-enabled", "--max-grace-period=1s", program=WITHOUT_CAP_KILL)
    assert first.wait(30) == -signal.SIGTERM
    agent.await_skip("in_progress")
    assert second.wait(90) == -signal.SIGTERM
    assert until(lambda: agent.logs("victim_overdue", name="first"))
    assert "warning: first" in agent.get("/readyz")[1]
    assert agent.metric("unstoppable_workloads") == 1


def test_a_victim_that_may_not_be_signalled_is_said_before_it_matters(host, start_agent):
    host.workload("prod", "--foreign", evictionProtection=True)
    batch = host.workload("batch", "--foreign", priority="batch")
    host.workload("low", priority="low")
    agent = start_agent(*host.flags, "--eviction-enabled", program=WITHOUT_CAP_KILL)
    problem = f"batch (pid {batch.pid}) cannot be stopped: no permission to signal pid {batch.pid}"
    assert agent.get("/readyz") == (503, problem + "\n")
    assert agent.metric("unstoppable_workloads") == 1
    screen = " ".join(command("status", "--url", agent.url).stdout.split())
    assert problem in screen
    assert "At Critical, low" in screen

    argv = [*WITHOUT_CAP_KILL, "doctor", *host.flags, "--eviction-enabled", "--port=0", "-o", "json"]
    findings = json.loads(subprocess.run(argv, env=environment(), capture_output=True).stdout)["findings"]
    assert [finding["message"] for finding in findings if finding["verdict"] == "fail"] == [problem]
    assert start_agent(*host.flags, program=WITHOUT_CAP_KILL).get("/readyz")[0] == 200, "it only observes"
