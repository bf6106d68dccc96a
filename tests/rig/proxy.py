"""A proxy on loopback that puts faults between an agent and the real API server.

A fault is a function of the request and of `forward`, which asks the server. It returns the answer, or None to hang up.
"""

import http.client
import io
import json
import socket
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from tests.rig.waiting import free_port


@dataclass
class Request:
    method: str
    url: str
    headers: dict
    body: bytes
    at: float
    status: int | None = None  # the real server's, if it was asked

    @property
    def is_watch(self):
        return "watch=true" in self.url


def refuse(status, **headers):
    def fault(request, forward):
        answer = io.BytesIO(json.dumps({"kind": "Status", "code": status, "message": "refused"}).encode())
        answer.status, answer.headers = status, {key.replace("_", "-"): value for key, value in headers.items()}
        return answer

    return fault


class Proxy:
    def __init__(self, cluster):
        self.cluster, self.port = cluster, free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.requests, self.faults, self.connections = [], [], set()
        self.are_watches_silent = False
        self.healed = threading.Event()
        self.serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.serving.load_cert_chain(cluster.certificate, cluster.key)
        self.asking = ssl.create_default_context(cafile=cluster.certificate)
        self._server = None
        self.heal()

    def inject(self, fault, when=lambda request: True):
        self.faults.append((fault, when))

    def stall(self):
        """For a fault to call: it says nothing until the proxy is healed."""
        self.healed.wait()

    def cut(self):
        for connection in list(self.connections):
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def go_down(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
        self.cut()

    def heal(self):
        self.faults, self.are_watches_silent = [], False
        stalled, self.healed = self.healed, threading.Event()
        stalled.set()
        if not self._server:
            self._server = _Server(("127.0.0.1", self.port), _Handler)
            self._server.proxy = self
            threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.go_down()
        self.healed.set()


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def finish_request(self, request, client_address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError, http.client.HTTPException), self.proxy.serving.wrap_socket(request, True) as secure:
            self.proxy.connections.add(secure)
            try:
                if self.socket.fileno() >= 0:  # it may have gone down during the handshake
                    super().finish_request(secure, client_address)
            finally:
                self.proxy.connections.discard(secure)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        self.proxy = proxy = self.server.proxy
        self.upstream = http.client.HTTPSConnection("127.0.0.1", proxy.cluster.port, context=proxy.asking)
        try:
            super().handle()
        finally:
            self.upstream.close()

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, dict(self.headers), body, time.monotonic())
        self.proxy.requests.append(request)

        def forward():
            self.upstream.request(request.method, request.url, request.body, request.headers)
            answer = self.upstream.getresponse()
            request.status = answer.status
            return answer

        fault = next((fault for fault, when in self.proxy.faults if when(request)), None)
        if answer := fault(request, forward) if fault else forward():
            self._relay(request, answer)
        else:
            self.close_connection = True

    do_POST = do_PATCH = do_DELETE = do_GET  # noqa: N815

    def _relay(self, request, answer):
        self.send_response_only(answer.status)
        self.send_header("Transfer-Encoding", "chunked")
        if wait := answer.headers.get("Retry-After"):
            self.send_header("Retry-After", wait)
        self.end_headers()
        while True:
            chunk = answer.read1(65536)
            if request.is_watch and self.proxy.are_watches_silent:
                self.proxy.stall()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            if not chunk:
                answer.close()
                return
