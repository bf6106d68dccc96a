"""JSON text to and from the stored shapes."""

import json
from functools import cache
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter

T = TypeVar("T")

# A misspelt "protected" must not turn into its default.
_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)


def encode(stored: object, indent: int | None = None) -> str:
    # Not pydantic's own JSON, which refuses the lone surrogates that a name from a command line can hold.
    return json.dumps(stored, default=vars, indent=indent, separators=None if indent else (",", ":"))


def validate(shape: type[T], document: object, *, refuse_unknown_keys: bool = False) -> T:
    """Raises pydantic's ValidationError, which is a ValueError."""
    stored: T = _adapter(shape, refuse_unknown_keys).validate_python([document])[0]  # type: ignore[arg-type]
    return stored


def validate_json(shape: type[T], text: str) -> T:
    """The same from text, in half the time. It refuses unknown keys, and also lone surrogates."""
    stored: T
    (stored,) = _adapter(shape, True).validate_json(f"[{text}]")  # type: ignore[arg-type]
    return stored


@cache
def _adapter(shape: Any, is_strict: bool) -> TypeAdapter[Any]:
    """Built at first use, so an agent that only writes pays nothing. pydantic takes no config for a bare dataclass."""
    return TypeAdapter(list[shape], config=_STRICT if is_strict else None)
