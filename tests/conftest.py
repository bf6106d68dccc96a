from pathlib import Path

import pytest
from hypothesis import settings

from tests.rig.cluster import Cluster

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """One control plane for each test process. Tests keep apart by namespace and node."""
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture
def namespace(cluster):
    return cluster.new_namespace()


@pytest.fixture(scope="session")
def reference_data():
    """Published figures and upstream CRDs, which are not ours to ship. Tests that compare with them skip without."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no reference data beside the checkout")
    return folder
