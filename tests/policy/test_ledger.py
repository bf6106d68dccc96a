"""Attempts, blocks and the history: each wait ends, and only for its own reason."""

from dataclasses import replace

import pytest

from agent.policy.ledger import Ledger, Stage
from agent.policy.reasons import Skip, Trigger, Wait
from agent.policy.snapshot import HOST, Limit, Memory, UnreadableLimit
from agent.policy.workload import Priority
from tests.policy.builders import Node, workload

PROD, SECOND, BATCH = workload("prod", 500, protected=True), workload("second", 100), workload("batch", 300, "batch")


def test_a_request_with_no_answer_ends_at_its_deadlines_and_undoes_its_block():
    node = Node()
    ids = (node.step(PROD, BATCH).eviction.id,)
    for after, stage in ((59, Stage.REQUESTED), (1, Stage.UNSURE), (14, Stage.UNSURE), (105, Stage.UNSURE)):
        node.step(PROD, BATCH, after=after, unconfirmed=ids if after > 14 else ())
        assert [attempt.stage for attempt in node.ledger.attempts] == [stage]
    assert node.step(PROD, BATCH, after=1, unconfirmed=ids).skip == Skip.API_ERROR
    assert (node.ledger.attempts, node.ledger.blocks, node.ledger.history) == ((), (), ())
    assert node.step(PROD, BATCH, after=1).eviction


@pytest.mark.parametrize("by_someone_else", [False, True])
def test_an_unanswered_request_counts_if_its_victim_goes_by_our_hand(by_someone_else):
    node = Node()
    ids = (node.step(PROD, BATCH).eviction.id,)
    node.step(PROD, replace(BATCH, terminating=True), answer="unknown", overtaken=ids * by_someone_else)
    assert len(node.ledger.history) == len(node.ledger.blocks) == (not by_someone_else)


def test_a_stale_list_does_not_show_that_a_victim_has_gone():
    node = Node()
    node.step(PROD, BATCH, SECOND)
    node.step(answer="accepted", stale="why")
    assert node.step(PROD, replace(BATCH, terminating=True), SECOND).skip == Skip.IN_PROGRESS


def test_each_refusal_waits_longer():
    node, waits = Node(), [0]
    for _ in range(5):
        node.step(PROD, BATCH, after=waits[-1] + 0.01)
        node.step(PROD, BATCH, answer="denied")
        waits.append(node.ledger.refusals[0].until - node.now)
    assert waits == sorted(waits)
    assert waits[-1] >= 4


def test_a_respawn_is_stopped_like_any_victim_but_spends_no_budget():
    node = Node(max_evictions=2)
    node.evict(BATCH, PROD, SECOND)
    respawn = node.again(BATCH)
    decision = node.step(PROD, SECOND, respawn)
    assert ([attempt.trigger for attempt in decision.attempts], decision.skip) == ([Trigger.RESPAWN], Skip.IN_PROGRESS)
    assert len(node.ledger.blocks) == 1
    assert node.step(PROD, SECOND, answer="accepted").eviction.victim == SECOND


def test_a_respawn_that_is_too_small_to_end_the_shortage_puts_off_no_eviction():
    node = Node()
    node.evict(BATCH, PROD, SECOND)
    respawn = node.again(workload("batch", 10, "batch"))
    assert [attempt.victim for attempt in node.step(PROD, SECOND, respawn).attempts] == [respawn, SECOND]


def test_a_respawn_that_is_refused_backs_off_while_the_next_victim_goes():
    node = Node()
    node.evict(BATCH, PROD, SECOND)
    respawn = node.again(BATCH)
    node.step(PROD, SECOND, respawn)
    assert [attempt.victim for attempt in node.step(PROD, SECOND, respawn, answer="denied").attempts] == [SECOND]


@pytest.mark.parametrize(
    ("changes", "step"),
    [
        ({"protected": True}, {}),
        ({"priority": Priority.LOW}, {}),
        ({"model_digest": "another"}, {}),
        ({}, {"memory": Memory(failure="why")}),
    ],
)
def test_what_may_not_be_the_blocked_workload_or_may_not_be_stopped_is_left_alone(changes, step):
    node, batch = Node(), replace(BATCH, model_digest="one")
    node.evict(batch, PROD)
    assert not node.step(PROD, node.again(batch, **changes), available=150, **step).attempts
    assert node.step(PROD, node.again(batch), available=150).attempts


def test_a_replica_that_started_in_the_moment_before_the_eviction_is_no_respawn():
    node, replica = Node(), replace(BATCH, key="replica", size=SECOND.size)
    node.evict(BATCH, PROD, replica)
    assert not node.ledger.attempts


@pytest.mark.parametrize(("away_seconds", "triggers"), [(5, [Trigger.RESUME]), (41, [])])
def test_an_interrupted_stop_is_taken_up_until_its_deadline(away_seconds, triggers):
    node = Node()
    node.step(PROD, BATCH)
    node.step(PROD, replace(BATCH, terminating=True), answer="accepted")
    node.restart(away_seconds)
    node.step(PROD, BATCH, available=150)
    assert ([attempt.trigger for attempt in node.ledger.attempts], len(node.ledger.history)) == (triggers, 1)


def test_a_victim_is_not_overdue_until_its_last_remedy_has_had_its_time():
    node, stopping = Node(), replace(BATCH, terminating=True)
    ids = (node.step(PROD, SECOND, BATCH).eviction.id,)
    node.step(PROD, SECOND, stopping, answer="accepted")
    assert node.step(PROD, SECOND, stopping, after=600, under_way=ids).skip == Skip.IN_PROGRESS
    assert node.step(PROD, SECOND, stopping, after=30).victim == SECOND


@pytest.mark.parametrize(("away_seconds", "stages"), [(1, [Stage.REQUESTED]), (15, [])])
def test_a_recent_stop_that_was_never_begun_is_requested_again(away_seconds, stages):
    node = Node()
    node.step(PROD, BATCH)
    node.restart(away_seconds)
    node.step(PROD, BATCH)
    assert [attempt.stage for attempt in node.ledger.attempts] == stages


def test_a_block_waits_in_turn_for_the_victim_a_reading_the_recovery_and_room():
    node, batch = Node(), replace(BATCH, cgroup="/a")
    node.step(PROD, batch)
    unreadable = Memory((Limit(HOST, 1000, 900),), unreadable=(UnreadableLimit("cgroup:/a", "why"),))
    steps = (
        (Wait.VICTIM, [replace(batch, terminating=True)], {"answer": "accepted"}),
        (Wait.READING, [], {"memory": unreadable}),
        (Wait.READING, [], {"stale": "why"}),
        (Wait.NORMAL, [], {"after": 29}),
        (Wait.ROOM, [], {"after": 1}),
    )
    for wait, others, step in steps:
        node.step(PROD, *others, available=299, **step)
        assert [block.waiting_for for block in node.ledger.blocks] == [wait]
    node.step(PROD, available=300)
    assert not node.ledger.blocks


def test_a_workload_that_is_back_already_needs_no_room():
    node = Node()
    node.evict(BATCH, PROD)
    returned = node.again(BATCH)
    node.restart(100)
    for after in (0, 30):
        assert not node.step(PROD, returned, available=200, after=after).attempts
    assert not node.ledger.blocks


def test_a_hold_that_outlives_its_block_is_released_again_and_never_adopted():
    node = Node(node_name="node")
    eviction_id = node.evict(BATCH, PROD)
    found = Ledger(blocks=node.ledger.blocks)
    for after in (0, 30, 300):
        node.step(PROD, available=500, after=after)
    assert not node.ledger.releases
    node.step(PROD, available=150, found=found)
    assert ([release.id for release in node.ledger.releases], node.ledger.blocks) == ([eviction_id], ())


def test_respawns_that_will_not_die_do_not_put_an_eviction_off_for_ever():
    node = Node()
    node.evict(BATCH, PROD, SECOND)
    stuck = replace(node.again(BATCH), terminating=True)
    node.step(PROD, SECOND, replace(stuck, terminating=False))
    node.step(PROD, SECOND, stuck, answer="accepted")
    node.now += 39
    next_run = node.again(BATCH)
    assert node.step(PROD, SECOND, stuck, next_run).skip == Skip.IN_PROGRESS
    later = node.step(PROD, SECOND, stuck, replace(next_run, terminating=True), after=2, answer="accepted")
    assert later.victim == SECOND
