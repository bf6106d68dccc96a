"""Picks the fields that we read out of an object as a person wrote it, in Kubernetes' own spelling.

A shape is a function that parses one value, a list of one shape, or a dict of shapes by key. Keys match in any letter
case. Nulls and keys that we do not read are dropped, but one that looks like a slip for a key that we read is refused.
"""

import difflib
from functools import lru_cache
from typing import Any

from agent.common.errors import UserError, did_you_mean


class Closed(dict[str, Any]):
    """A mapping that has no other keys than these."""


class Required:
    def __init__(self, shape: Any) -> None:
        self.shape = shape


def conform(value: Any, shape: Any, path: str = "") -> Any:
    if isinstance(shape, Required):
        shape = shape.shape
    if isinstance(shape, dict):
        return _conform_mapping(_expect(value, dict, path), shape, path)
    if isinstance(shape, list):
        return [conform(each, shape[0], f"{path}[{index}]") for index, each in enumerate(_expect(value, list, path))]
    try:
        return shape(value)
    except UserError as error:
        raise _error(path, str(error)) from None


def anything(value: object) -> object:
    return value


def text(value: object) -> str:
    """YAML reads an unquoted `true` or `5` as something else."""
    if isinstance(value, dict | list) or value is None:
        raise UserError(f"expected one value, found {_describe(value)}")
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


def word(value: object) -> str:
    return text(value).lower()


def whole_number(value: object) -> int:
    digits = text(value).removeprefix("-")
    if not digits.isdecimal() or len(digits) > 18:
        raise UserError(f"{text(value)!r} is not a whole number")
    return int(text(value))


def count(value: object) -> int:
    if (number := whole_number(value)) < 0:
        raise UserError(f"{number} is negative")
    return number


def text_by_name(value: object) -> dict[str, str]:
    """Labels or annotations."""
    return {str(key): "" if each is None else text(each) for key, each in _expect(value, dict, "").items()}


def _conform_mapping(value: dict[Any, Any], shape: dict[str, Any], path: str) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for written, each in value.items():
        try:
            key = written if written in shape else meant(str(written), tuple(shape), closed=isinstance(shape, Closed))
        except UserError as error:
            raise _error(path, str(error)) from None
        if key in result:
            raise _error(path, f"{key!r} is given twice")
        if key and each is not None:
            result[key] = conform(each, shape[key], f"{path}.{key}" if path else key)
    for key, inner in shape.items():
        if isinstance(inner, Required) and result.get(key) in (None, "", []):
            raise _error(path, f"{key} is missing")
    return result


@lru_cache(maxsize=4096)
def meant(written: str, known: tuple[str, ...], what: str = "key", *, closed: bool = False) -> str | None:
    """The known word that this is, in any case. None if it is some other word, and an error if it is a near miss."""
    folded = written.strip().lower()
    spellings = {key.lower(): key for key in known}
    if folded in spellings:
        return spellings[folded]
    if closed:
        raise UserError(f"unknown {what} {written!r}{did_you_mean(folded, known) or '; expected ' + ', '.join(known)}")
    # A slip adds or drops a letter or two. `restartPolicyRules` is no slip for `restartPolicy`.
    alike = [key for key in spellings if abs(len(key) - len(folded)) <= 2]
    if near := difflib.get_close_matches(folded, alike, n=1, cutoff=0.8):
        raise UserError(f"unknown {what} {written!r}; did you mean {spellings[near[0]]}?")
    return None


def _expect(value: Any, kind: type, path: str) -> Any:
    if not isinstance(value, kind):
        raise _error(path, f"expected {_describe(kind())}, found {_describe(value)}")
    return value


def _describe(value: object) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "nothing" if value is None else repr(str(value)[:40])


def _error(path: str, problem: str) -> UserError:
    return UserError(f"{path}: {problem}" if path else problem)
