"""The error that a user can mend."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Shown as one line, with no traceback. The message names the cause."""

    retry_after_seconds = 0.0  # the least wait before another try, if someone has asked for one


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A suffix for a message about an unknown word. Empty when nothing is near."""
    near = difflib.get_close_matches(word, list(known), n=3)
    return f"; did you mean {' or '.join(near)}?" if near else ""
