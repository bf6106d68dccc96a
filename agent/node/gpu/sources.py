"""Every kind of driver that the agent reads. Their cards are numbered in this order."""

from collections.abc import Callable

from agent.common.jobs import Clock
from agent.node.gpu.drm import DrmSource
from agent.node.gpu.nvidia import NvidiaSource
from agent.node.gpu.source import GpuSource
from agent.policy.snapshot import Memory


def gpu_sources(proc_root: str, sys_root: str, memory: Callable[[], Memory], clock: Clock) -> list[GpuSource]:
    return [NvidiaSource(proc_root, sys_root, clock), DrmSource(proc_root, sys_root, memory, clock)]
