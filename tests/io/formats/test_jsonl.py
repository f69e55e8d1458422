import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrpipe.errors import ParseError, ReadError
from mrpipe.io.files import lines
from mrpipe.io.formats.jsonl import read_jsonl
from tests.io.helpers import by_splits, saved, table_rows, values

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


@given(st.lists(JSON, max_size=5), st.sampled_from(["\n", "\r\n", " \n\n\t"]), st.integers(1, 20))
def test_each_line_is_decoded_wherever_the_file_is_cut(items, ending, size):
    saved("a", ending.join(json.dumps(item, ensure_ascii=False) for item in items))
    assert values(read_jsonl("a", split_bytes=size)) == items


@pytest.mark.parametrize("line", ["{", "1, 2", "{} {}", "[" * 100_000, "9" * 5000], ids=len)
def test_a_line_that_is_not_one_value_is_a_parse_error(line):
    with pytest.raises(ParseError, match=r"^a, line 3, column \d"):
        list(read_jsonl(saved("a", f"1\n\n{line}\n2\n")))


def test_thousands_of_bad_lines_are_each_named():
    rejected = []
    source = read_jsonl(saved("a", "1\r\nnonsense\r\n" * 9000), split_bytes=100_000)
    kept = by_splits(source, lambda key, error: rejected.append(str(error).split(",")[1]))
    assert len(kept) == 9000
    assert rejected == [f" line {number}" for number in range(2, 18_001, 2)]


def test_a_batch_has_every_field_that_any_of_its_lines_has():
    source = read_jsonl(saved("a", '{"a": 1}\n{"a": 0.5, "b": [{"c": "x"}]}\n'))
    assert table_rows(source.batches()) == [{"a": 1, "b": None}, {"a": 0.5, "b": [{"c": "x"}]}]


@pytest.mark.parametrize("second", ['{"a": true}', '{"a": "x"}', f'{{"a": {2**53 + 1}}}', "7"])
def test_lines_that_fit_no_table_are_an_error(second):
    with pytest.raises(ReadError, match=r"a, line 1: .*without \.batches"):
        list(read_jsonl(saved("a", f'{{"a": 0.5}}\n{second}\n')).batches())


def test_naming_a_bad_line_in_every_split_takes_few_passes_over_the_file(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", 64)
    saved("a", ("1\n" * 999 + "x\n") * 50)
    read, real = [], lines.blocks
    monkeypatch.setattr(lines, "blocks", lambda *a: (read.append(len(b[1])) or b for b in real(*a)))
    rejected = []
    by_splits(read_jsonl("a", split_bytes=2000), lambda _, error: rejected.append(str(error)))
    assert [text.split(",")[1] for text in rejected] == [f" line {n}000" for n in range(1, 51)]
    assert 100_000 < sum(read) < 3 * 100_000


@pytest.mark.parametrize("shape", ['{"%d":1}\n', '{"a":{"%d":1}}\n'])
def test_a_batch_that_would_be_nearly_all_nulls_is_refused(shape):
    saved("a", (" " * 1023 + "\n") * 1024 + "".join(shape % n for n in range(7000)))
    with pytest.raises(ReadError, match="7,000 field names"):
        next(iter(read_jsonl("a").batches()))
