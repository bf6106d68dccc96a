"""When the guard holds fire, the agent says whose memory it is."""

import json

import pytest

from agent.kube.objects import pod_path
from agent.node.outsiders import is_outdated
from agent.policy.snapshot import Holder
from tests.rig.command import command
from tests.rig.host import CRITICAL, NORMAL
from tests.rig.waiting import until


def test_on_a_host_the_log_status_and_a_notice_name_the_program_and_no_argument(host, start_agent):
    host.workload("prod", "--mib=48")
    host.workload("batch")
    outsider, notices = host.run("--mib=32", "--api-key=secret"), host.folder / "notices"
    (host.kernel.proc / "1").unlink()  # this machine's own, of any size
    notices.touch()
    agent = start_agent(*host.flags, "--dry-run", "--friendly-fire-guard=0.5", f"--on-event=tee -a {notices}")
    host.kernel.memory(CRITICAL)
    (line,) = until(lambda: agent.logs("outsiders_named"))
    text = line["message"]
    assert (text.count("(pid "), f"(pid {outsider.pid}, " in text, "`workloads`" in text) == (1, True, True)
    assert text in agent.status()["notes"]
    assert "unmanaged holders" in command("status", "--url", agent.url).stdout
    until(lambda: json.dumps(text)[1:] in notices.read_text())
    host.kernel.memory(NORMAL)
    until(lambda: text not in agent.status()["notes"])
    assert (len(agent.logs("outsiders_named")), "secret" in agent.log_file.read_text()) == (1, False)


def test_in_a_cluster_the_condition_names_three_pods_and_their_selectors(node, start_agent):
    managed = node.pod("managed", 5)
    grower = node.pod("grower", 0.1, labels={"app": "grower"})
    for name, size in (("b", 9), ("c", 8), ("d", 7)):
        node.pod(name, size, labels={"app": name})
    start_agent(*node.flags, "--dry-run")
    node.resize(grower, 30)

    def message():
        conditions = node.api.get(pod_path(managed))["status"].get("conditions", [])
        return next((each["message"] for each in conditions if "unmanaged" in each.get("message", "")), None)

    text = until(message).replace(f"{node.namespace}/", "")
    assert "grower (30.0 GiB), b (9.0 GiB), c (8.0 GiB); --manage app=grower --manage app=b --manage app=c " in text


@pytest.mark.parametrize(
    ("now", "is_news"),
    [
        ({"a": 1, "b": 90}, False),
        ({"a": 9, "b": 5, "c": 10}, False),
        ({"a": 9, "b": 5, "c": 11}, True),
        ({"a": 9}, True),
    ],
)
def test_sizes_that_change_are_no_news_but_a_much_larger_holder_is(now, is_news):
    assert is_outdated([Holder("a", 9), Holder("b", 5)], [Holder(*each) for each in now.items()]) == is_news
