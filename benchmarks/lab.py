"""Starts what a benchmark needs from the tests' rig, and ends all of it."""

import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tests.chart.helm import EVICTION_ON
from tests.chart.release import Release
from tests.rig.agent import RunningAgent
from tests.rig.cluster import Cluster
from tests.rig.node import CRD, Node


class Lab(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._root = self.enter_context(tempfile.TemporaryDirectory(prefix="watchdog-bench-"))

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._root))

    def process(self, args: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        process = self.enter_context(subprocess.Popen(args, **options))
        self.callback(process.kill)
        return process

    def agent(self, *flags: str, env: dict[str, str] | None = None) -> RunningAgent:
        agent = RunningAgent(self.folder() / "agent.log", *flags, env=env)
        self.callback(agent.kill)
        return agent

    def cluster(self) -> Cluster:
        cluster = Cluster(self.folder())
        self.callback(cluster.stop)
        cluster.start()
        cluster.install_crd(CRD)
        return cluster

    def node(self, cluster: Cluster) -> Node:
        """Its kubelet acts only on `squeeze`: listing a full node ten times a second would take a core."""
        node = Node(cluster, cluster.new_namespace(), self.folder())
        node.close()
        return node

    def release(self, node: Node) -> Release:
        """The chart, with eviction on: its settings, its permissions and its admission policies."""
        release = Release(node, name=f"watchdog-{node.name}")
        release.install(EVICTION_ON)
        release.agent_pod()
        return release

    def node_agent(self, release: Release, *flags: str) -> RunningAgent:
        """It keeps its state and its records too, which is the most that an agent does."""
        kept = (f"--state-dir={self.folder()}", f"--record-dir={self.folder()}")
        return release.run_agent(lambda *own, env: self.agent(*own, *kept, *flags, env=env))
