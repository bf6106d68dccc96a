import pytest

from tests.faults.scene import Scene
from tests.rig.proxy import Proxy


@pytest.fixture
def proxy(cluster):
    proxy = Proxy(cluster)
    yield proxy
    proxy.close()


@pytest.fixture
def scene(node, proxy, start_agent):
    return Scene(node, proxy, start_agent)
