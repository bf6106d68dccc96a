"""Commands and URLs as people write them in the settings."""

import json
import shlex
from urllib.parse import urlsplit

from pydantic import SecretStr

from agent.common.errors import UserError

_SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"}


def parse_command(value: object) -> tuple[str, ...]:
    """A list of arguments, or one line that is split as a shell would split it. Empty for no command."""
    if isinstance(value, str | None):
        value = _split((value or "").strip())
    if not isinstance(value, list | tuple) or not all(type(word) in (str, int) for word in value):
        raise UserError("expected a list of arguments, each of them text; put any other value in quotes")
    words = tuple(map(str, value))
    if (words and not words[0].strip()) or any("\0" in word for word in words):
        raise UserError("the program's name is empty, or an argument holds a NUL")
    return words


def _split(line: str) -> object:
    try:
        # A variable or a flag carries a list as JSON.
        words = json.loads(line) if line.startswith("[") else shlex.split(line)
    except ValueError as error:
        raise UserError(f"cannot be split into arguments: {error}") from None
    if not line.startswith("[") and (found := _SHELL_WORDS.intersection(words)):
        raise UserError(f"it runs with no shell, so {min(found)} means nothing; use a script, or sh -c '...'")
    return words


def parse_secret_url(value: object) -> SecretStr:
    """Empty for none. A webhook's URL is its password, so no message repeats any of it."""
    url = value.get_secret_value() if isinstance(value, SecretStr) else str(value).strip().lstrip("\ufeff")
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_usable = False
    if url and not (is_usable and url.isascii() and url.isprintable() and " " not in url):
        raise UserError("expected a URL that begins with http:// or https://, in ASCII and with no spaces")
    return SecretStr(url)
