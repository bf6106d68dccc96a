"""What the promises of both modes share."""

TOTAL_GIB = 64
CRITICAL_SHARE, WARNING_SHARE = 0.1, 0.2
PRIORITIES = ("batch", "low", "normal", "high", "critical")
GRACE_SECONDS, OVERDUE_SECONDS = 10, 30
# A decision stands for a second, and the reading that it is then checked against may be a poll old.
FRESH_SECONDS = 2.1
# The state file is written by a thread of its own, so that a slow disk delays no eviction.
SAVE_SECONDS = 0.01


class BrokenPromiseError(BaseException):
    """No Exception, so that it passes through the agent's threads."""


def promise(holds, what):
    if not holds:
        raise BrokenPromiseError(what)


def rank(app):
    return PRIORITIES.index(app.priority)


def has_evictable_runtime(app):
    return app.runtime == "llamacpp" or app.priority in ("batch", "low")


def is_spared(app):
    return app.protected or not has_evictable_runtime(app)


def may_pay_for(app, others):
    """The choice never moves on from one of the others up into high or critical."""
    return rank(app) <= max(PRIORITIES.index("normal"), min(map(rank, (app, *others))))


class Liveness:
    """While a limit is Critical and the rules allow a victim that can be stopped, one is stopped in bounded time."""

    def __init__(self, time, is_due, bound_seconds, note):
        self._time, self._is_due, self._bound_seconds, self._note = time, is_due, bound_seconds, note
        self.since = None
        self.excused_until = 0.0
        time.after(1, self._tick)

    def look(self):
        if not self._is_due():
            self.since = None
            return
        self.since = max(self.since or self._time.now, self.excused_until)
        promise(self._time.now - self.since < self._bound_seconds, "a victim that the rules allow is stopped in time")

    def on_eviction(self):
        if self.since:
            waited = self._time.now - self.since
            self._note(
                "stopped within", next(f"{limit} s" for limit in (2, 20, 45, self._bound_seconds) if waited < limit)
            )
        self.since = None

    def _tick(self):
        self.look()
        self._time.after(1, self._tick)
