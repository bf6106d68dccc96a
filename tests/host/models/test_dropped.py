"""A real server unloads a protected model, to stay within its own limit."""

import json

import pytest

from tests.rig.host import is_gone
from tests.rig.model_servers import Ollama, Router
from tests.rig.waiting import until


@pytest.mark.parametrize(
    ("kind", "limit", "advice"),
    [
        (Ollama, {"env": {"OLLAMA_MAX_LOADED_MODELS": "1"}}, "OLLAMA_MAX_LOADED_MODELS"),
        (Router, {"extra": ["--models-max", "1"]}, "--models-max"),
    ],
)
def test_a_protected_model_that_gives_way_to_another_is_told_of(host, start_server, start_agent, kind, limit, advice):
    host.declare("prod", match={"model": "chat"}, evictionProtection=True)
    server, notices = start_server(kind, **limit), host.folder / "notices"
    agent = start_agent(*host.flags, "--discover", f"--on-event=tee -a {notices}")
    for model, name in (("code", server.name("code")), ("chat", "prod")):
        child = server.load(model)
        until(lambda name=name: name in agent.workloads())
    agent.await_steps()
    assert not agent.logs("model_dropped")  # nobody protects the one that has gone

    assert server.ask("embed")
    notice = json.loads(until(lambda: notices.exists() and notices.read_text()))
    assert is_gone(child)
    assert (notice["event"], notice["name"]) == ("model_dropped", "prod")
    assert f"as it loaded {server.name('embed')}" in notice["text"]
    assert [note for note in agent.status()["notes"] if advice in note]
