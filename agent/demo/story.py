"""What the demo shows, scene by scene."""

import zlib
from collections.abc import Callable

from agent.common.quantity import MIB
from agent.demo.stage import POLICIES, Stage, StoryError
from agent.policy.reasons import Skip
from agent.report.changes import Change, Kind

ITEMS = range(1000)


def tell(stage: Stage) -> None:
    prod, embeddings = map(stage.start, POLICIES)
    settings = stage.open()
    warning = settings.memory_pressure_warning.size_bytes // MIB
    critical = settings.memory_pressure_critical.size_bytes // MIB
    print(
        "Three real processes: chat-prod (critical, protected), embeddings (normal), and nightly-batch,\n"
        "a job that runs under `llmkube-watchdog exec --priority batch --rerun`.\n"
        "The memory is real too. So that a little is enough, the thresholds are set just under what is\n"
        f"available (Warning {warning} MiB, Critical {critical} MiB), and the guard's share is scaled to match\n"
        f"({settings.friendly_fire_guard:.1%} in place of 50%). No other process can be stopped."
    )

    _scene("1. All is calm.")
    stage.play("Normal", 0, _level("Normal"))

    _scene("2. An outsider, which the watchdog does not manage, starts to take memory.")
    stage.play("Warning", 3, _level("Warning"))

    _scene("3. The outsider takes more. Evicting a model would not mend that.")
    stage.play("the watchdog hold fire", 5, lambda change: change.skip in (Skip.BELOW_GUARD, Skip.UNATTRIBUTED))

    _scene("4. The outsider lets go.")
    stage.play("the level drop", 0, _level("Normal"))

    _scene("5. nightly-batch gets to work, and chat-prod grows. The lowest priority has to go, and saves first.")
    stage.job.feed(ITEMS[:600])
    stage.await_job("items done", 1)
    prod.hold(3 * stage.unit_bytes)
    stage.play("an eviction", 5, _kind(Kind.EVICTED))
    stage.await_job("saved", 3)
    stage.play("the level drop", 3, _kind(Kind.LEVEL))

    _scene("6. Memory is still short, so nightly-batch waits.")
    stage.await_job("waiting for", 3)

    _scene("7. chat-prod gives its memory back. nightly-batch returns, and finishes.")
    prod.hold(0)
    stage.play("the block lifted", 0, _kind(Kind.LIFTED))
    stage.job.feed(ITEMS[600:], is_last=True)
    stage.await_job(f"checksum {zlib.crc32(''.join(map(str, ITEMS)).encode()):08x}", 0)
    if not (prod.is_alive and embeddings.is_alive):
        raise StoryError("did not end with the right processes running")
    print("\nThat is the checksum of an undisturbed run. chat-prod and embeddings were never touched.")


def _scene(title: str) -> None:
    print(f"\n{title}", flush=True)


def _kind(kind: Kind) -> Callable[[Change], bool]:
    return lambda change: change.kind == kind


def _level(title: str) -> Callable[[Change], bool]:
    return lambda change: change.kind == Kind.LEVEL and change.message.startswith(title)
