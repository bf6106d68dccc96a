"""The quick run. `python -m tests.simulation` makes the long one."""

from collections import Counter

import pytest

from agent.policy.reasons import Skip
from agent.report.changes import Kind
from tests.simulation.history import History
from tests.simulation.network import FAULTS
from tests.simulation.promises import BrokenPromiseError

# One history in thousands: a block lifts before the watch shows its hold, and a lifted hold is slow to be deleted.
RARE = (5492, 8850, 8410)


def test_every_promise_holds_through_growth_churn_restarts_and_faults(tmp_path):
    coverage = Counter()
    for seed in (*range(300), *RARE):
        history = History(seed, tmp_path)
        try:
            coverage += history.run().coverage
        except BrokenPromiseError as error:
            pytest.fail(f"{history.story()}\n--seed {seed} breaks the promise that {error}", pytrace=False)

    # Promises that nothing puts to the test would hold too.
    expected = {("skip", each) for each in set(Skip) - {Skip.UNATTRIBUTED, Skip.WITHIN_REQUEST}}
    expected |= {("log", each) for each in set(Kind) - {Kind.RESPAWN_STOPPED}}
    expected |= {("fault", each) for each in FAULTS} | {("checked", "choice"), ("checked", "wake")}
    assert not expected - coverage.keys()


def test_a_seed_always_gives_the_same_history(tmp_path):
    for seed in range(5):
        assert History(seed, tmp_path).run().story() == History(seed, tmp_path).run().story()
