from pathlib import Path

import pytest

from tests.chart.release import Release

CRD_NAME = "inferenceservices.inference.llmkube.dev"


@pytest.fixture
def release(cluster):
    with Release(cluster) as release:
        yield release


@pytest.fixture
def services_crd(cluster):
    cluster.remove_crd(CRD_NAME)
    cluster.install_crd(Path(__file__).with_name("crd.yaml"))
    yield
    cluster.remove_crd(CRD_NAME)
