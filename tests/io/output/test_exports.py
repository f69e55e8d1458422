import csv
import enum
import json
import os
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mrpipe import WriteError, read_csv, read_parquet, to_csv, to_jsonl, to_parquet
from tests.io.formats.test_jsonl import JSON
from tests.io.helpers import values, written

EXPORTS = [to_jsonl, to_csv, to_parquet]
few = settings(max_examples=40)


def halves(pairs):
    return [part for part in (pairs[:2], pairs[2:]) if part]


@few
@given(st.lists(st.tuples(JSON, JSON), max_size=4))
@example([(None, float("inf"))])
def test_jsonl_reads_back_exactly_or_refuses_an_infinity(pairs):
    rows = [{"key": k, **(v if isinstance(v, dict) else {"value": v})} for k, v in pairs]
    sink = to_jsonl("out", overwrite=True)
    if "Infinity" in json.dumps(rows):
        with pytest.raises(WriteError, match=r"has no -?inf"):
            written(sink, *halves(pairs))
    else:
        assert repr(values(written(sink, *halves(pairs)))) == repr(rows)


@few
@given(st.lists(st.text('ab ,;"\r\n\0é') | st.none() | st.floats() | st.dates(), max_size=4))
def test_csv_reads_back_as_text(items):
    texts = ["" if item is None else str(item) for item in items]
    rows = [{"key": str(n), "value": "'" * t.startswith("\r") + t} for n, t in enumerate(texts)]
    assert values(written(to_csv("out", overwrite=True), *halves(list(enumerate(items))))) == rows


COLUMNS = [
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False),
    st.text(),
    st.binary(),
    st.dates(),
    st.datetimes(),
    st.datetimes(timezones=st.just(UTC)),
    st.times(),
    st.timedeltas(timedelta(-9999), timedelta(9999)),
    st.decimals(-(10**9), 10**9, places=3) | st.decimals(-99, 99, places=12),
    st.lists(st.none() | st.integers(0, 9)),
    st.lists(st.fixed_dictionaries({"a": st.none() | st.text()})),
]


@settings(max_examples=80)
@given(st.sampled_from(COLUMNS).flatmap(lambda kind: st.lists(st.none() | kind, max_size=4)))
def test_parquet_reads_back_equal_values(items):
    result = values(written(to_parquet("out", overwrite=True), *halves(list(enumerate(items)))))
    assert result == [{"key": key, "value": item} for key, item in enumerate(items)]
    assert [type(row["value"]) for row in result] == list(map(type, items))


@pytest.mark.parametrize("export", EXPORTS)
def test_pandas_and_duckdb_read_parts_whose_fields_and_numbers_differ(export):
    written(export("out"), [("a", {"n": 1, "s": None})], [("b,\n", {"n": 2.5, "s": "é", "t": 7})])
    suffix = export.__name__.removeprefix("to_")
    found = duckdb.sql(f"select key, n, s, t from 'out/*.{suffix}' order by key").fetchall()
    assert found == [("a", 1, None, None), ("b,\n", 2.5, "é", 7)]
    read = {"jsonl": lambda p: pd.read_json(p, lines=True), "csv": pd.read_csv}.get(suffix)
    parts = sorted(Path("out").glob("part-*"))
    frame = pd.concat(map(read, parts)) if read else pd.read_parquet("out")
    assert frame[["key", "n"]].values.tolist() == [["a", 1], ["b,\n", 2.5]]


@pytest.mark.parametrize("export", EXPORTS)
def test_an_empty_result_reads_back_empty(export):
    assert values(written(export("out"))) == []
    suffix = export.__name__.removeprefix("to_")
    assert duckdb.sql(f"select count(*) from 'out/*.{suffix}'").fetchall() == [(0,)]


@pytest.mark.parametrize("export", [to_jsonl, to_parquet])
def test_tuples_numpy_values_and_subclasses_are_written_as_plain_values(export):
    colour = enum.StrEnum("Colour", ["red"]).red
    value = {"n": np.int64(3), "x": np.float32(0.5), "a": np.arange(2), "c": colour, "t": (1, 2)}
    expected = {"key": 7, "n": 3, "x": 0.5, "a": [0, 1], "c": "red", "t": [1, 2]}
    assert repr(values(written(export("out"), [(7, value)]))) == repr([expected])


@pytest.mark.parametrize(
    ("export", "good", "bad"),
    [
        *[(e, 1, bad) for e in EXPORTS for bad in (object(), {(1,): 2}, {"key": 1}, "\ud800")],
        *[(e, 1, bad) for e in (to_csv, to_parquet) for bad in ({1}, {1: 2})],
        (to_jsonl, 1, [float("nan")]),
        (to_jsonl, 1, b"x"),
        (to_jsonl, 1, {"a": {1: 2, "1": 3}}),
        (to_csv, 1, [1]),
        (to_csv, 1, b"x"),
        (to_csv, 1, {" ": 1}),
        (to_parquet, 1, "1"),
        (to_parquet, 0.5, True),
        (to_parquet, b"x", "x"),
        (to_parquet, 1, 2**63),
        (to_parquet, 0.5, 2**53 + 1),
        (to_parquet, [1], ["x"]),
        (to_parquet, None, [{}]),
        (to_parquet, date(2021, 3, 4), datetime(2021, 3, 4, 5)),
        (to_parquet, datetime(2021, 3, 4), datetime(2021, 3, 4, tzinfo=UTC)),
        (to_parquet, time(1), time(1, tzinfo=UTC)),
        (to_parquet, None, pd.Timestamp(1)),
        (to_parquet, None, timedelta.max),
        (to_parquet, Decimal(1), Decimal("NaN")),
        (to_parquet, Decimal(1), Decimal("Infinity")),
        (to_parquet, Decimal(1), Decimal(10**40)),
        (to_parquet, Decimal(1), 2**63),
        (to_parquet, Decimal(1), 0.5),
        (to_jsonl, 1, pd.Series([1, 2], ["a", "a"])),
        (to_csv, 1, pd.DataFrame({"n": [1]}, pd.Index([2], name="n"))),
    ],
)
def test_a_value_that_a_format_cannot_hold_is_an_error_naming_its_key(export, good, bad):
    with pytest.raises(WriteError, match="key 'culprit'"):
        written(export("out"), [("a", good)], [("b", good), ("culprit", bad), ("c", good)])
    assert os.listdir() == []


def test_a_row_that_would_vanish_from_a_csv_file_is_an_error():
    with pytest.raises(WriteError, match="key '': its row would be blank"):
        written(to_csv("out"), [("", None)])


def test_a_header_that_would_vanish_from_a_csv_file_is_an_error():
    with pytest.raises(WriteError, match="blank header"):
        written(to_csv("out", key=None), [(1, {"": 1})])


def test_formulas_stay_text_and_numbers_stay_numbers():
    formulas = ["=1+1", "+1+1", "-1+1", "-1,1+A1", "@SUM(A1)", "\t=1", " =1"]
    others = [-1, -0.5, "-1", "-.5", "-1.200,30", "a=b", "'x"]
    written(to_csv("out"), [(cell, {"=name": cell}) for cell in formulas + others])
    with open("out/part-00000.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["key", "'=name"]
    assert rows == [[cell] * 2 for cell in [f"'{text}" for text in formulas] + [*map(str, others)]]
    assert len(values(read_csv("out"))) == len(rows)


def test_a_field_that_would_be_quoted_into_another_ones_name_is_refused():
    with pytest.raises(WriteError, match=r"'=a' and \"'=a\" under one name"):
        written(to_csv("out"), [(1, {"=a": 1})], [(2, {"'=a": 2})])
    assert not os.path.exists("out")


@pytest.mark.parametrize("export", [to_csv, to_parquet])
@pytest.mark.parametrize(("parts", "fields"), [(1, 1), (5, 2**12)])
def test_dicts_keyed_by_data_are_refused_past_the_column_limit(export, parts, fields):
    pairs = [(n, {f"word {n} {m}": 1 for m in range(fields)}) for n in range(2**14 // fields + 1)]
    with pytest.raises(WriteError, match="at most 16,384 columns"):
        written(export("out"), *(pairs[n::parts] for n in range(parts)))
    assert not os.path.exists("out")


def test_rows_that_share_few_fields_keep_their_values():
    pairs = [(0, {"a": 1}), (1, {"b": "x"}), (2, {"c": True}), (3, {"a": 0.5}), (4, {"d": None})]
    blank = dict.fromkeys("abcd")
    expected = [{"key": key, **blank, **value} for key, value in pairs]
    assert values(written(to_parquet("out"), pairs)) == expected


@pytest.mark.parametrize("url", ["memory://out[1]", "memory://out?", "memory://out*"])
def test_a_url_that_looks_like_a_glob_is_refused(url):
    with pytest.raises(WriteError, match="glob"):
        to_jsonl(url).open()


@pytest.mark.parametrize("single", [False, True])
def test_an_empty_result_reads_back_with_the_columns_that_its_rows_would_have(single):
    written(to_csv("a", key=("x", "y"), single=single))
    written(to_parquet("b", single=single))
    assert values(read_csv("a", {"x": int, "n": float})) == []
    assert values(read_parquet("b", ["n"], where=[("key", ">", 1)])) == []


@pytest.mark.parametrize("export", EXPORTS)
def test_the_missing_values_of_pandas_are_none(export):
    found = values(written(export("out"), [(0, {"a": pd.NaT, "b": pd.NA})]))
    assert found == values(written(export("none"), [(0, {"a": None, "b": None})]))


@pytest.mark.parametrize("cut", [0, 1, 2])
def test_whole_numbers_among_decimals_are_decimals(cut):
    pairs = list(enumerate([0, Decimal("1.50"), 10**18]))
    found = values(written(to_parquet("out"), pairs[:cut], pairs[cut:]))
    assert [str(row["value"]) for row in found] == ["0.00", "1.50", f"{10**18}.00"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["a", "b"], {"a": 5, "b": 6}),
        ([2023, 2024], {"2023": 5, "2024": 6}),
        (pd.Index([0, 1], name="class"), {"0": 5, "1": 6}),
        (pd.period_range("2024-01", periods=2, freq="M"), {"2024-01": 5, "2024-02": 6}),
        (None, [5, 6]),
    ],
)
def test_a_series_keeps_its_labels_in_json(labels, expected):
    found = values(written(to_jsonl("out"), [(0, pd.Series([5, 6], labels))]))
    assert found == [{"key": 0, "value": expected}]
