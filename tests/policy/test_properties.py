"""What holds for every node, whatever runs on it."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.node.fill import fill_rate
from agent.policy.config import Mode
from agent.policy.decide import State, decide
from agent.policy.forecast import grace_seconds
from agent.policy.level import Level
from agent.policy.outcome import Outcome, Result
from agent.policy.reasons import Skip
from agent.policy.snapshot import HOST, Inventory, Limit, Memory, Snapshot
from agent.policy.workload import Priority, Size, Workload
from agent.settings import Settings

TOTAL = 1000
POLICY = Settings(eviction_enabled=True).policy()
many = settings(max_examples=300)

# Few distinct values, so that ties are common.
workload = st.builds(
    Workload,
    key=st.uuids().map(str),
    name=st.sampled_from("abc"),
    priority=st.sampled_from(Priority),
    pod_priority=st.sampled_from([0, 0, 0, 100]),
    priority_declared=st.just(True),
    protected=st.sampled_from([False, False, True]),
    runtime=st.sampled_from(["", "llamacpp", "llamacpp", "ollama"]),
    policy_known=st.sampled_from([True] * 7 + [False]),
    started_at=st.sampled_from([1.0, 2.0]),
    terminating=st.sampled_from([False] * 7 + [True]),
    grace_seconds=st.none() | st.integers(0, 600),
    size=st.sampled_from([Size(30), Size(50), Size(200), Size(300), None]),
)
workloads = st.lists(workload, max_size=7, unique_by=lambda each: each.key)
critical = st.integers(0, 99)


def snapshot(running, available, at=100.0):
    return Snapshot(at, Memory((Limit(HOST, TOTAL, available),)), Inventory(tuple(running)))


def decision(running, available, policy=POLICY):
    return decide(State(), snapshot(running, available), (), policy)[1]


def is_fair_game(each):
    return each.size and each.policy_known and not (each.protected or each.terminating or each.runtime == "ollama")


def place(each):
    return list(Priority).index(each.priority), each.pod_priority, -each.resident_bytes, each.started_at, each.name


@many
@given(workloads, critical)
def test_victims_are_fair_game_and_none_goes_where_those_before_it_would_do(running, available):
    if eviction := decision(running, available).eviction:
        victims = [each for each in running if each.key in (eviction.victim.key, *eviction.later_keys)]
        assert all(map(is_fair_game, victims))
        before = [each for each in running if is_fair_game(each) and place(each) < max(map(place, victims))]
        assert sum(each.resident_bytes for each in before) < 100 - available


@many
@given(workloads, critical)
def test_no_victim_of_a_plan_could_have_been_reprieved(running, available):
    if eviction := decision(running, available).eviction:
        sizes = [each.resident_bytes for each in running if each.key in (eviction.victim.key, *eviction.later_keys)]
        assert sum(sizes) - min(sizes) < 100 - available


@given(st.lists(st.tuples(st.sampled_from([1.0, 2.0]), st.sampled_from("abc")), min_size=2, max_size=4), critical)
def test_among_equals_the_oldest_goes_and_then_the_first_by_name(traits, available):
    size = Size(800 // len(traits))
    running = [Workload(key=str(key), name=name, started_at=at, size=size) for key, (at, name) in enumerate(traits)]
    victim = decision(running, available).eviction.victim
    assert (victim.started_at, victim.name) == min(traits)


@pytest.mark.parametrize(("answer", "next_victim"), [("pdb_blocked", "low"), ("denied", "low"), ("failed", None)])
def test_the_choice_moves_on_after_a_refusal_but_not_in_an_outage(answer, next_victim):
    running = [Workload(key=name, name=name, priority=Priority(name), size=Size(300)) for name in ("batch", "low")]
    seen = snapshot(running, 0)
    state, first = decide(State(), seen, (), POLICY)
    second = decide(state, seen, (Outcome(first.eviction.id, Result(answer)),), POLICY)[1]
    assert first.eviction.victim.name == "batch"
    assert (second.eviction and second.eviction.victim.name) == next_victim


@many
@given(workloads, st.integers(0, TOTAL))
def test_nothing_is_chosen_off_critical_under_the_guard_or_at_the_floor(running, available):
    if decision(running, available).eviction:
        assert available < 100
        assert 2 * sum(each.resident_bytes for each in running) > TOTAL - available
        assert sum(bool(each.size) and not each.terminating for each in running) >= 2


@many
@given(workloads, critical)
def test_someone_is_chosen_when_every_rule_allows_it(running, available):
    allies = [
        Workload(key=key, name=key, priority=Priority.LOW, priority_declared=True, size=Size(300)) for key in "xy"
    ]
    assert decision([*running, *allies], available).eviction


@many
@given(workloads.flatmap(lambda running: st.tuples(st.just(running), st.permutations(running))), critical)
def test_the_order_of_the_input_never_changes_the_choice(orders, available):
    assert decision(orders[0], available) == decision(orders[1], available)


@given(workloads, critical, st.booleans())
def test_a_dry_run_names_the_same_victim_and_asks_for_nothing(running, available, enabled):
    real = decision(running, available)
    dry = decision(running, available, replace(POLICY, dry_run=True, eviction_enabled=enabled))
    assert (dry.victim, dry.skip, dry.eviction) == (real.victim, real.skip or Skip.DRY_RUN, None)


@given(workloads, critical, st.sampled_from(["stale", "blind", "unknown"]))
def test_unknown_or_stale_data_never_kills(running, available, fault):
    state = decide(State(), snapshot([], 0), (), POLICY)[0]
    seen = snapshot(running, available)
    broken = {
        "stale": replace(seen, inventory=replace(seen.inventory, stale="why")),
        "blind": replace(seen, blind="why"),
        "unknown": replace(seen, memory=Memory(failure="why")),
    }
    result = decide(state, broken[fault], (), POLICY)[1]
    assert (result.skip, result.eviction) == (Skip.STALE_DATA, None)


@given(st.lists(st.tuples(st.sampled_from([1, 10, 29, 30]), st.sampled_from([0, 99, 100, 199, 200])), max_size=20))
def test_the_level_rises_at_once_and_drops_after_the_recovery_period(readings):
    state, now, history = State(), 0, []
    for pause, available in readings:
        now += pause
        history.append((now, Level.CRITICAL if available < 100 else Level.WARNING if available < 200 else Level.NORMAL))
        state = decide(state, snapshot([], available, now), (), POLICY)[0]
        # A reading stands until the next one, so the last from before the period counts too.
        start = max((index for index, (at, _) in enumerate(history) if at <= now - 30), default=0)
        assert state.pressure.level == max(level for _, level in history[start:])


@given(workload, st.integers(0, TOTAL), st.floats(0, 1e4), st.sampled_from(Mode))
def test_the_grace_period_is_never_zero_and_never_more_than_it_may_be(victim, available, rate, mode):
    grace = grace_seconds(victim, Memory((Limit(HOST, TOTAL, available, 0, rate),)), replace(POLICY, mode=mode))
    has_an_entrys_period = mode == Mode.HOST and victim.grace_seconds
    assert 1 <= grace <= max(10, has_an_entrys_period or 0)
    assert grace == 1 or (grace <= (victim.grace_seconds or 10) and grace * rate <= available)


@given(st.sampled_from([0.05, 0.3, 1.0]), st.integers(1, 60), st.integers(1, 10**11))
def test_a_single_jump_is_no_fill_rate(period, polls_ago, size):
    *history, latest = [(period * poll, 10**12 - size * (poll > 300 - polls_ago)) for poll in range(301)]
    assert fill_rate(history, latest) == 0


@given(st.sampled_from([0.05, 0.3, 1.0]), st.integers(10**6, 10**9))
def test_steady_growth_is_measured(period, rate):
    *history, latest = [(period * poll, round(10**12 - rate * period * poll)) for poll in range(301)]
    assert abs(fill_rate(history, latest) - rate) < rate / 100
