from agent.policy.reasons import Skip
from agent.report.changes import Kind
from tests.simulation.host.history import HostHistory
from tests.simulation.quick import coverage_of


def test_every_promise_holds_with_supervisors_restarts_and_processes_that_will_not_stop(tmp_path):
    coverage = coverage_of(HostHistory, range(200), tmp_path)
    # Promises that nothing puts to the test would hold too.
    expected = {("skip", skip) for skip in (Skip.API_ERROR, Skip.BELOW_GUARD, Skip.FLOOR, Skip.RATE_LIMITED)}
    expected |= {("log", kind) for kind in set(Kind) - {Kind.UNHELD, Kind.JOB_FAILED, Kind.UNSURE}}
    expected |= {("stopped", what) for what in ("victim", "respawn", "remains")}
    assert (
        not (expected | {("checked", "choice"), ("checked", "choice on a GPU"), ("stopped within", "45 s")})
        - coverage.keys()
    )


def test_production_does_not_go_while_an_earlier_agents_stop_of_an_unsignallable_respawn_is_unanswered(tmp_path):
    assert HostHistory(4661, tmp_path).run().coverage["checked", "choice"]


def test_a_seed_always_gives_the_same_history(tmp_path):
    for seed in range(5):
        assert HostHistory(seed, tmp_path).run().story() == HostHistory(seed, tmp_path).run().story()
