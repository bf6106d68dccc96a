"""A picture of a record: memory by workload above, what was available below, and the decisions across both."""

import math
import warnings
from collections import Counter
from datetime import UTC, datetime
from itertools import cycle, groupby

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agent.common.errors import UserError
from agent.common.quantity import GIB, MIB
from agent.common.text import printable
from agent.policy.snapshot import HOST, PODS
from agent.records.replay import Replay
from agent.report.changes import Change, Kind

MAX_WORKLOADS, MAX_LABELS = 7, 24
_BANDS = {"Warning": "#f2b705", "Critical": "#d62728", "Unknown": "#7f7f7f"}
_WORKLOAD_COLOURS = ("#4c78a8", "#72b7b2", "#b279a2", "#54a24b", "#9d755d", "#9ecae9", "#ff9da6", "#bab0ac")
_MARKS = {
    Kind.EVICTING: ("evict", "#b01015"),
    Kind.RESPAWN_STOPPED: ("respawn stopped", "#b01015"),
    Kind.SKIPPED: ("skip:", "#555555"),
    Kind.LIFTED: ("let back", "#1b7a2f"),
}


def plot(replay: Replay, path: str) -> None:
    # A dollar sign in a name is not mathematics.
    with matplotlib.rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
        try:
            _Picture(replay).figure.savefig(path, dpi=130)
        except OSError as error:
            raise UserError(f"cannot write {path}: {error.strerror}") from None
        except ValueError as error:  # an ending that names no format
            raise UserError(f"cannot write {path}: {error}") from None


class _Picture:
    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._snapshots = [step.snapshot for step in replay.record.steps]
        self._start = self._snapshots[0].at
        self._times = [snapshot.at - self._start for snapshot in self._snapshots]
        self._end = max(self._times[-1], 1) * 1.02
        self.figure = Figure(figsize=(10, 6), layout="constrained")
        above, below = self.figure.subplots(2, sharex=True)
        self._workloads(above)
        self._available(below)
        self._levels(below)
        self._decisions(above, below)
        began = datetime.fromtimestamp(self._start, UTC)
        where = printable(replay.record.header.node) or "a host"
        below.set(xlabel=f"Seconds from {began:%Y-%m-%d %H:%M:%S} UTC, on {where}", xlim=(0, self._end))
        below.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)

    def _workloads(self, axes: Axes) -> None:
        sizes, peaks = [], Counter[str]()
        for snapshot in self._snapshots:
            sizes.append(Counter[str]())
            for workload in snapshot.workloads:
                sizes[-1][f"{_short(workload.title)} ({workload.priority})"] += workload.resident_bytes
            peaks |= sizes[-1]
        names = [name for name, _ in peaks.most_common(MAX_WORKLOADS)]
        layers = [[by_name[name] for by_name in sizes] for name in names]
        if len(peaks) > len(names):
            layers.append([by_name.total() - sum(by_name[name] for name in names) for by_name in sizes])
            names.append(f"{len(peaks) - len(names)} more")
        unit, unit_name = _unit(max(by_name.total() for by_name in sizes))
        axes.set_ylabel(f"Resident memory ({unit_name})")
        if layers:
            scaled = [[size / unit for size in layer] for layer in layers]
            areas = axes.stackplot(self._times, scaled, colors=_WORKLOAD_COLOURS)
            axes.legend(areas[::-1], names[::-1], loc="upper left", bbox_to_anchor=(1, 1), frameon=False)

    def _available(self, axes: Axes) -> None:
        readings = [{limit.name: limit for limit in snapshot.memory.limits} for snapshot in self._snapshots]
        latest = {name: limit for reading in readings for name, limit in reading.items()}
        unit, unit_name = _unit(
            max((limit.available_bytes for reading in readings for limit in reading.values()), default=0)
        )
        policy = self._replay.policy
        thresholds = {"Warning": policy.memory_pressure_warning, "Critical": policy.memory_pressure_critical}
        for (name, limit), colour in zip(latest.items(), cycle(("black", *_WORKLOAD_COLOURS))):
            where = "pods' ceiling" if name == PODS else _short(name)
            dashes = "--" if name == HOST else ":"
            values = [reading[name].available_bytes / unit if name in reading else math.nan for reading in readings]
            axes.plot(self._times, values, color=colour, marker=".", markersize=3, label=f"available: {where}")
            for level, threshold in thresholds.items():
                label = f"{level} below {threshold}" + (f": {where}" if len(latest) > 1 else "")
                axes.axhline(threshold.of(limit.total_bytes) / unit, color=_BANDS[level], ls=dashes, label=label)
        axes.set_ylabel(f"Available memory ({unit_name})")

    def _levels(self, axes: Axes) -> None:
        levels = [moment.step.state.pressure.title for moment in self._replay.moments]
        edges, first, named = [*self._times, self._end], 0, set()
        for level, run in groupby(levels):
            after = first + len(list(run))
            if level in _BANDS:
                label = None if level in named else f"level: {level}"
                axes.axvspan(edges[first], edges[after], color=_BANDS[level], alpha=0.14, lw=0, label=label)
                named.add(level)
            first = after
        if self._replay.parting:
            since = self._times[len(levels) - 1]
            axes.axvspan(since, self._end, fill=False, hatch="//", color="#bbbbbb", lw=0, label="not simulated")

    def _decisions(self, above: Axes, below: Axes) -> None:
        marks = [
            (moment.step.snapshot.at - self._start, change)
            for moment in self._replay.moments
            for change in moment.changes
            if change.kind in _MARKS and change.skip != "in_progress"
        ]
        # In a crowd, the evictions keep their labels.
        marks = sorted(sorted(marks, key=lambda mark: mark[1].kind != Kind.EVICTING)[:MAX_LABELS], key=lambda m: m[0])
        free = 0.0
        for at, change in marks:
            colour = _MARKS[change.kind][1]
            for axes in (above, below):
                axes.axvline(at, color=colour, lw=1)
            # Labels of decisions that came close together stand side by side.
            left = max(at, free)
            free = left + self._end / 28
            above.text(left, 1.01, _label(change), transform=above.get_xaxis_transform(), color=colour, rotation=35)


def _label(change: Change) -> str:
    name = change.workload and _short(change.workload.title)
    return " ".join(word for word in (_MARKS[change.kind][0], change.skip, name) if word)


def _short(name: str) -> str:
    text = printable(name)
    return text if len(text) <= 32 else f"{text[:15]}…{text[-16:]}"


def _unit(largest_bytes: int) -> tuple[int, str]:
    return (GIB, "GiB") if largest_bytes >= 2 * GIB else (MIB, "MiB")
