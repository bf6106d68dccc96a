"""A replay as a document."""

from collections.abc import Iterator
from dataclasses import asdict, fields

from agent.common.types import Json
from agent.policy.config import Policy
from agent.records.replay import Moment, Replay

GAP = "gap"


def timeline(replay: Replay) -> Json:
    record = replay.record
    settings = {
        setting.name: (getattr(record.header.policy, setting.name), getattr(replay.policy, setting.name))
        for setting in fields(Policy)
    }
    return {
        "node": record.header.node,
        "mode": record.header.policy.mode,
        "agent_version": record.header.agent_version,
        "started_at": record.started_at,
        "ended_at": record.ended_at,
        "steps": record.count,
        "replayed_steps": len(replay.moments),
        "cut_off": record.is_cut,
        "damaged_lines": [{"line": line.number, "cause": line.cause} for line in record.damaged],
        "dry_run": replay.policy.dry_run,
        "changed_settings": {
            name: {"recorded": _setting(was), "replayed": _setting(now)}
            for name, (was, now) in settings.items()
            if was != now
        },
        "events": [event for moment in replay.moments for event in _events(moment)],
        "first_difference": replay.first_difference and asdict(replay.first_difference),
        "first_other_action": replay.parting and asdict(replay.parting),
    }


def _setting(value: object) -> str:
    if value is None or isinstance(value, tuple):
        return ",".join(value or ()) or "none"
    return f"{value:g}" if isinstance(value, float) else str(value).lower() if isinstance(value, bool) else str(value)


def _events(moment: Moment) -> Iterator[Json]:
    when = {"at": moment.at, "available_bytes": moment.available_bytes}
    if moment.follows_gap:
        yield when | {"event": GAP, "message": "steps before this one are missing", "reason": None, "workload": None}
    for change in moment.changes:
        workload = change.workload and change.workload.title
        yield when | {"event": change.kind, "message": change.message, "reason": change.skip, "workload": workload}
