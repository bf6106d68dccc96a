"""The real `oom_score_adj` of real processes. No test here lets the kernel kill."""

import json
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.rig.command import COMMAND, command, environment
from tests.rig.host import CRITICAL, needs_root
from tests.rig.waiting import until

ON = ("--eviction-enabled", "--kernel-backstop")


def adjustment(process):
    return int(Path(f"/proc/{process.pid}/oom_score_adj").read_text())


def given(process, value):
    Path(f"/proc/{process.pid}/oom_score_adj").write_text(str(value))
    return process


@pytest.fixture
def three(host):
    """The kernel would take `prod` first. With no capability, a value can be lowered only to where it began."""
    if int(Path("/proc/self/oom_score_adj").read_text()) > 0:
        pytest.skip("the tests' own oom_score_adj is above 0")
    wanted = {"prod": ("critical", 900), "low": ("low", 200), "batch": ("batch", 100)}
    return [given(host.workload(name, priority=priority), value) for name, (priority, value) in wanted.items()]


def await_adjustments(processes, *values):
    until(lambda: tuple(map(adjustment, processes)) == values, f"the adjustments {values}")


def test_the_kernels_first_choice_follows_the_agents_and_the_old_values_come_back(host, three, start_agent):
    agent = start_agent(*host.flags, *ON, "--max-evictions=1")
    await_adjustments(three, 0, 0, 1000)
    assert agent.status()["kernel_order"][0]["name"] == "batch"
    assert "In the kernel's order" in command("status", "--url", agent.url).stdout
    host.kernel.memory(CRITICAL)
    three.pop().wait(60)
    await_adjustments(three, 0, 1000)
    assert agent.stop() == 0
    assert list(map(adjustment, three)) == [900, 200]


def test_the_last_workload_is_left_to_the_kernel(host, three, start_agent):
    start_agent(*host.flags, *ON)
    await_adjustments(three, 0, 0, 1000)
    for process in three[1:]:
        process.kill()
    await_adjustments(three[:1], 900)


def test_a_new_process_is_adjusted_and_one_that_inherited_a_value_gets_its_parents_back(host, three, start_agent):
    agent = start_agent(*host.flags, *ON)
    await_adjustments(three, 0, 0, 1000)
    three[2].kill()
    trigger = host.folder / "fork"
    script = (
        f"import os, time\nwhile not os.path.exists({str(trigger)!r}): time.sleep(0.05)\nos.fork()\ntime.sleep(600)"
    )
    (host.folder / "late.py").write_text(script)
    parent = given(host.start([host.argv()[0], str(host.folder / "late.py"), "--workload=batch;"]), 150)
    host.kernel.show(parent.pid)
    await_adjustments([parent], 1000)
    trigger.touch()
    (child,) = until(psutil.Process(parent.pid).children)
    host.kernel.show(child.pid)
    agent.await_steps(10)
    agent.stop()
    assert [adjustment(parent), adjustment(child)] == [150, 150]


@pytest.mark.parametrize("flags", [(), ("--kernel-backstop", "--dry-run")])
def test_an_agent_that_may_not_evict_restores_what_a_killed_one_left(host, three, start_agent, flags):
    state = host.folder / "state"
    first = start_agent(*host.flags, *ON, f"--state-dir={state}")
    await_adjustments(three, 0, 0, 1000)
    until((state / "adjustments.json").exists)
    first.kill()
    start_agent(*host.flags, *flags, f"--state-dir={state}")
    await_adjustments(three, 900, 200, 100)


def test_it_is_off_unless_asked_for(host, three, start_agent):
    start_agent(*host.flags, "--eviction-enabled").await_steps(5)
    assert list(map(adjustment, three)) == [900, 200, 100]


@needs_root
def test_an_agent_that_may_not_adjust_says_so(host, start_agent):
    host.workload("prod", priority="high")
    host.declare("batch", priority="batch")
    batch = host.start(["setpriv", "--reuid=65534", "bash", "-c", 'exec -a "x --workload=batch;" sleep 600'])
    until(lambda: psutil.Process(batch.pid).name() == "sleep")
    host.kernel.show(batch.pid)
    program = ("setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override", COMMAND)
    agent = start_agent(*host.flags, *ON, program=program)
    until(lambda: "cannot set oom_score_adj" in agent.get("/readyz")[1])
    doctor = subprocess.run(
        [*program, "doctor", *host.flags, *ON, "--port=0", "-o", "json"], capture_output=True, env=environment()
    )
    (finding,) = (finding for finding in json.loads(doctor.stdout)["findings"] if finding["check"] == "backstop")
    assert (finding["verdict"], "CAP_DAC_OVERRIDE" in finding["fix"]) == ("fail", True)
