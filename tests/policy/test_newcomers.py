"""What a person starts during a block runs while there is room."""

from dataclasses import replace

import pytest

from agent.policy.reasons import Trigger
from tests.policy.builders import Node, workload

PROD, KERNEL = workload("prod", 500, protected=True), workload("kernel", 300, "batch", command_digest="first")


def stops(decision):
    return [(attempt.victim.key, attempt.trigger) for attempt in decision.attempts]


@pytest.fixture
def node():
    node = Node(max_evictions=1)
    node.evict(KERNEL, PROD)
    return node


@pytest.mark.parametrize("facts", [{"command_digest": "second"}, {"typed_at": 1.0}])
def test_a_newcomer_runs_until_a_plan_names_it_and_then_spends_no_budget(node, facts):
    new = node.again(KERNEL, **facts)
    assert stops(node.step(PROD, new, available=150)) == []
    assert stops(node.step(PROD, new, available=50, after=1)) == [(new.key, Trigger.RESPAWN)]
    node.step(PROD, available=150, after=1, answer="accepted")
    looped = node.again(new)
    assert stops(node.step(PROD, looped, available=150)) == [(looped.key, Trigger.RESPAWN)]


@pytest.mark.parametrize("facts", [{}, {"command_digest": ""}, {"typed_at": -5.0}])
def test_a_supervisors_respawn_is_kept_away_beside_a_newcomer(node, facts):
    new = replace(node.again(KERNEL, command_digest="second"), key="new")
    node.step(PROD, new, available=250, after=1)
    node.step(PROD, new, available=250, after=60)  # Normal, with no room for the victim
    respawn = node.again(KERNEL, **facts)
    assert stops(node.step(PROD, new, respawn, available=250)) == [(respawn.key, Trigger.RESPAWN)]


@pytest.mark.parametrize("facts", [{"size": None}, {"unstoppable": "no right"}, {"protected": True}])
def test_a_newcomer_is_spared_as_any_workload_is(node, facts):
    assert (
        stops(node.step(PROD, workload("other", 300, protected=True), node.again(KERNEL, typed_at=1.0, **facts))) == []
    )


def test_arguments_tell_nothing_where_the_victims_are_unknown():
    node = Node()
    node.evict(replace(KERNEL, command_digest=""), PROD)
    assert [trigger for _, trigger in stops(node.step(PROD, node.again(KERNEL), available=150))] == [Trigger.RESPAWN]


def test_a_newcomer_does_not_go_for_an_outsiders_memory(node):
    small = replace(node.again(KERNEL, command_digest="second"), size=workload("", 60).size)
    assert stops(node.step(workload("prod", 100, protected=True), small)) == []
