"""Counts the bytes between an agent and its API server, as they are on the wire: TLS and headers included."""

import select
import socket
import socketserver
import threading
from contextlib import suppress


class Meter(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, server_port: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.url = f"https://127.0.0.1:{self.server_address[1]}"
        self.bytes = 0
        self._server_port, self._lock = server_port, threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request: socket.socket, client_address: object) -> None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._server_port)) as server:
            other = {request: server, server: request}
            for each in other:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                with self._lock:
                    self.bytes += len(data)
                other[source].sendall(data)

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()
