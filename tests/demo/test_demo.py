import signal
import subprocess

import psutil

from tests.rig.command import COMMAND, command, environment
from tests.rig.waiting import until


def test_the_demo_tells_the_whole_story_whatever_the_readers_settings():
    done = command("demo", env={"WATCHDOG_DRY_RUN": "true", "WATCHDOG_NODE_NAME": "elsewhere"})
    assert done.returncode == 0, done.stdout + done.stderr
    rest = done.stdout
    for part in (
        "Normal",
        "Warning",
        "Critical",
        "holding fire",
        "evicted nightly-batch",
        "saved after 600 items",
        "is lifted",
        "resuming after 600 items",
        "1000 items done",
        "finished",
    ):
        assert part in rest, done.stdout
        rest = rest[rest.index(part) :]
    assert "evicted chat-prod" not in done.stdout


def test_an_interrupted_demo_leaves_no_process_behind():
    with subprocess.Popen([COMMAND, "demo"], stdout=subprocess.PIPE, text=True, env=environment()) as demo:
        until(lambda: "outsider" in demo.stdout.readline())
        children = psutil.Process(demo.pid).children()
        demo.send_signal(signal.SIGTERM)
        assert demo.wait(30) != 0
    assert len(children) == 4
    assert not any(child.is_running() for child in children)
