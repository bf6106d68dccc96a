"""The config file's entries, as people write them."""

import json
import signal

import pytest

from tests.rig.command import command
from tests.rig.host import CRITICAL, WARNING
from tests.rig.waiting import until

ALIAS = "--alias chat-prod"


def configure(host, *entries):
    host.config.write_text("workloads:\n" + "".join(f"  - {entry}\n" for entry in entries), encoding="utf-8")


@pytest.mark.parametrize(
    ("match", "arguments"),
    [
        pytest.param(f"cmdline: >\n        {ALIAS}", ALIAS, id="folded"),
        pytest.param("cmdline: |\n        --alias \\\n          chat-prod", ALIAS, id="continued"),
        pytest.param(f'cmdline: "{ALIAS} "', ALIAS, id="trailing space"),
        pytest.param("cmdline: --alias\u00a0chat-prod", ALIAS, id="no-break space"),
        pytest.param(f"cmdline: \u201c{ALIAS}\u201d", ALIAS, id="typographic quotes"),
        pytest.param("cmdline: \u2013alias 'Chat-Prod'", ALIAS, id="long dash, shell quotes and case"),
        pytest.param(f"cmdline: {ALIAS}", "-a chat-prod", id="short option"),
        pytest.param(f"cmdline: {ALIAS}", "--alias=chat-prod", id="equals sign"),
        pytest.param(f"cmdline: {ALIAS} -c 8", "--ctx-size 8 -a chat,chat-prod", id="order and list"),
        pytest.param(f"cmdline: {ALIAS}\n      executable: /usr/bin/Llama-Server", ALIAS, id="another folder"),
    ],
)
def test_an_entry_that_nearly_matches_still_protects(host, start_agent, match, arguments):
    configure(host, f"name: prod\n    evictionProtection: true\n    match:\n      {match}")
    # The last word, so that a trailing space has nothing after it to match.
    prod = host.start([*host.argv("--mib=32", program="llama-server"), *arguments.split()])
    until((host.kernel.proc / str(prod.pid)).is_symlink)
    other = host.run("--alias", "chat-dev", program="llama-server")
    host.kernel.memory(CRITICAL)
    agent = start_agent(*host.flags, "--discover", "--eviction-enabled")
    assert other.wait(30) == -signal.SIGTERM
    assert prod.poll() is None
    assert agent.metric("config_entry_matches", name="prod") == 1


def test_a_near_match_raises_a_priority_and_says_so_but_never_lowers_one(host, start_agent):
    host.declare("prod", match={"cmdline": "--alias prod "}, priority="critical")
    host.declare("nightly", match={"cmdline": "--alias nightly"}, priority="batch")
    for alias in ("prod", "nightly", "prod-copy", "preprod"):
        host.run("-a", alias, program="llama-server")
    agent = start_agent(*host.flags, "--discover")
    priorities = {name: workload["priority"] for name, workload in agent.workloads().items()}
    assert priorities == {"prod": "critical", "nightly": "normal", "prod-copy": "normal", "preprod": "normal"}
    assert any("prod only nearly matches" in line["message"] for line in agent.logs("note"))


def test_the_highest_priority_among_the_entries_counts(host, start_agent):
    host.declare("servers", match={"executable": "llama-server"}, priority="batch")
    host.declare("prod", match={"cmdline": "--alias prod"}, priority="critical")
    prod = host.run("--alias", "prod", "--mib=48", program="llama-server")
    batch = host.run("--alias", "other", program="llama-server")
    host.kernel.memory(CRITICAL)
    agent = start_agent(*host.flags, "--eviction-enabled")
    assert batch.wait(30) == -signal.SIGTERM

    # Nor is it taken for the batch server's respawn.
    prod.kill()
    restarted = host.run("--alias", "prod", program="llama-server")
    until(lambda: agent.workloads().get("servers", {}).get("instance") == f"pid {restarted.pid}")
    host.kernel.memory(CRITICAL)
    agent.await_skip("floor")
    assert restarted.poll() is None


@pytest.mark.parametrize("text", ["3.10", "010", "1:30", "no"])
def test_what_looks_like_a_number_is_matched_as_it_was_written(host, start_agent, text):
    configure(host, f"name: {text}\n    match:\n      cmdline: {text}\n      executable: job")
    meant = host.run(f"--version={text}", program="job")
    host.run("--version=3.11", program="job")
    workloads = start_agent(*host.flags).status()["workloads"]
    assert (text, f"pid {meant.pid}") in [(workload["name"], workload["instance"]) for workload in workloads]
    assert text != "3.10" or len(workloads) == 1


def test_an_entry_that_matches_nothing_is_said_everywhere_until_it_does(host, start_agent):
    host.declare("prod", evictionProtection=True)
    agent = start_agent(*host.flags, "--eviction-enabled")
    said = "no process runs as prod"
    assert said in agent.logs("note")[0]["message"]
    assert agent.get("/readyz")[1].startswith(f"ok\nwarning: {said}")
    assert said in command("status", "--url", agent.url).stdout
    findings = json.loads(command("doctor", *host.flags, "--port=0", "-o", "json").stdout)["findings"]
    assert [finding["verdict"] for finding in findings if said in finding["message"]] == ["warn"]
    assert agent.metric("config_entry_matches", name="prod") == 0

    host.respawn("prod")
    until(lambda: agent.metric("config_entry_matches", name="prod") == 1)
    assert (agent.get("/readyz"), agent.status()["notes"]) == ((200, "ok\n"), [])


def test_of_the_servers_that_one_entry_matches_only_the_evicted_model_is_blocked(host, start_agent):
    host.workload("prod", evictionProtection=True)
    host.declare("servers", match={"executable": "llama-server"}, priority="batch")
    victim = host.run("-m", "big.gguf", program="llama-server")
    host.kernel.memory(CRITICAL)
    agent = start_agent(*host.flags, "--eviction-enabled")
    assert victim.wait(30) == -signal.SIGTERM
    host.kernel.memory(WARNING)
    agent.await_steps()
    other = host.run("-m", "small.gguf", program="llama-server")
    assert host.start(host.argv("--model=big.gguf", "-c", "8", program="llama-server")).wait(30) == -signal.SIGTERM
    agent.await_steps()
    assert other.poll() is None
