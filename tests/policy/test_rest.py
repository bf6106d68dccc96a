"""A victim that sleeps or is paused. The node has 1000 bytes, and Critical begins below 100."""

from dataclasses import replace

import pytest

from agent.policy.reasons import Skip, Trigger, Wait
from agent.policy.snapshot import HOST
from agent.policy.workload import Rest, Size
from tests.policy.builders import Node, workload

PROD, JOB, OTHER = workload("prod", 600, "high"), workload("job", 200, "batch"), workload("other", 100)
SERVER = workload("server", 200, runtime="vllm", sleeps_for=(HOST,))


def resting(victim, keeps=5, rest=Rest.PAUSED):
    return replace(victim, rest=rest, size=Size(keeps))


def grown(size):
    return replace(PROD, size=Size(size))


def at_rest(victim=JOB, *others, **settings):
    """A node on which the victim has given back 195 bytes."""
    node = Node(**settings)
    assert node.step(PROD, victim, *others).eviction.victim == victim
    node.step(PROD, replace(victim, terminating=True), *others, answer="accepted")
    assert not node.step(PROD, resting(victim), *others, available=245, after=1).attempts
    return node


def test_a_rest_ends_the_attempt_and_keeps_the_block():
    ledger = at_rest().ledger
    assert (ledger.attempts, ledger.debts, [block.victim for block in ledger.blocks]) == ((), (), [JOB])


def test_what_rests_does_not_hold_up_the_next_eviction_and_is_not_stopped_for_nothing():
    assert at_rest(JOB, OTHER).step(grown(795), resting(JOB), OTHER).eviction.victim == OTHER


def test_the_floor_leaves_a_workload_that_is_awake():
    assert at_rest().step(grown(795), resting(JOB)).skip == Skip.FLOOR


def test_what_rests_is_stopped_if_what_it_keeps_is_needed_and_its_block_waits_for_all_of_its_size():
    node = at_rest()
    assert node.step(grown(740), resting(JOB, keeps=60)).eviction.victim.key == "job"
    assert [block.victim.resident_bytes for block in node.ledger.blocks] == [200, 200]


def test_nobody_else_goes_while_the_memory_of_a_rest_has_not_come_back():
    node = Node()
    node.step(PROD, JOB, OTHER)
    node.step(PROD, resting(JOB), OTHER, answer="accepted")
    assert node.step(PROD, resting(JOB), OTHER, after=1).skip == Skip.NOT_RETURNED


@pytest.mark.parametrize("respawn_policy", ["fit", "normal"])
def test_it_is_woken_only_when_that_would_not_make_memory_critical(respawn_policy):
    node = at_rest(respawn_policy=respawn_policy)
    node.step(PROD, resting(JOB), available=294, after=31)
    assert [block.waiting_for for block in node.ledger.blocks] == [Wait.ROOM]
    node.step(PROD, resting(JOB), available=295)
    assert not node.ledger.blocks


def test_what_someone_else_wakes_is_taken_again_with_no_budget_spent():
    node = at_rest(max_evictions=1)
    (attempt,) = node.step(PROD, replace(JOB, rest=Rest.DISTURBED), available=245).attempts
    assert (attempt.trigger, attempt.may_stop, len(node.ledger.blocks)) == (Trigger.RESPAWN, True, 1)


def test_a_server_that_its_runtime_spares_is_only_ever_asked_to_sleep():
    node = at_rest(SERVER, last_resort="1%")
    assert not node.ledger.blocks[0].may_stop
    (attempt,) = node.step(PROD, replace(SERVER, rest=Rest.DISTURBED), available=245).attempts
    assert not attempt.may_stop
    assert not node.step(PROD, node.again(SERVER), available=245, answer="cancelled").attempts


@pytest.mark.parametrize(
    ("server", "settings"),
    [
        (replace(SERVER, sleeps_for=("gpu:0",)), {}),
        (resting(SERVER, keeps=90, rest=Rest.ASLEEP), {}),
        (replace(SERVER, protected=True), {}),
        (SERVER, {"evictable_runtimes": "llamacpp"}),
    ],
)
def test_it_is_not_asked_in_vain_nor_against_the_settings(server, settings):
    assert not Node(**settings).step(replace(PROD, protected=True), server).attempts


def test_of_two_that_fit_only_one_at_a_time_one_is_woken():
    second = replace(JOB, key="second", name="second", group="second")
    node = at_rest(JOB, second)
    node.step(grown(795), resting(JOB), second)
    node.step(grown(795), resting(JOB), resting(second), available=245, answer="accepted")
    node.step(PROD, resting(JOB), resting(second), available=400, after=31)
    assert [block.victim.key for block in node.ledger.blocks] == ["second"]
