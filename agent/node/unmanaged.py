"""The largest of the pods that are not managed. They are only reported, so they are measured seldom."""

from contextlib import suppress
from dataclasses import replace

from agent.common.jobs import Clock
from agent.node.cgroups import Cgroups
from agent.node.files import ReadError
from agent.policy.snapshot import UnmanagedPod

MAX_LISTED = 5
REFRESH_SECONDS = 30.0


class UnmanagedSizes:
    def __init__(self, cgroups: Cgroups, clock: Clock) -> None:
        self._cgroups = cgroups
        self._clock = clock
        self._pods: tuple[UnmanagedPod, ...] = ()
        self._largest: tuple[UnmanagedPod, ...] = ()
        self._due = 0.0

    def largest(self, pods: tuple[UnmanagedPod, ...]) -> tuple[UnmanagedPod, ...]:
        if pods != self._pods or self._clock() >= self._due:
            self._pods = pods
            self._due = self._clock() + REFRESH_SECONDS
            if any(pod.key not in self._cgroups.pods for pod in pods):
                self._cgroups.rescan()
            sized = [replace(pod, resident_bytes=size) for pod in pods if (size := pod_bytes(pod, self._cgroups))]
            self._largest = tuple(sorted(sized, key=lambda pod: -pod.resident_bytes)[:MAX_LISTED])
        return self._largest


def pod_bytes(pod: UnmanagedPod, cgroups: Cgroups) -> int:
    with suppress(ReadError):
        if (folder := cgroups.pods.get(pod.key)) and (usage := cgroups.usage(folder)):
            return sum(usage)
    return 0
