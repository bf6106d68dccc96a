"""The least that is enough. The node has 1000 bytes, and Critical begins below 100."""

from dataclasses import replace

import pytest

from agent.policy.reasons import Skip
from agent.policy.snapshot import HOST, Limit, Memory, Stall
from agent.policy.workload import Size
from tests.policy.builders import Node, workload

PROD = workload("prod", 500, protected=True)


def plan_of(*running, node=None, **step):
    decision = (node or Node()).step(*running, **step)
    return decision.skip or [decision.eviction.victim.key, *decision.eviction.later_keys]


@pytest.mark.parametrize(
    ("available", "expected"),
    [
        (80, ["batch"]),
        (79, ["low"]),
        (70, ["low"]),
        (69, ["batch", "low"]),
        (50, ["batch", "low"]),
        (49, ["batch", "normal"]),
        (20, ["low", "normal"]),
        (5, ["batch", "low", "normal"]),
    ],
)
def test_victims_are_taken_in_order_and_reprieved_from_the_most_important_down(available, expected):
    running = workload("batch", 20, "batch"), workload("low", 30, "low"), workload("normal", 50)
    assert plan_of(*running, PROD, available=available) == expected


def test_what_is_not_enough_for_a_real_shortage_goes_all_the_same():
    assert plan_of(workload("batch", 20, "batch"), PROD, available=0) == ["batch"]


def test_mapped_files_relieve_no_shortage_of_available_memory_and_do_relieve_thrashing():
    mapped = replace(workload("mapped", 0, "batch"), size=Size(300, mapped_bytes=280))
    running = mapped, workload("low", 100, "low"), PROD
    assert plan_of(*running, available=50) == ["low"]
    assert plan_of(*running, available=80) == ["mapped"]
    thrashing = Memory((Limit(HOST, 1000, 400),), stall=Stall(0.5, 0.5, 0.5))
    running = replace(mapped, size=Size(300, mapped_bytes=300)), *running[1:]
    assert plan_of(*running, node=Node(evict_on_thrashing=True), memory=thrashing) == ["mapped"]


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
    assert plan_of(*small, workload("large", 480, "low"), *others, memory=memory)[0] == expected


def test_a_small_candidate_goes_only_if_that_completes_the_plan():
    running = workload("small", 9, "batch"), workload("low", 45, "low"), PROD
    assert plan_of(*running, workload("high", 300, "high"), available=50) == ["small", "low"]
    assert plan_of(*running, available=10) == ["low"]


@pytest.mark.parametrize(("answer", "skip"), [("pdb_blocked", Skip.PDB_BLOCKED), ("denied", Skip.API_ERROR)])
def test_one_that_is_too_small_to_help_stays_when_the_larger_one_cannot_go(answer, skip):
    node, running = Node(), (workload("small", 9, "batch"), workload("large", 400, "low"), PROD)
    assert plan_of(*running, node=node) == ["large"]
    assert plan_of(*running, node=node, answer=answer) == skip


def test_a_spent_budget_is_the_reason_before_one_that_may_pass():
    unread = workload("unread", 200, policy_known=False)
    assert [plan_of(unread, PROD, node=Node(max_evictions=budget)) for budget in (1, 0)] == [
        "api_error",
        "rate_limited",
    ]


def test_an_outage_for_a_later_victim_holds_up_the_whole_plan():
    node, running = Node(), (workload("batch", 30, "batch"), workload("low", 40, "low"), PROD)
    assert plan_of(*running, node=node, available=65) == ["low"]
    assert plan_of(*running, node=node, available=40, answer="failed") == Skip.API_ERROR


@pytest.mark.parametrize(("seconds_left", "expected"), [(10, Skip.IN_PROGRESS), (11, ["batch"])])
def test_a_real_shortage_waits_for_a_terminating_pod_no_longer_than_for_a_victim(seconds_left, expected):
    going = workload("going", 100, terminating=True, gone_by=seconds_left)
    assert plan_of(going, workload("batch", 100, "batch"), PROD) == expected


def test_memory_on_its_way_back_makes_the_plan_smaller():
    running = workload("batch", 30, "batch"), workload("low", 100, "low"), PROD
    assert plan_of(*running, workload("going", 25, terminating=True, gone_by=1)) == ["batch"]
