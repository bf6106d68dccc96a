"""Installs the real programs that the tests run, from conda-forge, with no conda on the machine."""

import asyncio
import sys
from pathlib import Path

PREFIX = Path(sys.prefix) / "tools"
BIN = PREFIX / "bin"
SPECS = ["etcd", "kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "kubernetes-helm", "prometheus"]


def install(specs=SPECS, prefix=PREFIX):
    """Does nothing if these packages are there already. Returns the folder of their programs."""
    stamp = prefix / ".specs"
    if not stamp.exists() or stamp.read_text() != repr(specs):
        import rattler

        async def solve_and_install():
            records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
            await rattler.install(records, target_prefix=prefix, show_progress=False)

        asyncio.run(solve_and_install())
        stamp.write_text(repr(specs))
    return prefix / "bin"


def tool(name):
    if not (BIN / name).exists():
        raise FileNotFoundError(f"{name} is not installed: run `make tools`")
    return str(BIN / name)


if __name__ == "__main__":
    install()
