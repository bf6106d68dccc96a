"""JSON over HTTP with a server on this host."""

import json
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from agent.common.errors import UserError
from agent.common.http import Address, NoAnswerError, RequestError, request
from agent.common.quantity import MIB

TIMEOUT_SECONDS = 2.0
MAX_ANSWER_BYTES = 4 * MIB


class RefusedError(UserError):
    def __init__(self, path: str, status: int) -> None:
        self.wants_key = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
        super().__init__("it wants an API key" if self.wants_key else f"it answers {path} with {status}")
        self.status = status


@dataclass(frozen=True, slots=True)
class LocalApi:
    address: Address
    key: str = field(default="", repr=False)

    def get(self, path: str) -> Any:
        return _parsed(path, self._request("GET", path, None, TIMEOUT_SECONDS))

    def post(self, path: str, body: object = None, seconds: float = TIMEOUT_SECONDS) -> Any:
        return _parsed(path, self._request("POST", path, body, seconds))

    def order(self, path: str, body: object = None, seconds: float = TIMEOUT_SECONDS) -> None:
        """A POST whose answer says no more than its status, and need not be JSON."""
        self._request("POST", path, body, seconds)

    def _request(self, method: str, path: str, body: object, seconds: float) -> bytes:
        """Raises a UserError, whose message speaks of the server as "it"."""
        url = f"http://localhost{path}"
        data = None if body is None else json.dumps(body).encode()
        try:
            status, content = request(
                method,
                url,
                data,
                seconds=seconds,
                most_bytes=MAX_ANSWER_BYTES,
                address=self.address,
                bearer_token=self.key,
            )
        except NoAnswerError:
            raise UserError("it does not answer") from None
        except RequestError as error:
            where = f" at {self.address}" if isinstance(self.address, str) else ""
            raise UserError(f"it cannot be reached{where}: {error}") from None
        if status >= HTTPStatus.BAD_REQUEST:
            raise RefusedError(path, status)
        return content


def _parsed(path: str, content: bytes) -> Any:
    """An empty answer is None."""
    try:
        return json.loads(content) if content else None
    except (ValueError, RecursionError):
        raise UserError(f"its answer to {path} is not JSON") from None
