"""Label selectors, in kubectl's syntax. The chart's `_selectors.tpl` reads the same syntax for its admission policy."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from agent.common.errors import UserError

_NAME = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?P<key>(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME})"
_VALUE = rf"\s*(?:{_NAME}\s*)?"
_FORMS = (
    rf"(?P<operator>!?)\s*{_KEY}(?P<values>)",
    rf"{_KEY}\s*(?P<operator>==?|!=)(?P<values>{_VALUE})",
    rf"{_KEY}\s+(?P<operator>(?i:in|notin))\s*\((?P<values>{_VALUE}(?:,{_VALUE})*)\)",
    rf"{_KEY}\s*(?P<operator>[<>])\s*(?P<values>\d{{1,18}})",
)
_COMMA_BETWEEN_TERMS = r",(?![^(]*\))"


@dataclass(frozen=True, slots=True)
class Term:
    key: str
    operator: str  # empty asks only that the label is there
    values: tuple[str, ...]

    def holds(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "":
                return value is not None
            case "!":
                return value is None
            case "!=" | "notin":
                return value not in self.values
            case "<":
                return value is not None and _is_number(value) and int(value) < int(self.values[0])
            case ">":
                return value is not None and _is_number(value) and int(value) > int(self.values[0])
            case _:
                return value in self.values


@dataclass(frozen=True, slots=True)
class Selector:
    terms: tuple[Term, ...]

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(term.holds(labels) for term in self.terms)


def parse_selector(text: str) -> Selector:
    if not text.strip():
        raise UserError("an empty selector would match every pod")
    return Selector(tuple(_parse_term(term.strip()) for term in re.split(_COMMA_BETWEEN_TERMS, text)))


def _parse_term(text: str) -> Term:
    for form in _FORMS:
        if found := re.fullmatch(form, text, re.ASCII):
            values = tuple(value.strip() for value in found["values"].split(","))
            return Term(found["key"], found["operator"].lower(), values)
    raise UserError(f"{text[:80]!r} is not a label selector such as app=chat, 'tier in (a,b)', gpu or '!canary'")


def _is_number(value: str) -> bool:
    return value.isdecimal() and len(value) <= 18
