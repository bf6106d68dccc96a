"""The rules that GPUs and the last resort add."""

from dataclasses import replace

import pytest

from agent.policy.gpu import Gpu
from agent.policy.reasons import Skip, Trigger, Wait
from agent.policy.snapshot import HOST, Limit, Memory
from agent.policy.usage import with_gpu_limits
from agent.policy.workload import Size
from tests.policy.builders import Node, workload


def on_gpu(name, gpu_bytes, priority="normal", gpu=0, **fields):
    return replace(workload(name, 0, priority, **fields), size=Size(200, gpu_bytes=((gpu, gpu_bytes),)))


def memory(node, *free, available=500, **fields):
    gpus = [
        Gpu(index=index, vendor="v", total_bytes=1000, free_bytes=size, **fields) for index, size in enumerate(free)
    ]
    return with_gpu_limits(Memory((Limit(HOST, 1000, available),), gpus=tuple(gpus)), node.policy)


PROD, BATCH = on_gpu("prod", 600, protected=True), on_gpu("batch", 350, "batch")


def test_a_victim_that_hangs_on_one_card_holds_up_neither_another_card_nor_the_host():
    node = Node(gpu_memory_critical="10%")
    others = (PROD, on_gpu("low", 10, "low"), on_gpu("a", 500, gpu=1), on_gpu("b", 450, gpu=1))
    assert node.step(BATCH, *others, memory=memory(node, 40, 500)).victim == BATCH
    running = (replace(BATCH, terminating=True, size=Size(1, gpu_bytes=((0, 1),))), *others)
    assert node.step(*running, memory=memory(node, 40, 500), answer="accepted").skip == Skip.IN_PROGRESS
    assert node.step(*running, memory=memory(node, 40, 50)).eviction.victim.name == "a"
    assert node.step(*running[:3], running[4], memory=memory(node, 40, 500, available=50)).eviction.limit == HOST


def test_a_victim_is_awaited_on_a_card_that_was_unknown_when_it_was_chosen():
    node = Node(gpu_memory_critical="10%")
    low = on_gpu("low", 300, "low")
    assert node.step(PROD, low, replace(BATCH, size=Size(200))).eviction.victim.name == "batch"
    stopping = replace(BATCH, terminating=True, size=Size(1, gpu_bytes=((0, 1),)))
    assert node.step(PROD, low, stopping, memory=memory(node, 40), answer="accepted").skip == Skip.IN_PROGRESS


def test_unanswered_evictions_on_other_cards_count_in_the_budget():
    node = Node(gpu_memory_critical="10%", max_evictions=1)
    running = (PROD, BATCH, on_gpu("a", 500, gpu=1), on_gpu("b", 450, gpu=1))
    assert node.step(*running, memory=memory(node, 50, 50)).eviction
    assert node.step(*running, memory=memory(node, 50, 50)).skip == Skip.RATE_LIMITED


def test_memory_that_the_driver_has_yet_to_free_costs_no_second_victim():
    node, others = Node(gpu_memory_critical="10%"), (PROD, on_gpu("low", 100, "low"))
    node.step(BATCH, *others, memory=memory(node, 50))
    assert node.step(*others, memory=memory(node, 50), answer="accepted").skip == Skip.IN_PROGRESS
    assert node.step(*others, memory=memory(node, 50), after=600).skip == Skip.NOT_RETURNED
    assert node.step(*others, memory=memory(node, 40)).eviction


@pytest.mark.parametrize(
    ("free", "is_removed", "waits"),
    [((900,), False, [Wait.READING]), ((900,), True, []), ((), False, [])],
    ids=["failing", "removed", "no longer listed"],
)
def test_a_block_waits_for_a_gpu_that_is_unknown_and_not_for_one_that_has_gone(free, is_removed, waits):
    node = Node(gpu_memory_critical="10%")
    node.evict(BATCH, PROD, memory=memory(node, 50))
    for after in (10, 60):
        node.step(PROD, memory=memory(node, *free, failure="why", is_removed=is_removed), after=after)
    assert [block.waiting_for for block in node.ledger.blocks] == waits


def test_a_new_agent_waits_for_the_first_answer_of_a_blocks_gpu():
    node = Node(gpu_memory_critical="10%", recovery_period=0)
    node.step(BATCH, PROD, memory=memory(node, 50))
    node.step(PROD, memory=memory(node, 150), answer="accepted")
    node.restart(100)
    node.step(PROD, memory=memory(node))
    assert [block.waiting_for for block in node.ledger.blocks] == [Wait.READING]


def test_a_gpu_limit_leaves_an_eviction_for_a_real_shortage():
    node = Node(enforce_gpu_limits=True, max_evictions=2)
    first, second = (on_gpu(name, 200, gpu_limit_bytes=100) for name in ("first", "second"))
    assert node.step(PROD, first, second, memory=memory(node, 0)).eviction.victim == first
    assert node.step(PROD, second, memory=memory(node, 200), answer="accepted").skip == Skip.RATE_LIMITED


def test_a_workload_that_exceeds_its_gpu_limit_again_stays_away_for_an_hour():
    node, greedy = Node(enforce_gpu_limits=True), replace(BATCH, gpu_limit_bytes=100)
    for expected in ([], [Wait.GPU_LIMIT]):
        node.evict(node.again(greedy), PROD, memory=memory(node, 50))
        for after in (0, 30):
            node.step(PROD, memory=memory(node, 400), after=after)
        assert [block.waiting_for for block in node.ledger.blocks] == expected
    node.step(PROD, memory=memory(node, 400), after=3600)
    assert not node.ledger.blocks


@pytest.mark.parametrize("fields", [{}, {"protected": True}, {"runtime": "ollama"}, {"is_gpu_limit_binding": False}])
def test_a_gpu_limit_is_enforced_only_where_the_other_rules_allow(fields):
    node, greedy = Node(enforce_gpu_limits=True), replace(BATCH, gpu_limit_bytes=100, **fields)
    assert not node.step(greedy, memory=memory(node, 50)).attempts, "it has the card to itself"
    assert bool(node.step(greedy, PROD, memory=memory(node, 50)).attempts) == (not fields)


@pytest.mark.parametrize(
    ("running", "unexplained", "at_critical", "at_last_resort"),
    [
        ([workload("only", 900)], 0, Skip.FLOOR, None),
        ([workload("a", 500, runtime="vllm"), workload("b", 400, runtime="vllm")], 0, Skip.RUNTIME_INELIGIBLE, None),
        ([workload("only", 20)], 800, Skip.UNATTRIBUTED, None),
        ([workload("only", 900, protected=True)], 0, Skip.FLOOR, Skip.ALL_PROTECTED),
        ([workload("only", 20)], 0, Skip.BELOW_GUARD, Skip.BELOW_GUARD),
    ],
)
def test_below_the_last_resort_three_rules_give_way(running, unexplained, at_critical, at_last_resort):
    node = Node(last_resort="2%")
    first, second = (node.step(*running, memory=Memory((Limit(HOST, 1000, left),), unexplained)) for left in (20, 19))
    assert (first.skip, second.skip, second.trigger) == (at_critical, at_last_resort, Trigger.LAST_RESORT)


def test_the_last_resort_waits_for_a_reading_that_is_on_its_way_and_for_no_other():
    node, gpu = Node(last_resort="2%"), Gpu(vendor="v", is_unified=True, failure="late", is_pending=True)
    pending = Memory((Limit(HOST, 1000, 10),), 800, gpus=(gpu,))
    assert node.step(workload("only", 20), memory=pending).skip == Skip.UNATTRIBUTED
    assert node.step(workload("only", 20), memory=replace(pending, gpus=(replace(gpu, is_pending=False),))).eviction


def test_nobody_is_passed_over_as_small_while_unified_memory_is_unknown():
    unknown = Memory(
        (Limit(HOST, 1000, 50, fill_bytes_per_second=5),), gpus=(Gpu(vendor="v", is_unified=True, failure="why"),)
    )
    running = workload("batch", 5, "batch"), workload("low", 300, "low"), workload("prod", 300, "high")
    assert Node().step(*running, memory=unknown).victim.name == "batch"
