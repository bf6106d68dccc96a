import pytest

from agent.report.changes import Kind
from tests.simulation.cluster.history import ClusterHistory
from tests.simulation.cluster.network import FAULTS
from tests.simulation.coverage import never_occurred
from tests.simulation.quick import coverage_of

CHECKS = ("choice for critical", "choice for expected", "plan of several", "whole plan allowed", "wake")


@pytest.mark.timeout(900)  # a minute of CPU, on cores that other tests share
def test_every_promise_holds_through_growth_churn_restarts_and_faults(tmp_path):
    coverage = coverage_of(ClusterHistory, range(300), tmp_path)
    # Promises that nothing puts to the test would hold too.
    assert not never_occurred(ClusterHistory, coverage)
    not_modelled = {Kind.RESPAWN_STOPPED, Kind.NOT_BACK, Kind.JOB_FAILED, Kind.DROPPED, Kind.OUTSIDERS}
    expected = {("log", kind) for kind in set(Kind) - not_modelled}
    expected |= {("fault", fault) for fault in FAULTS} | {("checked", check) for check in CHECKS}
    missing = (expected | {("stopped within", "45 s")}) - coverage.keys()
    assert not missing


def test_a_seed_always_gives_the_same_history(tmp_path):
    for seed in range(5):
        assert ClusterHistory(seed, tmp_path).run().story() == ClusterHistory(seed, tmp_path).run().story()
