"""A real router that wants a key is asked with the one that it was started with."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from agent.common.errors import UserError
from agent.host.models.keys import key_in_file
from tests.rig.command import command
from tests.rig.host import CRITICAL, is_gone, needs_root
from tests.rig.model_servers import Router
from tests.rig.waiting import until

KEY, NOBODY = "-s3cr3t-k3y", 65534


@pytest.mark.parametrize("source", ["option", "file", "variable"])
def test_a_model_is_unloaded_with_the_routers_key_which_shows_nowhere(host, start_server, start_agent, source):
    file, kept = host.folder / "keys", host.folder / "kept"
    file.write_text(f"\n{KEY}\nother\n")
    given = {
        "option": {"extra": ["--api-key", f"{KEY},other"]},
        "file": {"extra": ["--api-key-file", os.path.relpath(file)]},
        "variable": {"env": {"LLAMA_API_KEY": KEY}},
    }
    host.declare("chat", match={"model": "chat"}, evictionProtection=True)
    router = start_server(Router, api_key=KEY, **given[source])
    chat, embed = router.load("chat"), router.load("embed")
    flags = ("--discover", "--eviction-enabled", "--log-level=debug", f"--state-dir={kept}", f"--record-dir={kept}/r")
    agent = start_agent(*host.flags, *flags)
    until(lambda: agent.workloads().get("embed", {}).get("model"), "the names")
    file.unlink()  # the router has read it, and so has the agent
    host.kernel.memory(CRITICAL)
    until(lambda: is_gone(embed) and agent.logs("evicted"))
    shown = [str(agent.status()), command("init", *host.kernel.flags).stdout if source == "option" else ""]
    agent.stop()
    assert (agent.logs("stop_request_failed"), is_gone(chat)) == ([], False)
    stored = [path.read_text() for path in kept.rglob("*.*")]
    assert any("embed" in text for text in stored)
    assert not any(KEY in text for text in (*shown, *stored, agent.log_file.read_text()))


@pytest.fixture
def nobodys_process():
    with subprocess.Popen(["sleep", "600"], user=NOBODY, group=NOBODY, extra_groups=[4242], cwd="/") as process:
        yield process
        process.kill()


@pytest.fixture
def folder():
    """pytest's own is closed to other users."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        os.chmod(name, 0o755)
        yield Path(name)


@needs_root
@pytest.mark.parametrize(
    ("folder_mode", "mode", "owner", "is_read"),
    [
        (0o755, 0o600, (NOBODY, 0), True),
        (0o711, 0o640, (0, 4242), True),
        (0o755, 0o640, (0, 0), False),
        (0o700, 0o644, (0, 0), False),
    ],
)
def test_a_key_file_is_read_only_if_the_servers_user_may(nobodys_process, folder, folder_mode, mode, owner, is_read):
    (folder / "inner").mkdir(folder_mode)
    file, link = folder / "inner/keys", folder / "link"
    file.write_text(f"# the team's\n{KEY}\n")
    file.chmod(mode)
    os.chown(file, *owner)
    link.symlink_to(file)
    for path in map(str, (file, link)):
        if is_read:
            assert key_in_file(nobodys_process.pid, path) == KEY
        else:
            with pytest.raises(UserError, match="do not let its user read it"):
                key_in_file(nobodys_process.pid, path)


def test_a_key_file_that_is_a_pipe_is_left_unopened(tmp_path):
    os.mkfifo(tmp_path / "keys")
    with pytest.raises(UserError, match="not a plain file"):
        key_in_file(os.getpid(), str(tmp_path / "keys"))
