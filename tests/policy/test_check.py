"""Nobody goes in vain. The node has 1000 bytes, and Critical begins below 100."""

from dataclasses import replace

import pytest

from agent.policy.reasons import Skip
from agent.policy.snapshot import HOST, PODS, Limit, Memory
from agent.policy.workload import Size
from tests.policy.builders import Node, workload

PROD, FIRST, SECOND = workload("prod", 600, protected=True), workload("first", 40, "batch"), workload("second", 100)


def stopped(available=60, **settings):
    """A node on which `first` is being stopped."""
    node = Node(**settings)
    assert node.step(PROD, FIRST, SECOND, available=available).eviction.victim == FIRST
    node.step(PROD, replace(FIRST, terminating=True), SECOND, available=available, answer="accepted")
    return node


def skip_a_second_later(node, *running, answer=None, **memory):
    assert node.step(*running, answer=answer, **memory).skip == Skip.IN_PROGRESS
    return node.step(*running, after=1, **memory).skip


def test_one_victim_goes_at_a_time_even_if_it_will_not_be_enough():
    assert stopped().step(PROD, replace(FIRST, terminating=True), SECOND, available=0).skip == Skip.IN_PROGRESS


def test_nobody_else_goes_until_half_of_the_memory_is_back():
    node = stopped()
    assert skip_a_second_later(node, PROD, SECOND, available=60) == Skip.NOT_RETURNED
    assert node.step(PROD, SECOND, available=79).skip == Skip.NOT_RETURNED
    assert node.step(PROD, SECOND, available=80).eviction


def test_memory_that_follows_its_victim_within_a_second_is_never_reported_as_missing():
    node = stopped()
    skips = [node.step(PROD, SECOND, available=left, after=0.4).skip for left in (60, 60, 60, 100)]
    assert skips == [Skip.IN_PROGRESS] * 3 + [None]


def test_what_another_workload_took_meanwhile_counts_as_back():
    assert stopped().step(replace(PROD, size=Size(640)), SECOND, available=60).eviction.victim == SECOND


def test_what_another_workload_freed_meanwhile_does_not():
    assert skip_a_second_later(stopped(), replace(PROD, size=Size(570)), SECOND, available=90) == Skip.NOT_RETURNED


def test_what_an_outsider_took_before_the_victim_went_is_not_held_against_it():
    node = stopped()
    node.step(PROD, replace(FIRST, terminating=True), SECOND, available=20)
    assert node.step(PROD, SECOND, available=60).eviction.victim == SECOND


def test_memory_that_a_victim_loses_while_it_still_runs_has_not_come_back():
    node = stopped()
    node.step(PROD, replace(FIRST, terminating=True, size=Size(1)), SECOND, available=60)
    assert skip_a_second_later(node, PROD, SECOND, available=60) == Skip.NOT_RETURNED


def test_a_victim_that_exits_between_two_readings_owes_nothing():
    node = stopped()
    node.step(PROD, replace(FIRST, terminating=True), SECOND, available=100)
    assert node.step(replace(PROD, size=Size(650)), SECOND, available=50).eviction


@pytest.mark.parametrize(("before", "holds", "goes"), [(60, 54, 53), (75, 68, 67)])
def test_the_check_gives_way_as_soon_as_memory_keeps_falling(before, holds, goes):
    node = stopped()
    node.step(PROD, SECOND, available=60)
    for available in (60, before, holds):
        assert node.step(PROD, SECOND, available=available, after=1).skip == Skip.NOT_RETURNED
    assert node.step(PROD, SECOND, available=goes).eviction.victim == SECOND


def test_a_fall_of_a_hundredth_of_the_limit_is_enough_where_much_is_available():
    node = stopped(available=460, memory_pressure_critical="50%", memory_pressure_warning="60%")
    skips = [node.step(PROD, SECOND, available=left, after=1).skip for left in (460, 450, 449)]
    assert skips == [Skip.IN_PROGRESS, Skip.NOT_RETURNED, None]


def test_the_check_gives_way_to_the_last_resort():
    node = Node(last_resort="2%")
    large = replace(FIRST, size=Size(200))
    node.step(PROD, large, SECOND, available=10)
    assert node.step(PROD, SECOND, available=10, answer="accepted").eviction.victim == SECOND


def test_the_check_outlasts_a_restart_and_stale_data_and_not_an_hour():
    node = stopped()
    node.step(PROD, SECOND, available=60)
    node.restart(10)
    node.step(replace(PROD, size=Size(900)), SECOND, available=60, stale="why")
    assert node.step(PROD, SECOND, available=60, after=3589).skip == Skip.NOT_RETURNED
    assert node.step(PROD, SECOND, available=60, after=1).eviction


def test_the_check_covers_every_limit_under_which_the_victim_held_memory():
    node, (prod, first, second) = Node(), (replace(each, namespace="ns") for each in (PROD, FIRST, SECOND))
    memory = Memory((Limit(HOST, 1000, 60), Limit(PODS, 800, 60)))
    assert node.step(prod, first, second, memory=memory).eviction.limit == PODS
    memory = Memory((Limit(HOST, 1000, 60), Limit(PODS, 800, 100)))
    assert skip_a_second_later(node, prod, second, memory=memory, answer="accepted") == Skip.NOT_RETURNED


def test_a_debt_under_one_limit_holds_up_no_other():
    node = stopped()
    inside = [workload(name, 190, cgroup="/a") for name in "ab"]
    node.step(PROD, SECOND, available=60)
    memory = Memory((Limit(HOST, 1000, 60), Limit("cgroup:/a", 400, 20)))
    assert node.step(replace(PROD, size=Size(220)), SECOND, *inside, memory=memory).eviction.limit == "cgroup:/a"


def test_an_eviction_that_is_refused_leaves_no_debt():
    node = Node()
    node.step(PROD, FIRST, SECOND, available=60)
    assert node.step(PROD, FIRST, SECOND, available=30, answer="pdb_blocked").eviction.victim == SECOND
