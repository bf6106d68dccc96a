"""Threads that take turns on a clock that never waits, so that a seed always gives the same interleaving."""

import heapq
import itertools
from contextlib import nullcontext

from greenlet import GreenletExit, getcurrent, greenlet

EPOCH = 1_800_000_000.0


class Time:
    def __init__(self, random):
        self.now = EPOCH
        self._random = random
        self._timers, self._order = [], itertools.count()

    def monotonic(self):
        return self.now

    def after(self, seconds, action, *args):
        heapq.heappush(self._timers, (self.now + seconds, next(self._order), action, args))

    def soon(self, action, *args):
        """Of two threads that are woken together, either may run first."""
        self.after(self._random.random() / 1000, action, *args)

    def run(self, seconds, until=lambda: False):
        """Whether the condition came true in time. It is looked at every other second."""
        end = self.now + seconds
        while self.now < end and not until():
            pause = min(end, self.now + 2)
            while self._timers and self._timers[0][0] <= pause:
                self.now, _, action, args = heapq.heappop(self._timers)
                action(*args)
            self.now = pause
        return until()


class Process:
    """Stands in for the `threading` module, for the threads of one process."""

    def __init__(self, time):
        self.time, self.is_alive, self._threads = time, True, []
        self.paused_until = 0.0  # as by SIGSTOP. Its clock runs on

    def Event(self):  # noqa: N802
        return Event(self)

    def Condition(self):  # noqa: N802
        return Condition(self)

    def Thread(self, target, **_):  # noqa: N802
        return Thread(self, target)

    def spawn(self, target):
        """Whichever thread starts it, it hands control back to the scheduler."""
        self.time.soon(lambda: self.is_alive and self._begin(target))

    def kill(self):
        self.is_alive = False
        for thread in self._threads:
            thread.throw()
        self._threads.clear()

    def sleep(self, seconds):
        Event(self).wait(seconds)

    def _begin(self, target):
        if self.time.now < self.paused_until:
            self.time.after(self.paused_until - self.time.now, self.spawn, target)
            return
        self._threads.append(greenlet(target))
        self._threads[-1].switch()


class Thread:
    def __init__(self, process, target):
        self._process, self._target, self.ident = process, target, None
        self._has_ended, self._ending = False, Condition(process)

    def start(self):
        self.ident = id(self)
        self._process.spawn(self._run)

    def is_alive(self):
        return not self._has_ended

    def join(self, seconds):
        self._ending.wait_for(lambda: self._has_ended, seconds)

    def _run(self):
        self._target()
        self._has_ended = True
        self._ending.notify_all()


class Event:
    """For one waiting thread."""

    def __init__(self, process):
        self._process, self._is_set, self._waiter = process, False, None

    def is_set(self):
        return self._is_set

    def clear(self):
        self._is_set = False

    def set(self):
        if self._waiter and not self._is_set:
            self._process.time.soon(self._resume, self._waiter)
        self._is_set = True

    def wait(self, seconds):
        if not self._process.is_alive:  # a killed process runs no `finally`
            raise GreenletExit
        if not self._is_set:
            thread = getcurrent()
            self._waiter = [thread]
            self._process.time.after(max(seconds, 0.001), self._resume, self._waiter)
            thread.parent.switch()
        return self._is_set

    def _resume(self, waiter):
        process, time = self._process, self._process.time
        if waiter is not self._waiter or not process.is_alive:
            return
        if time.now < process.paused_until:
            time.after(process.paused_until - time.now, time.soon, self._resume, waiter)
        else:
            self._waiter = None
            waiter[0].switch()


class Condition(nullcontext):
    """It needs no lock, since a thread runs until it waits."""

    def __init__(self, process):
        super().__init__()
        self._process, self._waiters = process, []

    def wait_for(self, predicate, seconds):
        time = self._process.time
        end = time.now + seconds
        while not predicate() and time.now < end:
            self._waiters.append(Event(self._process))
            self._waiters[-1].wait(end - time.now)

    def notify_all(self):
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            waiter.set()
