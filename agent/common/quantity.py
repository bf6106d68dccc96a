"""Sizes, shares and durations as people write them."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from agent.common.errors import UserError

KIB, MIB, GIB = 2**10, 2**20, 2**30

_NUMBER = r"(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})"
_QUANTITY = re.compile(rf"\+?({_NUMBER}(?:[eE][+-]?\d{{1,2}})?)(?u:\s*)([A-Za-z]*)", re.ASCII)
_FRACTIONAL_UNITS = {"n": Fraction(1, 10**9), "u": Fraction(1, 10**6), "m": Fraction(1, 1000)}
_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtpe", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_DURATION_PART = re.compile(rf"({_NUMBER})\s*(ms|s|m|h|d)\s*", re.ASCII)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_quantity(value: object) -> Fraction:
    """A Kubernetes quantity, exactly. Also takes spaces, a final B and any case, but `m` alone stays a thousandth."""
    return _parse_quantity(str(value).strip())


@lru_cache(maxsize=1024)
def _parse_quantity(text: str) -> Fraction:
    match = _QUANTITY.fullmatch(text)
    unit = match and (_FRACTIONAL_UNITS.get(match[2]) or _UNITS.get(match[2].lower()))
    if not match or not unit:
        raise UserError(f"{text!r} is not a quantity such as 8Gi, 8G or 512Mi")
    return Fraction(match[1]) * unit


def parse_bytes(value: object) -> int:
    """An amount of memory that a person wrote."""
    text, amount = str(value).strip(), parse_quantity(value)
    # Kubernetes itself prints 1.2Gi as 1288490188800m, so only a tiny amount is a slip.
    if text.endswith("m") and 0 < amount < MIB:
        raise UserError(f"{text!r} counts thousandths of a byte; did you mean {text[:-1].strip()}Mi?")
    return math.ceil(amount)


def parse_share(value: object) -> float:
    """`0.1` or `10%`, from 0 up to but not including 1."""
    text = str(value).strip()
    number = text.removesuffix("%").strip()
    if not re.fullmatch(rf"{_NUMBER}(?:e-\d{{1,2}})?", number, re.ASCII):
        raise UserError(f"{text!r} is not a share such as 0.1 or 10%")
    share = Fraction(number) / (100 if text.endswith("%") else 1)
    if share >= 1:
        hint = f"; did you mean {number}%?" if number == text and share < 100 else ""
        raise UserError(f"{text!r} is not a fraction below 1 or a percentage below 100%{hint}")
    return float(share)


def parse_seconds(value: object) -> float:
    """`500ms`, `5s`, `1h30m`, or a bare number of seconds."""
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text, re.ASCII):
        return float(text)
    if not text or _DURATION_PART.sub("", text):
        raise UserError(f"{str(value)!r} is not a duration such as 500ms, 5s, 10m or 1h")
    return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))


@dataclass(frozen=True, slots=True)
class Threshold:
    """An amount of available memory: a share of the limit or, if that is None, a size."""

    share: float | None = None
    size_bytes: int = 0

    def of(self, total_bytes: int) -> int:
        return self.size_bytes if self.share is None else math.ceil(round(self.share * total_bytes, 3))

    def __str__(self) -> str:
        return format_bytes(self.size_bytes) if self.share is None else f"{self.share * 100:g}%"


def parse_threshold(value: object) -> Threshold:
    """`0.1`, `10%` or `8Gi`. A bare number is a fraction, or bytes from 1Mi up."""
    text = str(value).strip()
    if text.endswith("%"):
        return Threshold(share=parse_share(text))
    if not _QUANTITY.fullmatch(text):
        raise UserError(f"{text!r} is not a fraction (0.1), a percentage (10%) or a size (8Gi)")
    if not text[-1].isalpha() and parse_quantity(text) < MIB:
        return Threshold(share=parse_share(text))
    return Threshold(size_bytes=parse_bytes(text))


def format_bytes(size: float) -> str:
    if abs(size) >= GIB:
        return f"{size / GIB:.1f} GiB"
    return f"{size / MIB:.0f} MiB" if abs(size) >= MIB or not size else f"{size / KIB:.1f} KiB"


def format_seconds(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{round(seconds, 1):g} s"
