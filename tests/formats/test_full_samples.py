"""`full/` has a sample of every released format, written by its release, with no field at its default.

`full/opened/` has the values that each must give. Neither is edited: a field that is added needs no new sample, and one
that is renamed or removed needs a migration.
"""

import json
from argparse import Namespace
from pathlib import Path

import pytest
from pydantic import SecretStr

from agent.cli.flags import load_settings
from agent.formats.adjustments import decode_adjustments, encode_adjustments
from agent.formats.codec import encode, fields_of
from agent.formats.history import decode_history, encode_history
from agent.formats.hold import decode_hold, encode_hold
from agent.formats.record import decode_header, decode_step
from agent.formats.sizes import decode_sizes, encode_sizes
from agent.formats.starts import decode_starts, encode_starts
from agent.formats.state import decode_state, encode_state

FULL = Path(__file__).parent / "full"
SAMPLES = sorted(path.name for path in FULL.glob("*.*"))


def open_record(path):
    first, *lines = map(json.loads, path.read_text().splitlines())
    header, steps = decode_header(first), []
    for line in lines:
        steps.append(decode_step(line, header, steps[-1] if steps else None))
    return [header, *steps]


def open_config(path):
    def plain(value):
        return value.get_secret_value() if isinstance(value, SecretStr) else fields_of(value)

    return json.loads(json.dumps(load_settings(Namespace(config=str(path))).model_dump(warnings=False), default=plain))


def opened(name):
    kind, path = name.partition("-")[0], FULL / name
    if kind in ("config", "record"):
        return open_config(path) if kind == "config" else open_record(path)
    decoders = {
        "adjustments": decode_adjustments,
        "history": decode_history,
        "hold": decode_hold,
        "sizes": decode_sizes,
        "starts": decode_starts,
        "state": decode_state,
    }
    return decoders[kind](path.read_text())


def differences(earlier, now, place=""):
    """Where `now` lacks a key of `earlier`, or has another value. It may have more keys."""
    if isinstance(earlier, dict) and isinstance(now, dict):
        parts = [(key, value, now.get(key, "<missing>")) for key, value in earlier.items()]
    elif isinstance(earlier, list) and isinstance(now, list) and len(earlier) == len(now):
        parts = [(index, value, now[index]) for index, value in enumerate(earlier)]
    else:
        return [] if earlier == now else [place]
    return [found for key, *values in parts for found in differences(*values, f"{place}.{key}")]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_released_format_opens_whole(name):
    expected = json.loads((FULL / "opened" / name).with_suffix(".json").read_text())
    assert differences(expected, json.loads(encode(opened(name)))) == []


@pytest.mark.parametrize(
    ("name", "write", "left_out"),
    [
        ("state-2.json", encode_state, [".refusals"]),
        ("starts-1.json", encode_starts, []),
        ("adjustments-1.json", encode_adjustments, []),
        ("sizes-1.json", encode_sizes, []),
        ("history-1.json", encode_history, []),
        (
            "hold-1.json",
            lambda ledger: encode_hold(*ledger.blocks, *ledger.attempts),
            [".eviction.forgotten", ".eviction.adopted"],
        ),
    ],
)
def test_a_version_that_is_still_written_keeps_its_keys(name, write, left_out):
    """Or the release before this one could not read it after a rollback. It has a default for each key left out."""
    found = differences(json.loads((FULL / name).read_text()), json.loads(write(opened(name))))
    assert [place for place in found if not place.endswith(".former_group")] == left_out
