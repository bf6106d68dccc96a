"""What the kernel is told, and when a pod's stop cannot wait."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.policy.backstop import adjustment_for, cannot_wait_for_the_kubelet, first_choices
from agent.policy.decide import Step, decide
from agent.policy.last_look import is_still_needed
from agent.policy.ledger import Stage
from agent.policy.snapshot import HOST, Inventory, Limit, Memory, Snapshot, Stall
from agent.policy.workload import Size
from tests.policy.builders import Node, workload

PROD, LOW, BATCH = workload("prod", 300, "critical"), workload("low", 200, "low"), workload("batch", 100, "batch")


def step_of(node, *running, available=500, killed=()):
    snapshot = Snapshot(node.now, Memory((Limit(HOST, 1000, available),)), Inventory(running), killed=killed)
    before, (node.state, decision) = node.state, decide(node.state, snapshot, (), node.policy)
    return Step(0, before, snapshot, (), node.state, decision)


@given(st.integers(-997, 1000), st.integers(-1000, 1000), st.integers(1, 999), st.integers(0, 999))
def test_the_first_choice_scores_highest_at_any_size(first, other, first_share, other_share):
    assert first_share + adjustment_for(first, True) > other_share + adjustment_for(other, False)
    assert adjustment_for(other, False) <= other


def test_a_sandbox_is_left_alone():
    assert adjustment_for(-998, True) == -998


@pytest.mark.parametrize(
    ("running", "available", "first"),
    [
        ((PROD, LOW, BATCH), 400, [BATCH]),
        ((PROD, LOW, replace(BATCH, protected=True)), 400, [LOW]),
        ((PROD,), 400, []),
        ((PROD, BATCH), 200, [BATCH]),
        ((PROD, BATCH), 199, []),  # outsiders hold half, and memory is getting short
    ],
)
def test_the_first_choice(running, available, first):
    node = Node()
    assert first_choices(step_of(node, *running, available=available), node.policy) == first


def test_a_server_that_may_only_sleep_is_never_the_first_choice():
    node, other = Node(), workload("other", 100)
    comfy = workload("comfy", 200, runtime="comfyui", sleeps_for=(HOST,))
    assert first_choices(step_of(node, PROD, comfy, other), node.policy) == [other]
    assert first_choices(step_of(node, PROD, comfy), node.policy) == []
    assert node.step(PROD, comfy, other).eviction.victim == comfy
    assert first_choices(step_of(node, PROD, comfy, other), node.policy) == [other]


def test_a_victim_stays_first_until_it_has_gone_and_a_spent_budget_changes_nothing():
    node = Node(max_evictions=1)
    node.step(PROD, LOW, BATCH)
    assert first_choices(step_of(node, PROD, LOW, replace(BATCH, terminating=True)), node.policy) == [BATCH]
    node.step(PROD, LOW, available=500, answer="accepted")
    assert first_choices(step_of(node, PROD, LOW), node.policy) == [LOW]


@pytest.mark.parametrize(("answer", "first"), [("failed", BATCH), ("cancelled", BATCH), ("pdb_blocked", LOW)])
def test_the_backstop_stays_armed_when_an_eviction_fails_in_an_outage(answer, first):
    node = Node()
    node.step(PROD, LOW, BATCH)
    node.step(PROD, LOW, BATCH, available=500, answer=answer)
    assert first_choices(step_of(node, PROD, LOW, BATCH), node.policy) == [first]


@pytest.mark.parametrize("available", [50, 500])
def test_what_the_kernel_killed_is_evicted_at_its_former_size_and_nobody_else(available):
    node, dead = Node(kernel_backstop=True), replace(BATCH, size=Size(1))
    eviction = step_of(node, PROD, LOW, dead, available=available, killed=(BATCH,)).decision.eviction
    assert (eviction.victim, eviction.trigger, eviction.grace_seconds) == (BATCH, "kernel_kill", 1)
    assert not step_of(node, PROD, LOW, dead, available=available, killed=(BATCH,)).decision.attempts


@pytest.mark.parametrize(
    ("now", "settings"),
    [
        (replace(BATCH, protected=True), {}),
        (replace(BATCH, pod_priority=5), {}),
        (BATCH, {"kernel_backstop": False}),
        (BATCH, {"max_evictions": 0}),
    ],
)
def test_a_kill_by_the_kernel_overrides_no_rule(now, settings):
    node = Node(**{"kernel_backstop": True} | settings)
    assert not step_of(node, PROD, now, killed=(BATCH,)).decision.attempts


@pytest.mark.parametrize(
    ("stage", "available", "rate", "stall", "ends"),
    [
        (Stage.STOPPING, 50, 0, 0, False),
        (Stage.STOPPING, 50, 3, 0, False),
        (Stage.STOPPING, 50, 4, 0, True),
        (Stage.STOPPING, 19, 0, 0, True),
        (Stage.STOPPING, 50, 0, 0.5, True),
        (Stage.STOPPING, 500, 0, 0.5, False),
        (Stage.REQUESTED, 0, 99, 1, False),
        (Stage.UNSURE, 0, 99, 1, False),
    ],
)
def test_only_an_accepted_eviction_that_cannot_wait_is_finished(stage, available, rate, stall, ends):
    node = Node()
    attempt = replace(node.step(PROD, LOW, BATCH).eviction, stage=stage)  # with 10 s of grace
    memory = Memory((Limit(HOST, 1000, available, 0, rate),), stall=Stall(stall, stall, stall))
    assert cannot_wait_for_the_kubelet(attempt, memory, node.now, node.policy) == ends


def test_an_eviction_under_way_goes_on_when_the_kernel_is_first():
    node = Node(kernel_backstop=True)
    attempt = node.step(PROD, LOW, BATCH).eviction
    for killed, is_needed in (((), False), ((BATCH,), True)):
        snapshot = step_of(node, PROD, LOW, BATCH, killed=killed).snapshot
        assert is_still_needed(attempt, node.ledger, snapshot, snapshot.memory, 5.0, node.policy) == is_needed
