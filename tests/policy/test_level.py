"""The level, the fill rate and the news between ticks. The host has 1000 bytes: Warning below 200, Critical 100."""

from dataclasses import replace

import pytest

from agent.node.fill import fill_rate
from agent.policy.config import Mode
from agent.policy.decide import Step
from agent.policy.forecast import grace_seconds, is_out_of_time
from agent.policy.pace import headroom_bytes, is_news
from agent.policy.snapshot import HOST, PODS, Inventory, Limit, Memory, Snapshot, Stall
from tests.policy.builders import Node, workload

PROD, BATCH = workload("prod", 600, protected=True), workload("batch", 200, "batch")


def host(available, fill=0):
    return Memory((Limit(HOST, 1000, available, fill_bytes_per_second=fill),))


def level_of(memory, node=None, after=0):
    node = node or Node()
    node.step(memory=memory, after=after)
    return node.state.pressure.title


@pytest.mark.parametrize(
    ("available", "level"), [(200, "Normal"), (199, "Warning"), (100, "Warning"), (99, "Critical")]
)
def test_a_level_begins_below_its_threshold(available, level):
    assert level_of(host(available)) == level


def test_the_worst_limit_sets_the_level_and_thrashing_is_warning():
    assert level_of(Memory((Limit(HOST, 1000, 900), Limit(PODS, 500, 10)))) == "Critical"
    assert level_of(replace(host(900), stall=Stall(0.2, 0.2, 0))) == "Warning"


def test_a_limit_that_the_thresholds_do_not_fit_is_not_watched():
    node = Node(memory_pressure_warning="8Gi", memory_pressure_critical="4Gi")
    assert level_of(host(0), node) == "Unknown"


def test_a_gpu_goes_by_its_own_thresholds():
    memory = Memory((Limit(HOST, 1000, 900), Limit("gpu:0", 1000, 50)))
    assert level_of(memory, Node(gpu_memory_warning="6%", gpu_memory_critical="2%")) == "Warning"


def test_a_lost_reading_is_unknown_and_the_recovery_begins_again():
    node = Node()
    steps = (host(50), 0), (host(500), 1), (Memory(failure="why"), 20), (host(500), 20), (host(500), 30)
    levels = [level_of(memory, node, after) for memory, after in steps]
    assert levels == ["Critical", "Critical", "Unknown", "Critical", "Normal"]


def rate_of(available_at):
    *history, latest = [(poll / 20, available_at(poll / 20)) for poll in range(201)]
    return fill_rate(history, latest)


def test_the_fill_rate_sees_a_collapse_and_growth_in_bursts_and_not_a_load_that_is_over():
    assert rate_of(lambda now: 10_000 - 1000 * max(0, now - 9)) == pytest.approx(1000)
    assert rate_of(lambda now: 10_000 - 150 * ((now + 0.7) // 1.5)) == pytest.approx(100)
    assert rate_of(lambda now: 10_000 - 1000 * min(now, 8)) == 0


@pytest.mark.parametrize(
    ("own", "fill", "seconds"), [(None, 0, 10), (3, 0, 3), (600, 0, 10), (None, 10, 2.5), (None, 50, 1)]
)
def test_the_grace_period_is_the_least_of_its_own_the_longest_and_half_of_the_time_to_spare(own, fill, seconds):
    policy = replace(Node().policy, mode=Mode.KUBERNETES)
    assert grace_seconds(replace(BATCH, grace_seconds=own), host(100, fill), policy) == seconds


def test_a_process_is_out_of_time_once_it_has_had_as_long_as_memory_will_last():
    assert [is_out_of_time(BATCH, waited, host(50, 10)) for waited in (4.4, 4.5)] == [False, True]


def last_step(node, *running, available, **step):
    decision = node.step(*running, available=available, **step)
    return Step(0, node.state, Snapshot(node.now, host(available), Inventory(running)), (), node.state, decision)


@pytest.mark.parametrize(
    ("before", "after", "seconds", "is_it"),
    [
        pytest.param(500, 199, 0, True, id="a worse level"),
        pytest.param(150, 500, 0.9, False, id="a better level waits"),
        pytest.param(150, 500, 1, True, id="a better level"),
        pytest.param(500, 300, 9, False, id="a calm node"),
        pytest.param(50, 39, 0.25, True, id="another hundredth"),
        pytest.param(50, 39, 0.2, False, id="another hundredth waits"),
        pytest.param(50, 40, 9, False, id="less than that"),
        pytest.param(50, 90, 9, False, id="a rise"),
    ],
)
def test_what_calls_for_a_step_between_ticks(before, after, seconds, is_it):
    node = Node()
    assert is_news(last_step(node, PROD, available=before), host(after), seconds, node.policy) == is_it


def test_a_new_shortage_at_the_same_level_is_news_at_once():
    node = Node(evict_ahead=True)
    assert is_news(last_step(node, PROD, available=150), host(150, fill=100), 0, node.policy)


def test_a_refusal_that_runs_out_is_news():
    node = Node()
    node.step(PROD, BATCH)
    last = last_step(node, PROD, BATCH, available=50, answer="failed")
    until = node.ledger.refusals[0].until
    assert [is_news(last, host(50), now, node.policy) for now in (until - 0.01, until)] == [False, True]


def test_memory_that_comes_back_late_is_news():
    node = Node()
    node.step(PROD, BATCH)
    last = last_step(node, PROD, available=50, answer="accepted")
    assert (last.decision.skip, is_news(last, host(90), 1, node.policy)) == ("in_progress", True)


def test_headroom_is_to_the_nearest_crossing_that_is_still_to_come():
    assert headroom_bytes(Memory((Limit(HOST, 1000, 400), Limit(PODS, 500, 10))), Node().policy) == 300
