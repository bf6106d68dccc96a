"""Reads users' YAML and JSON files, within limits."""

import json
import sys
from collections.abc import Hashable
from typing import Any

import yaml

from agent.policy.errors import UserError
from agent.policy.quantity import MIB, format_bytes

MAX_BYTES = 256 * MIB
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """PyYAML keeps the last of two equal keys without a word, and one of them may be a protection."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise _error(f"{key.value!r} is given twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_bytes(path: str, max_bytes: int = MAX_BYTES) -> bytes:
    """The content of a file, or of standard input for `-`."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > max_bytes:
        raise UserError(f"{path}: larger than the size limit of {format_bytes(max_bytes)}")
    return content


def read_documents(path: str, max_bytes: int = MAX_BYTES) -> list[Any]:
    """Every document of the file, in order. A blank one is None, so that positions count as the user counts them."""
    content = read_bytes(path, max_bytes)
    try:
        # JSON is YAML too, but this is fifty times as fast on what `kubectl get -o json` prints.
        document = json.loads(content)
    except (ValueError, RecursionError):
        return _read_yaml(path, content)
    values = [document]
    for _ in range(MAX_DEPTH):
        children = (v.values() if isinstance(v, dict) else v for v in values if isinstance(v, dict | list))
        values = [child for each in children for child in each if isinstance(child, dict | list)]
    if values:
        raise UserError(f"{path}: deeper than the nesting limit of {MAX_DEPTH}")
    return [document]


def _read_yaml(path: str, content: bytes) -> list[Any]:
    try:
        _check_limits(content)
        return list(yaml.load_all(content, _Loader))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        position = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise UserError(f"{path}{position}: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None


def _check_limits(content: bytes) -> None:
    """Measures what the documents would expand to, without building them."""
    values = aliased = 0
    anchors: dict[str | None, tuple[int, int]] = {}  # how many values each stands for, and how deep they nest
    opened: list[list[Any]] = []  # per open collection: its anchor, the values before it, the depth inside it
    for event in yaml.parse(content, _Loader):
        depth = 0
        if isinstance(event, yaml.ScalarEvent):
            values += 1
            continue
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append([event.anchor, values, 0])
            anchors[event.anchor] = (1, MAX_DEPTH)  # an alias inside its own anchor has no end
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, inside = opened.pop()
            depth = inside + 1
            anchors[anchor] = (values - before, depth)
        elif isinstance(event, yaml.AliasEvent):
            size, depth = anchors.get(event.anchor, (1, 0))
            values, aliased = values + size, aliased + size
        if opened:
            opened[-1][2] = max(opened[-1][2], depth)
        if len(opened) + depth > MAX_DEPTH:
            raise _error(f"deeper than the nesting limit of {MAX_DEPTH}", event.start_mark)
        if aliased > MAX_ALIASED_VALUES:
            raise _error(f"aliases expand past the limit of {MAX_ALIASED_VALUES:,} values", event.start_mark)


def _error(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
