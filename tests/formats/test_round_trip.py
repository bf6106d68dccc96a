"""Every field of every value is stored. One of a type that JSON cannot hold fails here."""

import json
import typing
from dataclasses import fields, is_dataclass, replace
from enum import Enum
from random import Random
from types import NoneType, UnionType

import pytest

from agent.formats.record import Header, decode_header, decode_step, encode_header, encode_step
from agent.formats.state import decode_state, encode_state
from agent.policy.config import Policy
from agent.policy.decide import Step


def filled(kind, random):
    """A value in which no field has its default, but by chance."""
    if is_dataclass(kind):
        return kind(**{field.name: filled(field.type, random) for field in fields(kind)})
    if isinstance(kind, UnionType):
        return filled(next(option for option in typing.get_args(kind) if option is not NoneType), random)
    if typing.get_origin(kind) is tuple:
        return tuple(filled(part, random) for part in typing.get_args(kind) if part is not Ellipsis)
    if issubclass(kind, tuple):
        return kind(*(filled(part, random) for part in kind.__annotations__.values()))
    if issubclass(kind, Enum):
        return random.choice(list(kind))
    text = f"cgroup:/\udce9{random.random()}"  # it has to pass for a limit's name too
    return {str: text, bool: random.random() < 0.5, int: random.randrange(1, 2**50), float: random.random()}[kind]


@pytest.mark.parametrize("seed", range(10))
def test_a_record_and_the_state_file_give_back_what_went_in(seed):
    random = Random(seed)
    header, step = Header(agent_version="1", node="n", policy=filled(Policy, random)), filled(Step, random)
    assert decode_header(json.loads(encode_header(header))) == header
    assert decode_step(json.loads(encode_step(step)), header) == step
    later = replace(filled(Step, random), state=step.state)
    assert decode_step(json.loads(encode_step(later, step)), header, step) == later
    assert decode_state(encode_state(step.state.ledger).encode()) == replace(step.state.ledger, refusals=())
