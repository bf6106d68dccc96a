"""Real llama.cpp: of two models of equal priority, the one that is answering stays."""

from tests.rig.host import is_gone
from tests.rig.model_servers import Client, Router
from tests.rig.waiting import until


def test_the_idle_model_goes_though_the_larger_was_idle_until_its_request(host, start_server, start_agent):
    server = start_server(Router)
    large, small = server.load("chat"), server.load("code")
    agent = start_agent(*host.flags, "--discover", "--eviction-enabled", "--max-evictions=1", "--idle-after=3s")

    def models():
        return [(each["model"], each["idle"]) for each in agent.status()["workloads"] if each["model"]]

    until(lambda: models() == [("chat", True), ("code", True)], "both to be idle")
    with Client(server, "chat", tokens=50) as asking:
        until(lambda: models() == [("code", True), ("chat", False)], "chat to be busy")
        host.kernel.memory(0.099)  # either model is enough to end this
        until(lambda: is_gone(small), "the idle model to be unloaded")
        answered = asking.answers
        until(lambda: asking.answers > answered)
    assert (asking.errors, is_gone(large)) == (0, False)
