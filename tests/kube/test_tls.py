"""A cluster whose certificates lack the extensions that Python demands from 3.13 on, and kubectl does not."""

import json
import subprocess

from tests.rig.command import command, refusal
from tests.rig.proxy import Proxy


def certificate(folder, name, extensions, issuer=None):
    """With these extensions and no others. Returns the files of the certificate and its key."""
    files = folder / f"{name}.crt", folder / f"{name}.key"
    config = folder / f"{name}.cnf"
    config.write_text(f"[own]\nsubjectKeyIdentifier=none\nauthorityKeyIdentifier=none\n{extensions}\n")
    signer = ("-CA", issuer[0], "-CAkey", issuer[1]) if issuer else ()
    request = ("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}", *signer)
    own = ("-config", config, "-extensions", "own", "-out", files[0], "-keyout", files[1])
    subprocess.run([*request, *own], check=True, capture_output=True)
    return files


def test_a_bare_ca_is_accepted_and_the_chain_and_the_name_are_still_checked(cluster, tmp_path):
    authority, stranger = (certificate(tmp_path, name, "basicConstraints=CA:TRUE") for name in ("ca", "stranger"))
    proxy = Proxy(cluster)
    proxy.serving.load_cert_chain(*certificate(tmp_path, "server", "subjectAltName=IP:127.0.0.1", authority))

    def qos(trusted, **target):
        document = json.loads(cluster.kubeconfig.read_text())
        document["clusters"][0]["cluster"] = {"server": proxy.url, "certificate-authority": str(trusted[0])} | target
        (tmp_path / "config").write_text(json.dumps(document))
        return "qos", "--kubeconfig", tmp_path / "config"

    try:
        done = command(*qos(authority))
        assert (done.returncode, done.stderr) == (0, "")
        assert "certificate verify failed" in refusal(*qos(stranger))
        assert "mismatch" in refusal(*qos(authority, **{"tls-server-name": "another.invalid"}))
        assert command(*qos(stranger, **{"insecure-skip-tls-verify": True})).returncode == 0
    finally:
        proxy.close()
