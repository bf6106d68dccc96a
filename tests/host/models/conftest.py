import pytest

from tests.rig.model_servers import Ollama, Router, write_models


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return write_models(tmp_path_factory.mktemp("models"))


@pytest.fixture
def start_server(models, host):
    servers = []

    def start(kind, **options):
        servers.append(kind(models, host.folder / f"server-{len(servers)}", host.kernel, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture(params=[Ollama, Router])
def server(request, start_server):
    return start_server(request.param)
