"""The check behind `make check-lock`, on wheels in a folder."""

import hashlib
import subprocess
import zipfile

import pytest

from tests.publish.checkout import PROJECT

AMD = "py3-none-manylinux_2_28_x86_64"
ARM = "py3-none-manylinux_2_28_aarch64"


def wheel(folder, tag, requires):
    """Returns its hash."""
    path = folder / f"sample-1-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("sample-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: sample\nVersion: 1\n{requires}")
        archive.writestr("sample-1.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
        archive.writestr("sample-1.dist-info/RECORD", "")
    return hashlib.sha256(path.read_bytes()).hexdigest()


def check(folder, served, locked, requires=""):
    """Returns the machines on which the lock file does not install."""
    hashes = {tag: wheel(folder, tag, requires) for tag in served}
    lock = folder / "requirements.lock"
    pins = " ".join(f"--hash=sha256:{hashes[tag]}" for tag in locked)
    lock.write_text(f"--no-index\n--find-links {folder}\nsample==1 {pins}\n")
    done = subprocess.run(["bash", PROJECT / ".ci/check-lock", lock], capture_output=True, text=True)
    print(done.stderr)
    failed = [line.split(",")[0] for line in done.stdout.splitlines() if line.endswith("does not install")]
    assert done.returncode == bool(failed)
    return failed


@pytest.mark.parametrize(
    ("served", "failed"),
    [
        ([AMD, ARM], []),
        ([AMD], ["aarch64"]),
        ([ARM], ["x86_64"]),
        ([AMD, "cp311-cp311-manylinux_2_28_aarch64"], ["aarch64"]),
    ],
)
def test_each_machine_needs_a_wheel_for_the_python_of_the_image(tmp_path, served, failed):
    assert check(tmp_path, served, locked=served) == failed


def test_a_wheel_whose_hash_is_not_locked_fails(tmp_path):
    assert check(tmp_path, served=[AMD, ARM], locked=[AMD]) == ["aarch64"]


def test_a_dependency_that_only_arm_has_must_be_locked(tmp_path):
    requires = 'Requires-Dist: other; platform_machine == "aarch64"\n'
    assert check(tmp_path, [AMD, ARM], [AMD, ARM], requires) == ["aarch64"]
