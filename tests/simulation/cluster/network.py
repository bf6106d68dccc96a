"""What lies between the agent's real API client and the store: a connection pool, and its faults."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import unquote

from urllib3.exceptions import NewConnectionError, ProtocolError, ReadTimeoutError

from tests.simulation.cluster.store import POD, refusal, selection
from tests.simulation.cluster.world import NODE

REFUSALS = {
    "throttled": refusal(429, "TooManyRequests", retryAfterSeconds=2),
    "unavailable": refusal(503, "ServiceUnavailable"),
    "broken": refusal(500, "InternalError"),
    "forbidden": refusal(403, "Forbidden"),
    "unauthorized": refusal(401, "Unauthorized"),
}
# `dropped` loses the request, and `unanswered` the answer. A `slow` request may arrive after the client gave up.
FAULTS = (*REFUSALS, "down", "dropped", "unanswered", "slow")
TARGETS = {
    "everything": lambda call: True,
    "watches": lambda call: call.is_watch,
    "evictions": lambda call: call.subresource == "eviction",
    "holds": lambda call: call.plural == POD and call.method in ("POST", "DELETE") and not call.subresource,
    "writes": lambda call: call.method != "GET",
    "services": lambda call: call.plural == "inferenceservices",
    "controllers": lambda call: call.plural == "replicasets",
}
EXPIRED = b'{"type":"ERROR","object":{"code":410,"message":"too old resource version"}}'


class Call:
    def __init__(self, method, url, body, sender):
        where, _, query = url.partition("?")
        self.method, self.where, self.sender, self.body = method, where, sender, body and json.loads(body)
        self.query = dict(pair.split("=") for pair in query.split("&") if pair)
        self.is_watch = "watch" in self.query
        parts = where.split("/")[{"/api/": 3, "/apis": 4, "/vers": 1}[where[:5]] :]
        self.namespace, parts = (parts[1], parts[2:]) if parts[0] == "namespaces" else ("", parts)
        self.plural, self.name, self.subresource = (*parts, "", "")[:3]
        selectors = (unquote(self.query.get(key, "")) for key in ("fieldSelector", "labelSelector"))
        self.selects = selection(self.plural, self.namespace, *selectors)


@dataclass
class Response:
    status: int
    data: bytes
    lines: Callable | None = None
    headers: dict = field(default_factory=dict)
    closed = True

    def __iter__(self):
        return self.lines()

    def release_conn(self):
        """There is no connection."""

    drain_conn = release_conn


class Network:
    def __init__(self, time, store, random, note):
        self._time, self._store, self._random, self._note = time, store, random, note
        self.faults = []  # each is a fault and its target
        self.on_send = self.on_pods_seen = None
        self._watches = {}  # how to wake each open watch, and what has befallen it

    def begin(self, fault, target):
        self.faults.append((fault, target))
        if target in ("everything", "watches"):
            self.disturb_watches({"down": "cut", "dropped": "silent", "unanswered": "silent"}.get(fault, ""))

    def disturb_watches(self, how):
        """They are `cut`, go `silent` for good, or find themselves `expired`."""
        for woken, state in self._watches.items():
            self._watches[woken] = state or how
            woken.set()

    def request(self, process, method, url, *, body, timeout, **_):
        call = Call(method, url, body, process)
        fault = next((fault for fault, target in self.faults if TARGETS[target](call)), "")
        self.on_send(call)
        try:
            response = self._exchange(call, fault, timeout.read_timeout)
        except (NewConnectionError, ReadTimeoutError):
            self._saw(call, False)
            raise
        if response.status != 401:  # the client tries again at once
            self._saw(call, response.status == 200)
        return response

    def _saw(self, call, works):
        """Tells whether the agent has reason to trust its list of this node's pods."""
        is_every_pod_here = call.query.get("fieldSelector", "").endswith(NODE) and "labelSelector" not in call.query
        if is_every_pod_here and not (works and call.is_watch):
            self.on_pods_seen(call, works)

    def _exchange(self, call, fault, timeout):
        if fault == "down":
            call.sender.sleep(0.001)
            raise NewConnectionError(None, "connection refused")
        answered, responses = call.sender.Event(), []

        def arrive():
            responses.append(Response(*REFUSALS[fault]) if fault in REFUSALS else self._answer(call, timeout))
            if fault or call.method != "GET":
                self._note("request", call.method, call.where, call.is_watch, responses[0].status, fault)
            if fault != "unanswered":
                answered.set()

        if fault != "dropped":
            self._time.after(self._random.random() * (8 if fault == "slow" else 0.02), arrive)
        if not answered.wait(timeout):
            raise ReadTimeoutError(None, call.where, "timed out")
        return responses[0]

    def _answer(self, call, timeout):
        if call.is_watch:
            return Response(200, b"", lambda: self._stream(call, timeout))
        return Response(*self._store.answer(call))

    def _stream(self, call, timeout):
        time, log, position = self._time, self._store.log, int(call.query["resourceVersion"])
        woken, heard_at, ends_at = call.sender.Event(), time.now, time.now + int(call.query["timeoutSeconds"])
        self._watches[woken] = ""
        self._store.watchers.append(watcher := (call.selects, woken.set))
        try:
            while not self._watches[woken] and time.now < ends_at:
                woken.clear()
                changes, position = log[position:], len(log)
                for each, line in changes:
                    if call.selects(each):
                        heard_at = time.now
                        yield line
                woken.wait(ends_at - time.now)
            if self._watches[woken] == "expired":
                yield EXPIRED
            elif self._watches[woken]:
                call.sender.sleep(heard_at + timeout - time.now if self._watches[woken] == "silent" else 0)
                self._saw(call, False)
                raise ProtocolError(self._watches[woken])
        finally:
            del self._watches[woken]
            self._store.watchers.remove(watcher)
