"""`replay`, on a record that an earlier agent wrote."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from agent.records.reading import MAX_READ_BYTES, Record
from tests.rig.command import command, refusal

SAMPLE = Path(__file__).parents[1] / "formats/record-v1.jsonl"
TEXT = SAMPLE.read_text()
LINES = TEXT.splitlines(keepends=True)


def replay(*flags, file=SAMPLE, **options):
    done = command("replay", file, "-o", "json", *flags, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_record_of_format_1_replays_and_names_its_victim():
    done = command("replay", SAMPLE)
    assert done.returncode == 0
    assert "evicted default/batch" in done.stdout
    assert done.stdout.endswith(f"Every decision is as recorded, in all {len(LINES) - 1} steps.\n")
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_other_settings_show_the_first_difference_and_go_no_further():
    document = replay("--memory-pressure-critical=15%")
    assert document["changed_settings"] == {"memory_pressure_critical": {"recorded": "10%", "replayed": "15%"}}
    difference = document["first_difference"]
    assert difference["recorded"] == "Warning; do nothing"
    assert difference["replayed"].startswith("Critical; evict default/batch")
    assert document["events"][-1]["at"] == difference["at"] < document["ended_at"]

    screen = command("replay", SAMPLE, "--friendly-fire-guard=99%").stdout
    assert "Replayed:  Critical; evict nothing: managed workloads are not the cause" in screen
    assert "What follows is not simulated" in screen
    assert "evicted" not in screen


def test_a_difference_that_changes_no_action_does_not_end_the_replay():
    document = replay("--memory-pressure-warning=12%")
    assert document["first_difference"]["replayed"] == "Normal; do nothing"
    assert (document["first_other_action"], document["replayed_steps"]) == (None, document["steps"])


def test_a_threshold_is_checked_against_the_recorded_one():
    recorded_higher = TEXT.replace('"share":0.2,', '"share":0.3,')
    assert replay("--memory-pressure-critical=25%", file="-", stdin=recorded_higher)["first_other_action"]
    assert "above the warning threshold" in refusal("replay", SAMPLE, "--memory-pressure-critical=25%")


def test_a_record_that_its_own_settings_do_not_reproduce_is_a_no():
    done = command("replay", "-", stdin=TEXT.replace('"max_evictions":3', '"max_evictions":0'))
    assert done.returncode == 1
    assert "do not reproduce" in done.stdout


def test_a_cut_line_and_lost_steps_are_said():
    document = replay(file="-", stdin="".join(LINES[:3] + LINES[7:])[:-200])
    assert (document["cut_off"], document["first_difference"]) == (True, None)
    assert [event["event"] for event in document["events"]].count("gap") == 1


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        pytest.param(lambda line: line[:99] + "\n", "not JSON", id="cut"),
        pytest.param(lambda line: "\0" * 512 + line[512:], "not JSON", id="a block of zeros"),
        pytest.param(lambda line: line.replace('"protected"', '"protectd"'), "unknown key", id="a lost letter"),
    ],
)
def test_a_damaged_line_is_left_out_with_a_note_and_the_rest_replays(damage, cause):
    text = "".join([*LINES[:2], damage(LINES[2]), *LINES[3:]])
    document = replay(file="-", stdin=text)
    [damaged] = document["damaged_lines"]
    assert damaged["line"] == 3
    assert cause in damaged["cause"]
    assert (document["replayed_steps"], document["first_difference"]) == (len(LINES) - 2, None)
    screen = command("replay", "-", stdin=text).stdout
    assert "Line 3 is damaged, and is left out" in screen
    assert "evicted default/batch" in screen


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(TEXT.replace("\n", "\r\n\r\n").encode("utf-8-sig"), id="BOM, CRLF and blank lines"),
        pytest.param(TEXT.encode("utf-16"), id="redirected by PowerShell"),
        pytest.param(re.sub(r":(true|false)", r':"\1"', TEXT).encode(), id="quoted booleans"),
        pytest.param(re.sub(r'"priority":"\w+"|"\w+":', lambda m: m[0].upper(), TEXT).encode(), id="upper case"),
        pytest.param("".join([*LINES[:4], LINES[0], *LINES[4:]]).encode(), id="two parts joined"),
    ],
)
def test_a_record_as_people_save_it_gives_the_clean_result(content, tmp_path):
    (tmp_path / "record").write_bytes(content)
    saved, sample = Record(str(tmp_path / "record")), Record(str(SAMPLE))
    assert (saved.header, list(saved.steps()), saved.damaged) == (sample.header, list(sample.steps()), [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LINES[0], "no complete step"),
        ("dryRun: true\n", "line 1: not JSON"),
        ('{"event": "started"}\n', "line 1: not the header"),
        (TEXT.replace('"version":1', '"version":99'), "format version 99"),
        (TEXT.replace('"protected"', '"protectd"'), "line 2: snapshot.inventory.workloads.0.protectd: unknown key"),
        (TEXT + "noise\n" * 102, "more than 100 lines cannot be read"),
        (LINES[0] + LINES[2] + LINES[1], "line 3: snapshot.at"),
        (LINES[0] + "[" * 100_000, "nesting limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_faulty_record_is_refused_with_its_cause(text, cause):
    assert cause in refusal("replay", "-", stdin=text)


def test_a_file_past_the_size_limit_is_refused(tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(MAX_READ_BYTES + 1)
    assert "size limit" in refusal("replay", tmp_path / "large")


def test_the_picture_keeps_names_as_text(tmp_path):
    odd = TEXT.replace('"name":"batch"', r'"name":"$\\frac{$ \u001b\udce9"')
    replay("--plot", tmp_path / "incident.svg", "--dry-run", file="-", stdin=odd)
    picture = (tmp_path / "incident.svg").read_text()
    for label in (r"default/$\frac{$ \x1b\udce9 (batch)", "Critical below 10%", "skip: dry_run", "not simulated"):
        assert label in picture


def test_the_agent_itself_imports_neither_rich_nor_matplotlib():
    code = "import sys; sys.modules['rich'] = sys.modules['matplotlib'] = None; import agent.cli.run, agent.wiring"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
