"""JSON over HTTP with a server on this host."""

import json
import socket
from contextlib import closing
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any

from agent.common.errors import UserError
from agent.common.quantity import MIB

TIMEOUT_SECONDS = 2.0
MAX_ANSWER_BYTES = 4 * MIB


class RefusedError(UserError):
    def __init__(self, path: str, status: int) -> None:
        wants_key = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
        super().__init__("it wants an API key" if wants_key else f"it answers {path} with {status}")
        self.status = status


@dataclass(frozen=True, slots=True)
class LocalApi:
    address: tuple[str, int] | str  # a host and a port, or a socket's path

    def get(self, path: str) -> Any:
        return self._request("GET", path, None, TIMEOUT_SECONDS)

    def post(self, path: str, body: object = None, seconds: float = TIMEOUT_SECONDS) -> Any:
        return self._request("POST", path, None if body is None else json.dumps(body), seconds)

    def _request(self, method: str, path: str, body: str | None, seconds: float) -> Any:
        """Raises a UserError, whose message speaks of the server as "it". An empty answer is None."""
        try:
            with closing(HTTPConnection("localhost")) as connection:
                connection.sock = self._connect(seconds)
                connection.request(method, path, body, {"Content-Type": "application/json"})
                with connection.getresponse() as response:
                    if response.status >= HTTPStatus.BAD_REQUEST:
                        raise RefusedError(path, response.status)
                    content = response.read(MAX_ANSWER_BYTES)
        except TimeoutError:
            raise UserError("it does not answer") from None
        except (OSError, HTTPException) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            where = f" at {self.address}" if isinstance(self.address, str) else ""
            raise UserError(f"it cannot be reached{where}: {cause}") from None
        try:
            return json.loads(content) if content else None
        except (ValueError, RecursionError):
            raise UserError(f"its answer to {path} is not JSON") from None

    def _connect(self, seconds: float) -> socket.socket:
        if isinstance(self.address, tuple):
            return socket.create_connection(self.address, seconds)
        with socket.socket(socket.AF_UNIX) as connected:
            connected.settimeout(seconds)
            connected.connect(self.address)
            return connected.dup()
