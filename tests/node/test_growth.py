"""Which workload is growing, over hours that no test could wait for."""

from agent.node.growth import GrowthHistory
from agent.policy.snapshot import HOST, Inventory, Limit, Memory, Snapshot
from agent.policy.usage import grower
from tests.policy.builders import workload


def growing_at_the_end(sizes_at, seconds, started_at=-1000):
    history = GrowthHistory()
    for at in range(0, seconds, 5):
        running = tuple(workload(name, size, started_at=started_at) for name, size in sizes_at(at).items())
        snapshot = history.annotate(Snapshot(at, Memory((Limit(HOST, 100_000, 1),)), Inventory(running)))
    found = grower(snapshot.workloads, HOST)
    return found and found[0].name


def test_a_slow_leak_is_found_beside_a_larger_workload_that_is_flat():
    assert growing_at_the_end(lambda at: {"flat": 50_000, "leaking": 1000 + at // 2}, 3 * 3600) == "leaking"


def test_the_latest_growth_counts_and_not_the_largest():
    def sizes(at):
        return {"earlier": 1000 if at < 600 else 50_000, "now": 1000 if at < 3590 else 3000}

    assert growing_at_the_end(sizes, 3600) == "now"


def test_a_model_that_was_loaded_long_ago_is_not_growing():
    def sizes(at):
        return {"model": 50_000} if at >= 100 else {}

    assert growing_at_the_end(sizes, 130, started_at=100) == "model"
    assert growing_at_the_end(sizes, 1000, started_at=100) is None
