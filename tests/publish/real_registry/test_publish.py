"""`make publish` with real buildah and Helm, against real registries on loopback."""

import json
from importlib.metadata import version

import pytest
import yaml

from tests.chart.helm import CHART, of_kind, render
from tests.real_node.shell import run

pytestmark = pytest.mark.timeout(1800)
VERSION = version("llmkube-watchdog")
# Each has compiled code, which must be for the image's machine.
PROBE = "import platform, psutil, pydantic_core, yaml._yaml; print(platform.machine())"


def installed_by(done):
    """The objects that the `helm install` line, which is printed last, would make."""
    assert done.returncode == 0
    helm, install, *arguments = done.stdout.splitlines()[-1].split()
    assert (helm, install) == ("helm", "install")
    text = run("helm", "template", *arguments, "--kube-version=1.34.0")
    return [each for each in yaml.safe_load_all(text[text.index("---") :]) if each]


def image_of(objects):
    return of_kind("DaemonSet", objects)[0]["spec"]["template"]["spec"]["containers"][0]["image"]


def test_the_published_chart_runs_the_pushed_image_on_both_platforms(publish, registry, tmp_path):
    registry.log_buildah_in()
    registry.log_helm_in()
    team = f"{registry.address}/team"
    objects = installed_by(publish(REGISTRY=team, PLATFORMS="linux/amd64,linux/arm64"))
    assert registry.repositories() == ["team/charts/llmkube-watchdog", "team/llmkube-watchdog"]

    # The default image is what the version's tag names, and nothing else differs from the checkout's chart.
    digest = registry.digest("team/llmkube-watchdog", VERSION)
    assert image_of(objects) == f"{team}/llmkube-watchdog@{digest}"
    assert objects == render(f"--set=image.repository={team}/llmkube-watchdog,image.digest={digest}")
    run("helm", "pull", f"oci://{team}/charts/llmkube-watchdog", "--untar", f"--untardir={tmp_path}")
    expected = yaml.safe_load((CHART / "values.yaml").read_text())
    expected["image"] |= {"repository": f"{team}/llmkube-watchdog", "digest": digest}
    assert yaml.safe_load((tmp_path / "llmkube-watchdog/values.yaml").read_text()) == expected

    for arch, machine in (("amd64", "x86_64"), ("arm64", "aarch64")):
        run("buildah", "rmi", "--all", "--force")  # so that what runs comes from the registry
        container = run("buildah", "from", f"--arch={arch}", image_of(objects)).strip()
        config = json.loads(run("buildah", "inspect", container))["OCIv1"]
        inside = ("buildah", "run", container, "--")
        assert config["architecture"] == arch
        assert run(*inside, "python3", "-c", PROBE).strip() == machine
        estimate = ("capacity", "estimate", "--provider=karpenter", "--instance-type=m5.large")
        assert "6903" in run(*inside, *config["config"]["Entrypoint"], *estimate)
        run("buildah", "rm", container)


def test_plain_http_is_used_when_asked_for(publish, plain_registry):
    objects = installed_by(publish(REGISTRY=plain_registry.address, PLAIN_HTTP="1"))
    assert image_of(objects).startswith(f"{plain_registry.address}/llmkube-watchdog@sha256:")
    assert run("buildah", "containers", "--quiet") == ""
    assert "localhost/llmkube-watchdog-publish" not in run("buildah", "images")


def test_no_chart_is_published_if_the_image_is_refused(publish, registry):
    registry.log_helm_in()
    done = publish(REGISTRY=registry.address)
    assert done.returncode
    assert "the image was not pushed" in done.stderr
    assert registry.repositories() == []


def test_a_refused_chart_is_a_failure(publish, registry):
    registry.log_buildah_in()
    done = publish(REGISTRY=registry.address)
    assert done.returncode
    assert f"helm registry login {registry.address}" in done.stderr
    assert registry.repositories() == ["llmkube-watchdog"]


def test_an_amd64_image_is_not_published_as_arm64(publish, registry):
    registry.log_buildah_in()
    registry.log_helm_in()
    done = publish(base="amd64", REGISTRY=registry.address, PLATFORMS="linux/arm64")
    assert done.returncode
    assert "the image for linux/arm64 holds programs for x86_64" in done.stderr
    assert registry.repositories() == []
