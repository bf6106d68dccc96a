import pytest


@pytest.fixture
def flags(host):
    host.workload("prod", "--mib=24", priority="high")
    return [*host.flags, "--eviction-enabled", "--max-grace-period=60s", f"--state-dir={host.folder / 'state'}"]
