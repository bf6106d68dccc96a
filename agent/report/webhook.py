"""POSTs to a URL that is a secret. No error repeats any part of it."""

import base64
import ssl
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from agent.common.errors import UserError


class _NoRedirects(HTTPRedirectHandler):
    """urllib would follow one with a GET and no body, and report success."""

    def redirect_request(self, *_: object) -> None:
        return None


def post(url: str, seconds: float, body: bytes) -> None:
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    headers = {"Content-Type": "application/json", "User-Agent": "llmkube-watchdog"}
    if login:
        headers["Authorization"] = "Basic " + base64.b64encode(unquote(login).encode()).decode()
    try:
        request = Request(parts._replace(netloc=host).geturl(), body, headers)
        build_opener(_NoRedirects).open(request, timeout=seconds).close()
    except HTTPError as error:
        error.close()
        raise UserError(f"the server answered {error.code}") from None
    except (OSError, HTTPException, ValueError) as error:
        raise UserError(_cause(getattr(error, "reason", error))) from None


def _cause(error: object) -> str:
    if isinstance(error, TimeoutError):
        return "no answer came in time"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {error.reason}"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return type(error).__name__
