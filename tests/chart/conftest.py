import pytest

from tests.chart.release import Release


@pytest.fixture
def release(node):
    with Release(node) as release:
        yield release
