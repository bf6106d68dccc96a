"""Dataclasses to JSON and back."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter

from agent.common.errors import UserError
from agent.common.types import Json

T = TypeVar("T")

# A misspelt "protected" must not turn into its default.
_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)


def fields_of(value: Any) -> Json:
    """A dataclass's fields by name. Their values stay as they are."""
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


def encode(value: object) -> str:
    # pydantic's own JSON refuses the lone surrogates that a name from a command line can hold.
    return json.dumps(value, default=fields_of, separators=(",", ":"))


def decode(content: str | bytes, by_version: Mapping[int, Callable[[Json], T]]) -> T:
    """Opens a document with the function for its `version`. Raises ValueError."""
    with shape_errors():
        document = json.loads(content)
        if document["version"] not in by_version:
            raise unknown_version(document["version"])
        return by_version[document["version"]](document)


def validate(shape: type[T], document: object, *, refuse_unknown_keys: bool = False) -> T:
    """Raises pydantic's ValidationError, which is a ValueError.

    Unknown keys are ignored unless refused, so that what a later release has added does not spoil a rollback.
    """
    value: T = _adapter(shape, refuse_unknown_keys).validate_python([document])[0]  # type: ignore[arg-type]
    return value


def unknown_version(version: object) -> UserError:
    return UserError(f"format version {version!r:.40} is not known to this release")


@contextmanager
def shape_errors() -> Iterator[None]:
    """For code that reads a document before pydantic has checked it. Each fault becomes a ValueError."""
    try:
        yield
    except KeyError as error:
        raise UserError(f"the key {error} is missing") from None
    except (TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"a value is of the wrong kind ({error})") from None


@cache
def _adapter(shape: Any, is_strict: bool) -> TypeAdapter[Any]:
    """Built at first use, so an agent that only writes pays nothing. pydantic takes no config for a bare dataclass."""
    return TypeAdapter(list[shape], config=_STRICT if is_strict else None)
