"""What `make publish` refuses before it builds. It has no buildah or Helm here, so it can reach no registry."""

import shutil
from importlib.metadata import version

import pytest

from tests.publish.checkout import Checkout

ACCEPTED = "buildah is not installed"
VERSION = version("llmkube-watchdog")


@pytest.fixture
def checkout(tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("bash", "dirname", "sed", "tr", "uname"):
        (programs / name).symlink_to(shutil.which(name))
    return Checkout(tmp_path / "checkout", {"PATH": str(programs)})


def refusal(checkout, **variables):
    done = checkout.publish(**variables)
    assert done.returncode
    return done.stderr.splitlines()[0].removeprefix("publish: ")


def test_a_missing_registry_is_asked_for(checkout):
    assert refusal(checkout).startswith("REGISTRY is not set. Run make publish REGISTRY=HOST")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("oci://registry.test/team", "registry.test/team"),
        ("https://registry.test/team", "registry.test/team"),
        ("registry.test/team/", "registry.test/team"),
        ("registry.test/MyTeam", "registry.test/myteam"),
        ("OCI://Registry.test/Team//", "registry.test/team"),
        ("http://localhost:5000/", "localhost:5000 PLAIN_HTTP=1"),
    ],
)
def test_a_near_miss_is_told_what_to_type(checkout, typed, meant):
    assert refusal(checkout, REGISTRY=typed).endswith(f"Use REGISTRY={meant}")


@pytest.mark.parametrize(
    "typed",
    ["team", "team/images", "oci://", "registry.test/team:v1", "registry.test//team", "registry.test/o'my team"],
)
def test_anything_else_is_told_the_form(checkout, typed):
    assert refusal(checkout, REGISTRY=typed).startswith(f"REGISTRY is '{typed}', but must be HOST[:PORT][/PATH]")


@pytest.mark.parametrize(
    "typed", ["localhost", "registry:5000", "127.0.0.1:5000/a", "eu-1.registry.test/my--team/a_b.c", "registry.test"]
)
def test_a_good_registry_gets_as_far_as_the_build(checkout, typed):
    assert refusal(checkout, REGISTRY=typed, PLATFORMS="linux/amd64,linux/arm64", RELEASE_TAG=f"v{VERSION}") == ACCEPTED


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"PLATFORMS": "linux/amd64,arm64"}, "not 'arm64'"),
        ({"PLAIN_HTTP": "no"}, "must be 1 or 0"),
        ({"RELEASE_TAG": "v99.0.0"}, f"the tag is v99.0.0, but the version is {VERSION}"),
    ],
)
def test_other_variables_are_checked(checkout, variables, message):
    assert refusal(checkout, REGISTRY="registry.test", **variables).endswith(message)


@pytest.mark.parametrize("key", ["version", "appVersion"])
def test_the_chart_must_have_the_version_of_the_package(checkout, key):
    chart = checkout.folder / "charts/llmkube-watchdog/Chart.yaml"
    chart.write_text(chart.read_text().replace(f"\n{key}: ", f"\n{key}: 9"))
    assert refusal(checkout, REGISTRY="registry.test").endswith(f"Chart.yaml has {key} 9{VERSION}")
