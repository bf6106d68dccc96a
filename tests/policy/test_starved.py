"""Who goes for a starved workload. The host has 1000 bytes, and the 300 that are available are all mapped files."""

from dataclasses import replace

import pytest

from agent.policy.level import Level
from agent.policy.reasons import Skip, Trigger, Wait
from agent.policy.snapshot import HOST, PODS, Limit, Memory
from agent.policy.workload import Size
from tests.policy.builders import Node, workload


def model(name, priority, mapped, missing=0, **fields):
    return replace(workload(name, 0, priority, starved_bytes=missing, **fields), size=Size(mapped + 20, mapped))


def memory(available=300, starves=True):
    return Memory((Limit(HOST, 1000, available),), starves=starves)


PROD, FED = model("prod", "high", 300, missing=200), model("prod", "high", 500)
BATCH = workload("batch", 400, "batch")


def outcome(*running, node=None, **step):
    decision = (node or Node()).step(*running, **{"memory": memory()} | step)
    return decision.skip or (decision.victim and decision.victim.name)


def test_a_less_important_workload_goes_for_a_starved_one_though_memory_seems_plentiful():
    node = Node()
    eviction = node.step(PROD, BATCH, memory=memory()).eviction
    assert (eviction.victim, eviction.trigger, eviction.room_for) == (BATCH, Trigger.STARVED, "prod")
    assert (node.state.pressure.level, node.state.pressure.cause) == (Level.WARNING, "starved")


@pytest.mark.parametrize(("mode", "own", "seconds"), [("host", None, 4), ("host", 120, 120), ("kubernetes", 30, 4)])
def test_the_victim_gets_four_seconds_unless_its_entry_gives_a_period(mode, own, seconds):
    node = Node(node_name="node" * (mode == "kubernetes"))
    assert node.step(PROD, replace(BATCH, grace_seconds=own), memory=memory()).eviction.grace_seconds == seconds


@pytest.mark.parametrize(
    ("running", "expected"),
    [
        pytest.param([PROD, workload("peer", 400, "high")], Skip.NOT_ENOUGH, id="an equal stays"),
        pytest.param([model("batch", "batch", 300, 200), workload("prod", 400)], Skip.NOT_ENOUGH, id="itself"),
        pytest.param([model("prod", "high", 300, 900), BATCH], Skip.NOT_ENOUGH, id="larger than the memory"),
        pytest.param([PROD, replace(BATCH, protected=True)], Skip.NOT_ENOUGH, id="protection"),
        pytest.param([model("prod", "high", 300, 50), workload("batch", 100, "batch")], Skip.BELOW_GUARD, id="guard"),
        pytest.param([PROD, workload("small", 50, "batch"), workload("low", 350, "low")], "low", id="the least"),
        pytest.param([replace(PROD, policy_known=False), BATCH], None, id="its priority is unknown"),
        pytest.param([PROD, model("twin", "high", 0, 250), BATCH], Skip.NOT_ENOUGH, id="two need the same room"),
        pytest.param([model("prod", "high", 50, 200), BATCH, workload("x", 200)], None, id="there is room to read in"),
    ],
)
def test_only_the_less_important_go_and_only_if_that_is_enough(running, expected):
    assert outcome(*running) == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"evict_for_starved": False}, None),
        ({"dry_run": True}, Skip.DRY_RUN),
        ({"max_evictions": 0}, Skip.RATE_LIMITED),
    ],
)
def test_the_settings_hold_and_the_level_is_warning_all_the_same(settings, expected):
    node = Node(**settings)
    assert (outcome(PROD, BATCH, node=node), node.state.pressure.level) == (expected, Level.WARNING)


@pytest.mark.parametrize(("rss", "expected"), [(470, "other"), (920, Skip.NOT_ENOUGH)])
def test_another_models_weights_make_room_unless_they_are_the_same_file(rss, expected):
    other = replace(workload("other", 0, "batch"), size=Size(470, 450, rss))
    assert outcome(model("prod", "high", 450, 200), other, memory=memory(900)) == expected


def test_the_pods_ceiling_can_starve_a_pod_on_a_roomy_host():
    prod, batch = replace(PROD, namespace="a"), replace(BATCH, namespace="a")
    limits = (Limit(HOST, 2000, 1200), Limit(PODS, 720, 300))
    assert Node().step(prod, batch, memory=Memory(limits, starves=True)).eviction.limit == PODS


@pytest.mark.parametrize(
    ("missing", "available", "wait"), [(0, 899, Wait.WEIGHTS), (0, 900, None), (1, 900, Wait.WEIGHTS)]
)
def test_the_block_lasts_while_the_victim_would_not_fit_beside_the_weights(missing, available, wait):
    node = Node()
    node.step(PROD, replace(BATCH, starved_bytes=missing), memory=memory())
    node.step(FED, available=700, after=1, answer="accepted")
    node.step(FED, available=available, after=60)
    assert [block.waiting_for for block in node.ledger.blocks] == [wait] * bool(wait)
    node.step(available=720, after=1)
    assert not node.ledger.blocks
