import gzip
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrpipe.errors import ReadError, UsageError
from mrpipe.io.formats.parquet import read_parquet
from tests.io.helpers import by_splits, saved, table_rows, values

N, X = pc.field("n"), pc.field("x")
FILTERS = [
    (None, lambda n, x: True),
    (N > 1, lambda n, x: n is not None and n > 1),
    (N.is_null(), lambda n, x: n is None),
    (~N.isin([1, 2]), lambda n, x: n not in (1, 2)),
    (N.isin([None, 3]), lambda n, x: n in (None, 3)),
    (X != 1, lambda n, x: x != 1),
    ([("n", "=", 2), ("x", "<", 2)], lambda n, x: n == 2 and x < 2),
]


@settings(max_examples=100)
@given(
    st.lists(st.tuples(st.sampled_from([None, 1, 2, 3]), st.sampled_from([1.0, float("nan")]))),
    st.integers(1, 5),
    st.integers(1, 900),
    st.sampled_from(FILTERS),
)
def test_rows_and_batches_are_those_that_pass_with_their_own_index(rows, group, size, test):
    where, passes = test
    schema = pa.schema({"n": pa.int64(), "x": pa.float64(), "i": pa.int64()})
    table = pa.Table.from_pylist(
        [{"n": n, "x": x, "i": i} for i, (n, x) in enumerate(rows)], schema
    )
    pq.write_table(table, "a", row_group_size=group)
    source = read_parquet("a", ["i"], where, split_bytes=size)
    expected = [(("a", i), {"i": i}) for i, row in enumerate(rows) if passes(*row)]
    assert by_splits(source) == list(source) == expected
    assert table_rows(source.batches()) == [row for _, row in expected]
    assert all(key[1] == batch["i"][0].as_py() for key, batch in source.batches())


def test_one_row_group_is_shared_out_and_its_batches_ignore_split_bytes():
    pq.write_table(pa.table({"n": range(40_000)}), "a")
    assert len(read_parquet("a").splits()) == 16
    assert [row["n"] for _, row in by_splits(read_parquet("a"))] == list(range(40_000))
    batches = list(read_parquet("a").batches())
    assert len(batches) > 8
    for size in 1, 50_000:
        assert by_splits(read_parquet("a", split_bytes=size).batches()) == batches


def test_a_row_group_that_statistics_rule_out_is_not_read():
    pq.write_table(pa.table({"n": [1, 2]}), "a", row_group_size=1)
    data = bytearray(Path("a").read_bytes())
    data[4:20] = b"\xff" * 16
    saved("a", data)
    assert values(read_parquet("a", where=N > 1)) == [{"n": 2}]
    with pytest.raises(ReadError, match="damaged"):
        list(read_parquet("a"))


def test_columns_come_in_the_order_asked_and_pandas_keeps_whole_numbers():
    pq.write_table(pa.table({"a.b": [2**62 + 1, None], "c": [True, None], "d": [0, 0]}), "a")
    [(_, frame)] = read_parquet("a", ["c", "a.b"]).batches("pandas")
    assert frame.to_dict("list") == {"c": [True, None], "a.b": [2**62 + 1, None]}
    assert list(frame) == ["c", "a.b"]


def test_a_compressed_file_is_read():
    pq.write_table(pa.table({"n": [1]}), "a")
    assert values(read_parquet(saved("a.gz", gzip.compress(Path("a").read_bytes())))) == [{"n": 1}]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"columns": ["m"]}, ReadError, r"a has no columns named 'm'.*\('n',\)"),
        ({"where": X > 1}, ReadError, "a: where="),
        ({"where": N == "x"}, ReadError, "a: where="),
        ({"where": N + 1}, ReadError, "a: where="),
        ({"where": "n > 1"}, UsageError, "where="),
        ({"where": lambda row: True}, UsageError, "where="),
        ({"columns": "n"}, UsageError, "columns="),
    ],
)
@pytest.mark.parametrize("group", [1, 2])
def test_a_wrong_column_or_filter_is_named(options, error, message, group):
    pq.write_table(pa.table({"n": [1, 2]}), "a", row_group_size=group)
    with pytest.raises(error, match=message):
        list(read_parquet("a", **options))


@pytest.mark.parametrize("length", [0, 3, -5])
def test_a_truncated_file_is_an_error_that_names_it(length):
    pq.write_table(pa.table({"n": [1]}), "a")
    with pytest.raises(ReadError, match=r"^b is truncated"):
        by_splits(read_parquet(saved("b", Path("a").read_bytes()[:length])))


def test_a_date_past_pythons_last_is_an_error_in_rows_only():
    pq.write_table(pa.table({"day": pa.array([10**8], pa.date32())}), "a")
    assert len(list(read_parquet("a").batches())) == 1
    with pytest.raises(ReadError, match="a has a value that Python cannot hold"):
        list(read_parquet("a"))
