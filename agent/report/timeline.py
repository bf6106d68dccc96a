"""A replay as a document, and the screen that shows it."""

from collections.abc import Iterator
from dataclasses import fields
from datetime import UTC, datetime

from rich.console import Group, RenderableType

from agent.policy.changes import Kind
from agent.policy.config import Policy
from agent.policy.level import deciding_limit
from agent.policy.pods import Json
from agent.policy.quantity import format_bytes, format_seconds
from agent.report.replay import Difference, Moment, Replay, describe
from agent.report.terminal import console, grid, plain

GAP = "gap"
_STYLES = {Kind.LEVEL: "bold", Kind.EVICTED: "red", Kind.PROBLEM: "red", Kind.LIFTED: "green", GAP: "yellow"}


def timeline(replay: Replay) -> Json:
    record = replay.record
    settings = {
        each.name: (getattr(record.header.policy, each.name), getattr(replay.policy, each.name))
        for each in fields(Policy)
    }
    return {
        "node": record.header.node,
        "mode": record.header.policy.mode,
        "agent_version": record.header.agent_version,
        "started_at": record.steps[0].snapshot.at,
        "ended_at": record.steps[-1].snapshot.at,
        "steps": len(record.steps),
        "replayed_steps": len(replay.moments),
        "cut_off": record.is_cut,
        "dry_run": replay.policy.dry_run,
        "changed_settings": {
            name: {"recorded": _setting(was), "replayed": _setting(now)}
            for name, (was, now) in settings.items()
            if was != now
        },
        "events": [event for moment in replay.moments for event in _events(moment, replay.policy)],
        "first_difference": _difference(replay.first_difference),
        "first_other_action": _difference(replay.parting),
    }


def _setting(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(value) or "none"
    return f"{value:g}" if isinstance(value, float) else str(value).lower() if isinstance(value, bool) else str(value)


def _events(moment: Moment, policy: Policy) -> Iterator[Json]:
    snapshot = moment.step.snapshot
    limit = deciding_limit(moment.step.state.pressure, snapshot.memory, policy)
    when = {"at": snapshot.at, "available_bytes": limit and limit.available_bytes}
    if moment.follows_gap:
        yield when | {"event": GAP, "message": "steps before this one are missing", "reason": None, "workload": None}
    for each in moment.changes:
        workload = each.workload and each.workload.title
        yield when | {"event": each.kind, "message": each.message, "reason": each.skip, "workload": workload}


def _difference(difference: Difference | None) -> Json | None:
    if not difference:
        return None
    recorded, replayed = difference.recorded, difference.replayed
    return {"at": recorded.snapshot.at, "recorded": describe(recorded), "replayed": describe(replayed)}


def show_timeline(document: Json) -> None:
    out = console()
    began = datetime.fromtimestamp(document["started_at"], UTC)
    length = format_seconds(document["ended_at"] - document["started_at"])
    title = f"{document['node'] or 'A host'}, {began:%Y-%m-%d %H:%M:%S} UTC: {document['steps']} steps in {length}"
    out.print(plain(title, "bold"))
    changed = document["changed_settings"]
    for name, values in changed.items():
        out.print(plain(f"With --{name.replace('_', '-')}={values['replayed']}, recorded as {values['recorded']}"))
    if "eviction_enabled" in changed and document["dry_run"] and "dry_run" not in changed:
        out.print(plain("The record is of a dry run, which wins: add --dry-run=false.", "yellow"))
    table = grid("Time", ">Available", "What happened")
    for event in document["events"]:
        available = "?" if event["available_bytes"] is None else format_bytes(event["available_bytes"])
        message = event["message"] + (f" ({event['reason']})" if event["reason"] else "")
        table.add_row(_clock(event["at"]), available, plain(message, _STYLES.get(event["event"], "")))
    out.print("", table, "", sep="\n")
    out.print(Group(*_conclusion(document)))


def _conclusion(document: Json) -> Iterator[RenderableType]:
    first, parting = document["first_difference"], document["first_other_action"]
    if document["cut_off"]:
        yield plain("The record is cut off in its last line, which is left out.", "yellow")
    if not first:
        yield plain(f"Every decision is as recorded, in all {document['steps']} steps.", "green")
        return
    if not document["changed_settings"]:
        cause = f"it was edited, or the rules of {document['agent_version']} differ"
        yield plain(f"The recorded settings do not reproduce it: {cause}.", "red")
    yield from _side_by_side("decision", first)
    if parting not in (None, first):
        yield from _side_by_side("action", parting)
    if parting:
        yield plain("What follows is not simulated: memory would have taken another course.", "yellow")
    else:
        yield plain("No action differs, so the whole record was replayed.")


def _side_by_side(what: str, difference: Json) -> Iterator[RenderableType]:
    yield plain(f"The {what} first differs at {_clock(difference['at'])}.", "bold")
    table = grid("", "")
    table.add_row("  Recorded:", plain(difference["recorded"]))
    table.add_row("  Replayed:", plain(difference["replayed"]))
    yield table


def _clock(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%H:%M:%S.%f}"[:-5]
