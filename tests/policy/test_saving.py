"""How long a victim on a host gets."""

from dataclasses import replace

import pytest

from agent.policy.forecast import saving_seconds
from agent.policy.reasons import Trigger
from agent.policy.snapshot import HOST, Limit, Memory
from tests.policy.builders import Node, workload

PROD, JOB = workload("prod", 500, protected=True), workload("job", 300, "batch")


@pytest.mark.parametrize(("own", "rate", "seconds"), [(None, 0, 10), (120, 0, 120), (3, 0, 3), (120, 1, 24.75)])
def test_an_entrys_period_replaces_the_flag_and_the_forecast_cuts_it_short(own, rate, seconds):
    memory = Memory((Limit(HOST, 1000, 50, fill_bytes_per_second=rate),))
    decision = Node().step(PROD, replace(JOB, grace_seconds=own), memory=memory)
    assert decision.eviction.grace_seconds == seconds


def test_only_a_victim_with_no_period_of_its_own_gets_more_and_not_while_production_waits():
    attempt = Node().step(PROD, JOB).eviction
    assert saving_seconds(attempt) == 60
    assert saving_seconds(replace(attempt, victim=replace(JOB, grace_seconds=10))) == 10
    assert saving_seconds(replace(attempt, trigger=Trigger.EXPECTED)) == 10


@pytest.mark.parametrize("is_saving", [False, True])
def test_an_agent_that_restarts_late_in_a_long_save_finishes_the_stop(is_saving):
    node = Node(max_evictions=1)
    node.step(PROD, JOB)
    node.step(PROD, replace(JOB, terminating=True, is_saving=is_saving), answer="accepted")
    node.restart(after=55)
    assert [attempt.victim.is_saving for attempt in node.step(PROD, JOB).attempts] == [True] * is_saving
