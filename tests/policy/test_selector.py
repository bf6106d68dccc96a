"""The rules of the choice that need a node of a certain shape."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.policy.reasons import Skip
from agent.policy.snapshot import HOST, PODS, Limit, Memory
from agent.policy.usage import credit_device_memory
from agent.policy.workload import Size
from tests.policy.builders import Node, workload

PROD = workload("prod", 500, protected=True)


def victim_of(*running, **step):
    decision = Node().step(*running, **step)
    return decision.skip or decision.eviction.victim.name


def test_nothing_is_chosen_unless_eviction_is_on_and_something_runs():
    assert Node(eviction_enabled=False).step(PROD, workload("a", 100)).skip == Skip.DISABLED
    assert victim_of() == Skip.EMPTY


@given(st.lists(st.tuples(st.sampled_from(["/a", "/a/x", "/ab", "/b", ""]), st.integers(20, 200)), max_size=6))
def test_under_a_cgroup_only_its_members_count_for_the_guard_the_floor_and_the_choice(members):
    running = [workload(str(index), size, cgroup=cgroup) for index, (cgroup, size) in enumerate(members)]
    inside = [member.resident_bytes for member in running if member.cgroup in ("/a", "/a/x")]
    memory = Memory((Limit(HOST, 10_000, 5000), Limit("cgroup:/a", 400, 0)), unexplained_bytes=4000)
    decision = Node().step(*running, memory=memory)
    assert bool(decision.eviction) == (len(inside) > 1 and sum(inside) > 200)
    assert decision.skip != Skip.UNATTRIBUTED
    if decision.eviction:
        assert (decision.victim.cgroup in ("/a", "/a/x"), decision.victim.resident_bytes) == (True, max(inside))


def test_the_inner_limit_is_relieved_first_by_whoever_holds_most_under_it():
    declaring = replace(workload("declaring", 0, namespace="ns"), size=Size(100, device_bytes=500))
    memory = Memory((Limit(HOST, 1000, 50), Limit(PODS, 320, 20)))
    assert victim_of(declaring, workload("plain", 200, namespace="ns"), memory=memory) == "plain"


@given(st.lists(st.integers(0, 500), max_size=5), st.integers(-100, 1000))
def test_device_memory_never_counts_for_more_than_is_declared_or_unexplained(declared, unexplained):
    running = tuple(workload(str(index), 1, device_bytes=size) for index, size in enumerate(declared))
    counted = [credited.size.device_bytes for credited in credit_device_memory(running, unexplained)]
    assert all(0 <= part <= size for part, size in zip(counted, declared, strict=True))
    assert 0 <= min(sum(declared), max(0, unexplained)) - sum(counted) <= len(declared)


def test_the_guard_counts_mapped_files_as_in_use_and_heeds_what_is_unexplained():
    running = workload("a", 240), workload("b", 240)
    assert victim_of(*running) == "a"
    assert victim_of(*running, memory=Memory((Limit(HOST, 1000, 50, mapped_bytes=40),))) == Skip.BELOW_GUARD
    assert victim_of(*running[:1], memory=Memory((Limit(HOST, 1000, 50),), unexplained_bytes=300)) == Skip.UNATTRIBUTED


@pytest.mark.parametrize(
    ("available", "fill", "others", "expected"),
    [
        pytest.param(50, 0, [PROD], "large", id="too small"),
        pytest.param(90, 0, [PROD], "small-0", id="enough together"),
        pytest.param(90, 5, [PROD], "large", id="not at this rate"),
        pytest.param(50, 0, [], "small-0", id="the only large one"),
    ],
)
def test_small_candidates_are_passed_over_when_they_cannot_help(available, fill, others, expected):
    small = [workload(f"small-{index}", 9, "batch") for index in range(3)]
    memory = Memory((Limit(HOST, 1000, available, fill_bytes_per_second=fill),))
    assert victim_of(*small, workload("large", 480, "low"), *others, memory=memory) == expected


def test_small_candidates_go_after_all_when_the_larger_one_cannot():
    node, running = Node(), (workload("small", 9, "batch"), workload("large", 400, "low"), PROD)
    assert node.step(*running).victim.name == "large"
    assert node.step(*running, answer="pdb_blocked").eviction.victim.name == "small"


@pytest.mark.parametrize(
    ("fields", "moves_on"),
    [
        ({}, True),
        ({"priority": "high"}, False),
        ({"pod_priority": 1}, False),
        ({"pod_priority": 1, "priority_declared": True}, True),
    ],
)
def test_production_does_not_pay_for_a_candidate_that_is_spared(fields, moves_on):
    node, running = Node(), (workload("batch", 300, "batch", priority_declared=True), workload("next", 300, **fields))
    node.step(*running)
    assert bool(node.step(*running, answer="pdb_blocked").eviction) == moves_on


def test_a_pod_within_its_request_is_spared_only_when_asked():
    running = workload("modest", 300, request_bytes=300), workload("greedy", 250, request_bytes=100)
    assert (victim_of(*running), Node(respect_requests=True).step(*running).victim.name) == ("modest", "greedy")


def test_an_orphan_goes_before_its_equals():
    assert victim_of(workload("live", 500), workload("orphan", 100, orphaned=True)) == "orphan"


@pytest.mark.parametrize(("answer", "then"), [("failed", None), ("pdb_blocked", "old")])
def test_a_replica_that_is_not_ready_goes_in_place_of_one_that_is(answer, then):
    node, running = Node(), (workload("old", 500, group="g"), workload("new", 5, group="g", ready=False), PROD)
    assert node.step(*running).eviction.victim.name == "new"
    eviction = node.step(*running, answer=answer).eviction
    assert (eviction and eviction.victim.name) == then


def test_pages_that_were_freed_and_do_not_show_yet_cost_no_second_victim():
    node, others = Node(), (PROD, workload("second", 100))
    node.evict(workload("first", 200, "batch"), *others)
    assert node.step(*others, parked=60).skip == Skip.IN_PROGRESS
    assert node.step(*others, parked=60, after=120).eviction


def test_the_last_workload_under_the_limit_stays_whatever_runs_elsewhere():
    memory = Memory((Limit(HOST, 10_000, 5000), Limit("cgroup:/a", 400, 0)))
    assert victim_of(workload("in", 400, cgroup="/a"), workload("out", 400, "batch"), memory=memory) == Skip.FLOOR


def test_one_victim_goes_at_a_time_even_if_it_will_not_be_enough():
    node, others = Node(), (PROD, workload("second", 100))
    first = node.step(workload("first", 60, "batch"), *others).eviction.victim
    assert node.step(replace(first, terminating=True), *others, available=0, answer="accepted").skip == Skip.IN_PROGRESS
