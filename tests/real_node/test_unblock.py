import os
from dataclasses import replace

import pytest

from tests.real_node.scenario import BATCH, PROD, Scenario
from tests.rig.command import command


@pytest.mark.timeout(1200)
def test_unblock_brings_back_a_workload_that_the_agent_would_keep_away(node, watchdog):
    """The thresholds are high, so that the level stays at Warning and the node is in no danger."""
    node.use_kubelet()
    watchdog.install(memoryPressureWarning="90%", memoryPressureCritical="35%", maxEvictions=1)
    scenario = Scenario(PROD, replace(BATCH, holds_mib=200))
    scenario.start()
    watchdog.wait_until_it_sees(2)
    PROD.grow(800, 100)
    BATCH.wait_until_held()

    done = command("unblock", "models/batch", "--cluster", env={"KUBECONFIG": os.environ["KUBECONFIG"]})
    assert (done.returncode, done.stdout) == (0, "models/batch is unblocked on node-1.\n"), done
    BATCH.ready_pod()
    assert not watchdog.holds()
    assert watchdog.metric("memory_pressure_level") >= 1
