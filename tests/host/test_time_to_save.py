"""A victim that saves on its signal loses no work."""

import shlex
import signal
import sys

import psutil
import pytest

from agent.common.errors import UserError
from agent.declared.stopping import parse_signal
from tests.rig.command import refusal, with_prelude
from tests.rig.host import CRITICAL, TRAINER, is_gone
from tests.rig.waiting import until

CHATTY = """
import logging, os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.dup2(os.open(sys.argv[1] + "/output", os.O_WRONLY | os.O_CREAT), 1)
logging.basicConfig(filename=sys.argv[1] + "/requests.txt")
held = b"x" * (8 << 20)
os.symlink(f"/proc/{os.getpid()}", f"{sys.argv[2]}/{os.getpid()}")
while not time.sleep(0.01):
    print("x" * 10_000, flush=True)
    logging.error("x" * 10_000)
"""


@pytest.fixture
def flags(host):
    host.workload("prod", evictionProtection=True)
    return [*host.flags, "--eviction-enabled"]


def trainer(host, *arguments):
    return [sys.executable, "-SI", str(TRAINER), str(host.folder), f"--proc={host.kernel.proc}", *arguments]


def start_trainer(host, *arguments, **policy):
    host.declare("train", **policy)
    process = host.start(trainer(host, "--workload=train;", *arguments))
    until((host.folder / "halfway").exists)
    return process


def events(host):
    return (host.folder / "events").read_text().splitlines()


def remedies(agent):
    return [line["remedy"] for line in agent.logs("remedy_taken")]


def skip_without_a_disk(folder):
    def dirtied():
        return psutil.Process().io_counters().write_bytes

    before = dirtied()
    (folder / "probe").write_bytes(bytes(2**20))
    if dirtied() == before:
        pytest.skip("the kernel counts no writes to the temporary directory")


def await_writing(host, mib):
    weights = host.folder / "weights"
    until(lambda: weights.exists() and weights.stat().st_size > mib << 20, f"{mib} MiB of the checkpoint")


def test_a_job_saves_on_its_own_signal_and_in_its_own_period_with_its_workers_alive(host, start_agent, flags):
    job = start_trainer(host, "--signal=SIGUSR1", stopSignal="usr1", gracePeriod="10m")
    host.kernel.memory(CRITICAL)
    agent = start_agent(*flags)
    assert job.wait(30) == 0
    assert events(host) == ["started at 0", "saved on 1 signal"]
    assert "with 10 min to stop" in until(lambda: agent.logs("evicting"))[0]["message"]


@pytest.mark.parametrize(
    "script",
    [
        "trap 'echo stopped' TERM; {job} | tee /dev/null",
        "{job} & wait",
        "trap 'kill -USR1 $!; wait' TERM; {job} --signal=SIGUSR1 & wait",
    ],
)
def test_a_job_under_a_shell_script_gets_one_signal_and_its_workers_none(host, start_agent, flags, script):
    path = host.folder / "train.sh"
    path.write_text(script.format(job=shlex.join(trainer(host))))
    host.declare("train")
    shell = host.start(["env", "--default-signal", "bash", str(path), "--workload=train;"])
    until((host.folder / "halfway").exists)
    for pid in (shell.pid, *(child.pid for child in psutil.Process(shell.pid).children())):
        host.kernel.show(pid)
    host.kernel.memory(CRITICAL)
    start_agent(*flags, "--max-grace-period=1h")
    until(lambda: events(host) == ["started at 0", "saved on 1 signal"], "the checkpoint")


def test_the_workers_of_a_root_that_ignores_the_signal_get_it_late_in_the_period(host, start_agent, flags):
    root = host.workload("batch", "--stubborn", "--worker=--mib=1")
    worker = host.child_of(root)
    host.kernel.memory(CRITICAL)
    agent = start_agent(*flags, "--max-grace-period=1s")
    assert root.wait(30) == -signal.SIGKILL
    until(lambda: is_gone(worker) and remedies(agent) == ["terminate", "terminate_rest", "kill"])


def test_a_job_that_is_still_writing_outlasts_its_period_and_a_restart_of_the_agent(host, start_agent, flags, tmp_path):
    skip_without_a_disk(tmp_path)
    (host.folder / "slow").touch()
    job = start_trainer(host)
    host.kernel.memory(CRITICAL)
    flags = [*flags, f"--state-dir={tmp_path / 'state'}"]
    patient = with_prelude(tmp_path, "from agent.policy import forecast\nforecast.SAVING_PERIODS = 100")
    agent = start_agent(*flags, "--max-grace-period=2s", env=patient)
    await_writing(host, mib=16)  # 2.5 s at least
    agent.await_steps(1)
    agent.stop()
    agent = start_agent(*flags)
    until(lambda: remedies(agent))
    (host.folder / "slow").unlink()
    assert job.wait(30) == 0
    assert events(host) == ["started at 0", "saved on 1 signal"]


def test_a_job_that_never_stops_writing_is_killed_at_the_bound(host, start_agent, flags, tmp_path):
    (host.folder / "slow").touch()
    job = start_trainer(host)
    host.kernel.memory(CRITICAL)
    sooner = with_prelude(tmp_path, "from agent.policy import forecast\nforecast.SAVING_PERIODS = 2")
    start_agent(*flags, "--max-grace-period=1s", env=sooner)
    assert job.wait(30) == -signal.SIGKILL


def test_a_chatty_log_buys_no_time(host, start_agent, flags, tmp_path):
    host.declare("chatty")
    server = host.start([sys.executable, "-SIc", CHATTY, str(tmp_path), str(host.kernel.proc), "--workload=chatty;"])
    until((host.kernel.proc / str(server.pid)).is_symlink)
    host.kernel.memory(CRITICAL)
    endless = with_prelude(tmp_path, "from agent.policy import forecast\nforecast.SAVING_PERIODS = 1000")
    start_agent(*flags, "--max-grace-period=1s", env=endless)
    assert server.wait(30) == -signal.SIGKILL


@pytest.mark.parametrize("spelling", ["SIGUSR1", "usr1", " -USR1", "SigUsr1", int(signal.SIGUSR1), "-10"])
def test_a_signal_is_understood_in_any_usual_spelling(spelling):
    assert parse_signal(spelling) == signal.SIGUSR1


def test_a_real_time_signal_is_counted_from_either_end():
    assert (parse_signal("SIGRTMIN+3"), parse_signal("rtmax-1")) == (signal.SIGRTMIN + 3, signal.SIGRTMAX - 1)


@pytest.mark.parametrize(
    "value", ["", None, True, 0, 999, 1.5, "SIG", "TERM+1", "RTMAX-60", "KILL", 19, "TSTP", "CONT"]
)
def test_what_is_no_signal_or_asks_nothing_to_save_is_refused(value):
    with pytest.raises(UserError):
        parse_signal(value)


@pytest.mark.parametrize(
    ("policy", "words"),
    [({"stopSignal": "SIGUSER1"}, ["stopSignal", "USR1"]), ({"gracePeriod": "0s"}, ["gracePeriod", "1s and 1h"])],
)
def test_a_bad_signal_or_period_is_refused_at_the_start_by_name(host, policy, words):
    host.declare("train", **policy)
    message = refusal("run", "--port=0", *host.flags)
    assert all(word in message for word in words), message
