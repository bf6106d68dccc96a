"""Who may go, and in which order."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.node.device_memory import credit_device_memory
from agent.policy.reasons import Skip
from agent.policy.snapshot import HOST, PODS, Limit, Memory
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


def test_swap_counts_for_the_order_by_size_and_on_both_sides_of_the_guard():
    healthy, leaking = workload("healthy", 200), replace(workload("leaking", 0), size=Size(100, swapped_bytes=500))
    assert victim_of(healthy, leaking, memory=Memory((Limit(HOST, 1000, 50, swapped_bytes=500),))) == "leaking"
    assert victim_of(healthy, leaking, memory=Memory((Limit(HOST, 1000, 50, swapped_bytes=650),))) == Skip.BELOW_GUARD


def test_an_orphan_goes_before_its_equals():
    assert victim_of(workload("live", 500), workload("orphan", 100, orphaned=True)) == "orphan"


@pytest.mark.parametrize(("answer", "then"), [("failed", None), ("pdb_blocked", "old")])
def test_a_replica_that_is_not_ready_goes_in_place_of_one_that_is(answer, then):
    node, running = Node(), (workload("old", 500, group="g"), workload("new", 5, group="g", ready=False), PROD)
    assert node.step(*running).eviction.victim.name == "new"
    eviction = node.step(*running, answer=answer).eviction
    assert (eviction and eviction.victim.name) == then


def test_the_last_workload_under_the_limit_stays_whatever_runs_elsewhere():
    memory = Memory((Limit(HOST, 10_000, 5000), Limit("cgroup:/a", 400, 0)))
    assert victim_of(workload("in", 400, cgroup="/a"), workload("out", 400, "batch"), memory=memory) == Skip.FLOOR


def test_the_floor_keeps_the_last_in_line_even_if_it_alone_would_be_enough():
    assert victim_of(workload("batch", 20, "batch"), workload("large", 900), available=0) == "batch"


def test_a_terminating_workload_does_not_meet_the_floor():
    assert victim_of(workload("going", 300, terminating=True), workload("last", 600)) == Skip.FLOOR


@pytest.mark.parametrize(
    ("priority", "fields", "expected"),
    [
        ("high", {}, Skip.RUNTIME_INELIGIBLE),
        ("critical", {}, Skip.RUNTIME_INELIGIBLE),
        ("normal", {}, "llama"),
        ("high", {"protected": True}, "llama"),
        ("high", {"terminating": True}, "llama"),
        ("high", {"size": Size(0)}, "llama"),
    ],
)
def test_production_does_not_pay_for_a_workload_that_its_runtime_spares(priority, fields, expected):
    batch = replace(workload("batch", 200, "batch", runtime="ollama"), **fields)
    assert victim_of(batch, workload("llama", 200, priority), PROD) == expected


@pytest.mark.parametrize(
    ("runtime", "priority", "listed", "goes"),
    [
        ("vllm", "batch", None, True),
        ("sglang", "low", None, True),
        ("tgi", "low", None, True),
        ("vllm", "normal", None, False),
        ("ollama", "batch", None, False),
        ("omlx", "batch", None, False),
        ("llamacpp-router", "batch", None, False),
        ("vllm", "batch", "llamacpp", False),
        ("llamacpp", "batch", "", False),
        ("vllm", "normal", "vllm", True),
    ],
)
def test_a_low_priority_is_consent_for_a_server_of_one_model_unless_a_list_is_given(runtime, priority, listed, goes):
    server = workload("server", 400, priority, runtime=runtime)
    assert Node(evictable_runtimes=listed).step(server, PROD).victim == (server if goes else None)


def test_the_last_resort_takes_the_workload_that_its_runtime_spared():
    running = workload("batch", 400, "batch", runtime="ollama"), workload("llama", 500, "high")
    assert Node(last_resort="2%").step(*running, available=10).eviction.victim.name == "batch"


@pytest.mark.parametrize(
    ("fields", "skip"),
    [
        ({"size": None}, Skip.STALE_DATA),
        ({"policy_known": False}, Skip.API_ERROR),
        ({"unstoppable": "not ours"}, Skip.API_ERROR),
    ],
)
def test_one_that_cannot_be_read_or_stopped_is_spared_and_production_does_not_pay(fields, skip):
    batch = replace(workload("batch", 200, "batch"), **fields)
    assert victim_of(batch, workload("high", 200, "high"), PROD) == skip
    assert victim_of(batch, workload("normal", 200), PROD) == "normal"


def test_a_dry_run_names_a_victim_that_it_may_not_signal():
    decision = Node(dry_run=True).step(workload("batch", 200, "batch", unstoppable="not ours"), PROD)
    assert (decision.skip, decision.victim.name) == (Skip.DRY_RUN, "batch")


def test_only_a_victim_that_something_would_bring_back_gets_a_block():
    for fields, blocks in (({}, 1), ({"group": ""}, 0), ({"orphaned": True}, 0)):
        node = Node()
        assert node.step(workload("batch", 200, "batch", **fields), PROD).eviction
        assert len(node.ledger.blocks) == blocks
