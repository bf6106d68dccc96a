import pytest

from agent.report.changes import Kind
from tests.simulation.coverage import never_occurred
from tests.simulation.host.history import HostHistory
from tests.simulation.quick import coverage_of


@pytest.mark.timeout(900)  # a minute of CPU, on cores that other tests share
def test_every_promise_holds_through_every_trigger_rung_and_fault(tmp_path):
    coverage = coverage_of(HostHistory, range(250), tmp_path)
    assert not never_occurred(HostHistory, coverage)
    not_modelled = {Kind.UNHELD, Kind.JOB_FAILED, Kind.UNSURE, Kind.DROPPED, Kind.OUTSIDERS}
    expected = {("log", kind) for kind in set(Kind) - not_modelled}
    expected |= {("stopped", what) for what in ("victim", "respawn", "remains")}
    expected |= {("checked", "plan of 1"), ("checked", "plan of 2"), ("stopped within", "20 s")}
    assert not expected - coverage.keys()


def test_a_seed_always_gives_the_same_history(tmp_path):
    for seed in range(5):
        assert HostHistory(seed, tmp_path).run().story() == HostHistory(seed, tmp_path).run().story()
