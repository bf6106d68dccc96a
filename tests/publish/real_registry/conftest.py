import os
import shutil
import socket
from contextlib import contextmanager

import pytest
import yaml

from tests.publish.checkout import Checkout
from tests.publish.real_registry import bases
from tests.real_node import debian
from tests.real_node.shell import background, run, until
from tests.rig import tools
from tests.rig.waiting import free_port

HTPASSWD = "publisher:$2b$04$AuSTcxbDhF57D8Sre3lVoevGgSumzcBUKWr1/OV.7ARpMnziYKHwC"  # secret
LOGIN = ("--username=publisher", "--password-stdin")


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """Gives buildah and Helm storage and logins of their own, and a certificate to trust."""
    debian.install_host_packages()
    debian.python_root()
    bases.arm_python_root()
    bases.program("docker-registry", "docker-registry")
    folder = tmp_path_factory.mktemp("home")
    (folder / "storage.conf").write_text(
        f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/storage"\nrunroot = "{folder}/run"\n'
    )
    (folder / "htpasswd").write_text(HTPASSWD)
    run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", folder / "key", "-out", folder / "certificate"),
    )
    environment = {
        "HOME": folder,
        "PATH": f"{os.environ['PATH']}:{tools.BIN}",
        "BUILDAH_ISOLATION": "chroot",
        "CONTAINERS_STORAGE_CONF": folder / "storage.conf",
        "REGISTRY_AUTH_FILE": folder / "buildah.json",
        "HELM_REGISTRY_CONFIG": folder / "helm.json",
        "SSL_CERT_FILE": folder / "certificate",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, str(value))
        yield folder
    shutil.rmtree(folder / "storage", ignore_errors=True)


@contextmanager
def serve(home, folder, secure):
    port = free_port()
    config = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": f"127.0.0.1:{port}"},
    }
    if secure:
        config["http"]["tls"] = {"certificate": str(home / "certificate"), "key": str(home / "key")}
        config["auth"] = {"htpasswd": {"realm": "test", "path": str(home / "htpasswd")}}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    program = bases.program("docker-registry", "docker-registry")
    # The registry would take REGISTRY_AUTH_FILE, which is for buildah, as a setting of its own.
    with background(folder / "log", "env", "-i", program, "serve", folder / "config.yaml"):
        until("the registry", lambda: socket.create_connection(("127.0.0.1", port)).close() is None, 30)
        yield Registry(f"127.0.0.1:{port}", folder / "data/docker/registry/v2/repositories")
    shutil.rmtree(folder / "data", ignore_errors=True)


class Registry:
    def __init__(self, address, storage):
        self.address, self._storage = address, storage

    def log_buildah_in(self):
        run("buildah", "login", *LOGIN, self.address, stdin="secret")

    def log_helm_in(self):
        run("helm", "registry", "login", *LOGIN, self.address, stdin="secret")

    def digest(self, repository, tag):
        return (self._storage / repository / "_manifests/tags" / tag / "current/link").read_text()

    def repositories(self):
        return sorted(str(each.parent.relative_to(self._storage)) for each in self._storage.rglob("_manifests"))


@pytest.fixture
def registry(home, tmp_path_factory):
    """With TLS and a password."""
    with serve(home, tmp_path_factory.mktemp("registry"), secure=True) as registry:
        yield registry


@pytest.fixture
def plain_registry(home, tmp_path_factory):
    with serve(home, tmp_path_factory.mktemp("registry"), secure=False) as registry:
        yield registry


@pytest.fixture(scope="session")
def base_image(home, tmp_path_factory):
    """A repository in a registry of its own. The tag `both` has both platforms, and the tag `amd64` has one."""
    with serve(home, tmp_path_factory.mktemp("bases"), secure=True) as registry:
        registry.log_buildah_in()
        repository = f"{registry.address}/python"
        for arch, root in (("amd64", debian.python_root()), ("arm64", bases.arm_python_root())):
            container = run("buildah", "from", "scratch").strip()
            run("buildah", "copy", container, root, "/")
            run("buildah", "config", f"--arch={arch}", container)
            run("buildah", "commit", "--rm", "--manifest=bases", container, f"base-{arch}")
        run("buildah", "manifest", "push", "--all", "--rm", "bases", f"docker://{repository}:both")
        run("buildah", "push", "base-amd64", f"docker://{repository}:amd64")
        run("buildah", "rmi", "base-amd64", "base-arm64")
        yield repository


@pytest.fixture
def publish(base_image, tmp_path):
    checkout = Checkout(tmp_path / "checkout", dict(os.environ))

    def publish(base="both", **variables):
        # pip trusts the certificates that this machine does.
        flags = f"--build-arg=BASE_IMAGE={base_image}:{base} --volume=/etc/ssl/certs:/etc/ssl/certs:ro"
        return checkout.publish(BUILD_FLAGS=flags, **variables)

    return publish
