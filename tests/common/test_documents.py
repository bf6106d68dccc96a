import json
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from agent.common.documents import MAX_DEPTH, read_documents
from agent.common.errors import UserError


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("documents") / "input.yaml"

    def read(content, **limits):
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_documents(str(file), **limits)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["name: café\r\nsizes: [1, 2]\r\n", '{"name": "café",\r\n\t"sizes": [1, 2]}'])
def test_a_file_saved_on_windows_reads_the_same(read, text, encoding):
    assert read(text.encode(encoding)) == [{"name": "café", "sizes": [1, 2]}]


def test_blank_documents_keep_their_place(read):
    assert read("---\n# nothing\n---\na: 1\n---\n") == [None, {"a": 1}, None]


SCALARS = st.none() | st.booleans() | st.integers() | st.text(st.characters(codec="utf-8"))
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text("ab<=1 "), inner), max_leaves=10)


@given(VALUES)
def test_what_was_written_is_read_back(read, value):
    assert read(json.dumps(value)) == [value]
    assert read(yaml.safe_dump_all([value, [value, value]])) == [value, [value, value]]


@pytest.mark.parametrize(
    "text",
    [
        "base: &base {a: 1}\ndeep: {inner: &inner {<<: *base, a: 2}}\nuser: {b: 3, <<: *inner}",
        "x: &x {a: 1}\ny: &y {a: 2, b: 2}\nz: {<<: [*x, *y], '<<': 0}",
        "a: &n 5\n*n : [yes, 'yes', ~, '', 0x1f, 1_000, 1e3, 1.5, .inf, 2026-01-31T12:00:00Z, !!str 1, !!int '2']",
        "a: |\n  true\nb: >-\n  1\nc:\nd: !!map {}",
    ],
)
def test_merges_aliases_and_types_mean_what_they_do_to_pyyaml(read, text):
    assert read(text) == [yaml.safe_load(text)]


def test_a_merge_of_very_many_mappings_is_read(read):
    merged = ", ".join(f"{{key{number}: {number}, first: {number}}}" for number in range(30_000))
    (document,) = read(f"<<: [{merged}]")
    assert (len(document), document["first"]) == (30_001, 0)


def test_a_bare_equals_sign_is_text_as_in_the_prometheus_operators_crds(read):
    assert read("enum:\n- '!='\n- =\n") == [{"enum": ["!=", "="]}]


def test_a_key_that_is_repeated_with_the_same_value_is_read(read):
    assert read("model: a\napp: b\nmodel: a") == [{"model": "a", "app": "b"}]


def laughs(levels):
    return "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(levels))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a: 1\n---\nb: [1\nc: 2", "input.yaml, line 3, column 4: the [ that opens here lacks its ]"),
        ('a: 1\nb: "open\nc: 2\n', "line 2, column 4: the quote that opens here is not closed"),
        ("a: 'open\n---\nc: 2\n", "line 1, column 4: the quote that opens here is not closed"),
        ('a: "open\nb: 1\nc: "two"\nd: 3\n', "line 1, column 4: the quote that opens here is not closed"),
        ('a: ["open]\nb: ["two"]\n', "line 1, column 5: the quote that opens here is not closed"),
        ("a:\n  b: 1\n\tc: 2", "line 3, column 1: YAML does not allow a tab here"),
        ("a: |\n\ttext", "line 2, column 1: YAML does not allow a tab here"),
        ("a:\n    b: 1\n  c: 2", "line 3, column 3: this does not line up"),
        ("a: 1\n  b: 2", "line 2, column 4: a colon is out of place"),
        ("a: 1\nb:2\nc: 3", "line 2, column 1: this line needs a colon and a space"),
        ("image: {username}/server", "line 1, column 18: a value that begins with { or [ needs quotes"),
        ("```yaml\na: 1\n```", "line 1, column 1: this is a Markdown fence"),
        ("a:\N{NO-BREAK SPACE}1\nb: 2", "line 1, column 3: this is a no-break space"),
        ("a: @x", "line 1, column 4: a value that begins with @"),
        ('a: "C:\\models"', "use single quotes"),
        ("{{- if .Values.on }}\na: 1", "is this a template that has not been rendered?"),
        ("a: 1\nb: 2\na: 3", "line 3, column 1: 'a' is given twice"),
        ('{"a": true, "a": false}', "line 1, column 13: 'a' is given twice"),
        ("a: !!python/name:os.getcwd", "line 1, column 4"),
        ("a: !!bool maybe", "line 1, column 4: cannot read 'maybe'"),
        ("a:\n\tb: 1", "line 2, column 1: YAML does not allow a tab here; indent with spaces"),
        ("a: !Ref {b: 1}", "the tag !Ref is not supported"),
        ("a: {<<: 1}", "only mappings can be merged"),
        (b"a: 1\nb: caf\xe9 au lait", "line 2: not valid YAML: it has a control character, or was not saved as UTF-8"),
        ("a: &a [*a]", "no anchor 'a' ends before this alias"),
        ("[" * 101 + "]" * 101, "nesting limit of 100"),
        ("[" * 100_000, "nesting limit of 100"),
        ("a: &a " + "[" * 60 + "]" * 60 + "\nb: " + "[" * 60 + "*a" + "]" * 60, "nesting limit of 100"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1000}]", "aliases expand past the limit"),
        (laughs(9), "aliases expand past the limit of 1,000,000 values"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_bad_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(UserError, match=re.escape(cause)):
        read(content)


def test_input_up_to_each_limit_is_read(read):
    nested = "[" * MAX_DEPTH + "]" * MAX_DEPTH
    assert read(nested) == read(f"--- {nested}") == [json.loads(nested)]
    assert len(read(laughs(5))[0]["a5"]) == 10
    assert read("a" * 1024, max_bytes=1024) == ["a" * 1024]
    with pytest.raises(UserError, match=re.escape("size limit of 1.0 KiB")):
        read("a" * 1025, max_bytes=1024)


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(UserError, match=r"cannot read .*absent: No such file"):
        read_documents(str(tmp_path / "absent"))
