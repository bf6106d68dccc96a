import subprocess
import threading

from agent.node.wakeups import on_exit


def test_an_exit_wakes_and_nothing_before_it():
    woken = threading.Event()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        on_exit(process.pid, woken.set)
        assert not woken.wait(0.3)
    assert woken.wait(30)


def test_a_copy_of_the_stall_file_is_never_written_to(host, start_agent):
    host.kernel.stall(1)
    before = (host.kernel.proc / "pressure/memory").read_text()
    start_agent(*host.flags).await_steps()
    assert (host.kernel.proc / "pressure/memory").read_text() == before
