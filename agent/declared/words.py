"""Priorities, switches and runtimes as people write them."""

from agent.common.errors import UserError
from agent.policy.workload import Priority

_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_RUNTIME_SPELLINGS = {"llama.cpp": "llamacpp", "llama-cpp": "llamacpp", "llama-server": "llamacpp"}


def parse_priority(value: object) -> Priority:
    try:
        return Priority(str(value).strip().lower())
    except ValueError:
        raise UserError(f"{value!r} is not one of {', '.join(Priority)}") from None


def parse_flag(value: object) -> bool:
    try:
        return _FLAGS[str(value).strip().lower()]
    except KeyError:
        raise UserError(f"{value!r} is neither true nor false") from None


def parse_runtime(value: object) -> str:
    name = str(value).strip().lower()
    return _RUNTIME_SPELLINGS.get(name, name)
