"""The read-only HTTP endpoints."""

import socket
import socketserver
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import urlsplit

from agent.jobs import Job
from agent.policy.errors import UserError

Response = tuple[int, str, bytes]  # status, content type, body
TEXT = "text/plain; charset=utf-8"


class _Handler(BaseHTTPRequestHandler):
    server: "Server"
    timeout = 5  # a client that stalls holds one thread, for this long

    def do_GET(self) -> None:
        route = self.server.routes.get(urlsplit(self.path).path)
        status, content_type, body = route() if route else (404, TEXT, " ".join(self.server.routes).encode() + b"\n")
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET  # noqa: N815

    def handle(self) -> None:
        try:
            super().handle()
        except OSError:
            self.close_connection = True  # the client has left

    def log_message(self, *_: Any) -> None:
        """A line for every scrape and probe would bury the log."""


class Server(socketserver.ThreadingTCPServer):
    """Not http.server's own, which asks DNS for the host's name before it starts."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, address: str, port: int, routes: Mapping[str, Callable[[], Response]]) -> None:
        """An empty address means all of them."""
        self.routes = routes
        address = address or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            super().__init__((address, port), _Handler)
        except OSError as error:
            raise UserError(f"cannot listen on port {port} of {address}: {error.strerror} (see --port)") from None
        self.port = self.server_address[1]
        self.job = Job("HTTP server", self._accept)

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def _accept(self) -> float:
        self.handle_request()
        return 0.0


def verdict(problems: list[str]) -> Response:
    return 503 if problems else 200, TEXT, "\n".join([*(problems or ["ok"]), ""]).encode(errors="backslashreplace")
