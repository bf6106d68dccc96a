"""How a model is stopped: its daemon is asked to unload it, and its process is killed only if that does not work."""

import time

import structlog

from agent.common.errors import UserError
from agent.host.inspection import ProcessInfo
from agent.host.models.daemon import Daemon
from agent.host.stopper import Request
from agent.policy.ledger import Attempt
from agent.policy.reasons import Trigger

# A killed model takes up to this long to go, and it must have gone when its grace period ends.
KILL_AHEAD_SECONDS = 0.25
KILLABLE_POLL_SECONDS = 0.01
RESET_TRIES, RESET_PAUSE_SECONDS = 10, 3.0

log = structlog.get_logger()


def unload_request(daemon: Daemon, child: ProcessInfo, name: str, attempt: Attempt) -> Request:
    # A model that is loaded again has a request waiting, and would stay until it had served that.
    is_respawn = attempt.trigger == Trigger.RESPAWN
    return Request(
        to="its server",
        send=(lambda: _await_killable(daemon, child)) if is_respawn else (lambda: daemon.unload(name)),
        is_only_a_prelude=is_respawn,
        may_use_sigterm=False,  # one closes the port of a router's child, and frees nothing
        after_sigkill=lambda: _reset(daemon, name),
    )


def _await_killable(daemon: Daemon, child: ProcessInfo) -> None:
    """The child is killed at the end of its grace period in any case, which ends this too."""
    while child.is_alive and not daemon.server.may_kill(child.process.pid, child.argv):
        time.sleep(KILLABLE_POLL_SECONDS)
    time.sleep(KILLABLE_POLL_SECONDS)  # for its answer to get there


def _reset(daemon: Daemon, name: str) -> None:
    """A daemon may go on taking a killed model for loaded, and fail every request for it, until it is unloaded."""
    for _ in range(RESET_TRIES):
        try:
            daemon.unload(name)
            return
        except UserError as error:
            failure = error
        time.sleep(RESET_PAUSE_SECONDS)
    message = f"{name} was killed, and its server may not load it again until it is unloaded by hand: {failure}"
    log.warning("unload_failed", message=message, name=name)
