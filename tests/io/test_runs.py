"""Sources and writers in whole runs."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrpipe import (
    ParseError,
    Processes,
    ReadError,
    WriteError,
    folds,
    map_values,
    mapper,
    mapreducer,
    read_csv,
    read_jsonl,
    read_text,
    to_csv,
    to_jsonl,
    to_parquet,
    to_pickle,
)
from tests.io.helpers import contents, saved

same = map_values(lambda value: value)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from("abé"), st.floats(-1e16, 1e16))), st.integers(1, 60))
def test_where_a_file_is_split_changes_no_answer(rows, size):
    saved("a.csv", "k,x\n" + "".join(f'{k},"{x!r}\n"\n' for k, x in rows))
    fold = folds.together(total=folds.sum, seen=folds.collect)
    job = mapreducer(lambda _, row: [(row["k"], row["x"])], fold)
    expected = job({n: {"k": k, "x": x} for n, (k, x) in enumerate(rows)})
    assert repr(job(read_csv("a.csv", {"k": str, "x": float}, split_bytes=size))) == repr(expected)


@pytest.mark.parametrize(
    ("writer", "record"),
    [
        (to_pickle, lambda n: n / 2),
        (to_jsonl, lambda n: {"key": n, "value": n / 2}),
        (to_csv, lambda n: {"key": str(n), "value": str(n / 2)}),
        (to_parquet, lambda n: {"key": n, "value": n / 2}),
    ],
)
def test_workers_write_a_result_that_reads_back_in_order(executor, writer, record):
    keys = range(2500, 0, -1)
    run = same.run({n: n / 2 for n in keys}, executor=executor, into=writer("out"))
    assert list(same(run.result, executor=executor).values()) == list(map(record, keys))
    assert list(same.run({}, executor=executor, into=writer("none")).result) == []


def test_skip_leaves_out_bad_rows_but_not_broken_quoting(executor):
    source = read_csv(saved("a.csv", "n\n1\nx\n2,2\n3\n"), {"n": int})
    run = same.run(source, executor=executor, skip=2)
    assert list(run.result.values()) == [{"n": 1}, {"n": 3}]
    assert [each.key for each in run.skipped] == [("a.csv", 4), ("a.csv", 6)]
    with pytest.raises(ParseError, match="line 4"):
        same.run(source, executor=executor, skip=1)
    with pytest.raises(ReadError, match="line 3"):
        same.run(read_csv(saved("a.csv", 'n\n1\n"2\n3\n')), executor=executor, skip=9)


def test_a_failed_run_leaves_no_folder_or_the_old_result(executor):
    data = {n: 1j if n == 2400 else n for n in range(2500)}
    with pytest.raises(WriteError, match="key 2400"):
        same.run(data, executor=executor, into=to_jsonl("out"))
    assert os.listdir() == []
    same.run({1: 2}, into=to_jsonl("out"))
    before = contents("out")
    with pytest.raises(WriteError, match="key 2400"):
        same.run(data, executor=executor, into=to_jsonl("out", overwrite=True))
    with pytest.raises(WriteError, match="This run reads"):
        same.run(read_jsonl("out"), executor=executor, into=to_jsonl("out", overwrite=True))
    assert contents("out") == before


def test_a_worker_that_dies_while_writing_its_part_repeats_no_row():
    mark = Path("died").absolute()

    class Fatal(Mapping):
        """An empty row. The first writer to look at it dies."""

        __getitem__ = __len__ = None

        def keys(self):
            if not mark.exists():
                mark.touch()
                os._exit(1)
            return []

        def __iter__(self):
            return iter(self.keys())

    with Processes(1):
        job = mapper(lambda key, value: [(key, Fatal() if key == 2400 else value)])
        job.run(dict.fromkeys(range(2500)), into=to_jsonl("out"))
    assert mark.exists()
    assert [row["key"] for _, row in read_jsonl("out")] == list(range(2500))
    assert len(list(read_text("out/*"))) == 2500


def test_a_chained_url_is_read_by_workers_and_written_out(executor):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.txt", "x\ny\n")
    source = read_text(f"zip://a.txt::{Path('a.zip').absolute()}", split_bytes=9)
    run = same.run(source, executor=executor, into=to_pickle("out"))
    assert [line for _, line in run.result] == ["x", "y"]


@pytest.mark.parametrize("as_", ["arrow", "pandas"])
def test_every_executor_sees_the_same_batches(executor, as_):
    source = read_csv(saved("a.csv", "n\n" + "1234567\n" * 5000), {"n": int}).batches(as_)
    sizes = map_values(len)(source, executor=executor)
    assert sizes == {("a.csv", 2): 2048, ("a.csv", 16386): 2048, ("a.csv", 32770): 904}
