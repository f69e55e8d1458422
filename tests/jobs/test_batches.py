"""`map_batches` is `map_values` in full batches, whose edges no executor can move."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from mrpipe import (
    Sequential,
    Testing,
    Threaded,
    UsageError,
    concat,
    fanout,
    filter_items,
    folds,
    increment,
    join,
    map_batches,
    map_values,
    mapper,
    mapreducer,
    read_jsonl,
    to_pickle,
)
from tests.generated_joins import PADDING, same

SIZE = 4
#: Gives each record the first value and the length of its batch.
edges = map_batches(lambda values: [(values[0], len(values))] * len(values), SIZE)


def files(folder, count, lines, **options):
    for n in range(count):
        numbers = range(n * lines, (n + 1) * lines)
        (folder / f"{n:03}.jsonl").write_text("".join(f"{i}\n" for i in numbers))
    return read_jsonl(folder / "*.jsonl", **options)


INPUTS = {
    "a short dict": lambda _: {n: n for n in range(90)},
    "a long dict": lambda _: {n: n for n in range(2500)},
    "an iterator": lambda _: ((n, n) for n in range(90)),
    "a concat": lambda _: concat(*({n: n} for n in range(90))),
    "a shuffle": lambda _: {n: n for n in range(200)} | mapreducer(same, folds.sum),
    "tiny files": lambda folder: files(folder, 90, 1),
    "long splits": lambda folder: files(folder, 1, 2700, split_bytes=1500),
}
BEFORE = {
    "map_values": map_values(abs),
    "a filter": filter_items(lambda _, n: n % 3 == 0),
    "a join": join(dict([(0, 0), PADDING]), lambda n: n % 2, how="semi"),
}


@pytest.mark.parametrize("before", BEFORE)
@pytest.mark.parametrize("input", INPUTS)
def test_nearly_all_batches_are_full_and_the_same_everywhere(processes, tmp_path, input, before):
    job, make = BEFORE[before] | edges, INPUTS[input]
    result = job(make(tmp_path))
    lengths = [length for _, length in set(result.values())]
    assert list(result) == list(BEFORE[before](make(tmp_path)))
    assert max(lengths) == SIZE and lengths.count(SIZE) >= 0.85 * len(lengths)
    assert job(make(tmp_path), executor=Sequential(memory=1)) == result
    with Threaded(3) as threads:
        assert fanout(a=job, b=dict)(make(tmp_path), executor=threads)["a"].keys() == result.keys()
        assert job(make(tmp_path), executor=threads) == result
    written = job.run(make(tmp_path), executor=processes, into=to_pickle(tmp_path / "out"))
    assert dict(written.result) == result


def test_testing_makes_the_same_batches():
    data = {n: n for n in range(10)}
    expected = {n: (n - n % 4, 4 if n < 8 else 2) for n in data}
    assert edges(data, executor=Testing()) == edges(data) == expected


def test_long_splits_store_nothing_before_the_batches(processes, tmp_path):
    job = filter_items(lambda _, n: n % 2) | edges | mapreducer(lambda _, v: [(0, 1)], folds.sum)
    run = job.run(INPUTS["long splits"](tmp_path), executor=processes)
    assert [(s.records, s.bytes) for s in run.stages[:2]] == [(2700, 0), (1350, 0)]


def inverses(values):
    increment("values", len(values))
    return [1 / value for value in values]


def test_a_failure_is_that_of_its_record_and_skip_leaves_out_that_record_alone(executor):
    data, job = {"a": 1, "b": 0, "c": 2, "d": 4}, map_batches(inverses, 3)
    with pytest.raises(ZeroDivisionError) as raised:
        job(data, executor=executor)
    assert "key 'b'" in raised.value.__notes__[0] and not raised.value.__notes__[0].endswith("()")
    run = job.run(data, executor=executor, skip=1)
    assert (run.result, run.counters) == ({"a": 1, "c": 0.5, "d": 0.25}, {"values": 3})
    assert [(each.key, each.value) for each in run.skipped] == [("b", 0)]


@pytest.mark.parametrize("last", [map_batches(inverses, 4), edges | map_values(lambda v: 1 / v[0])])
def test_a_failure_names_its_line_though_the_batch_has_read_ahead(tmp_path, last):
    job = mapper(lambda _, n: [(n, n - 4)]) | last
    with pytest.raises(ZeroDivisionError) as raised:
        job(INPUTS["long splits"](tmp_path))
    assert "line 5)" in raised.value.__notes__[0]


def test_an_error_that_no_record_causes_alone_is_never_skipped(executor):
    job = map_batches(lambda values: [1 / (2 - len(values)) for _ in values], 2)
    with pytest.raises(ZeroDivisionError):
        job.run({"a": 1, "b": 2, "c": 3}, executor=executor, skip=9)


@pytest.mark.parametrize(
    ("f", "returned"),
    [(lambda v: v[:1], "1 result"), (lambda v: None, "None"), (set, "{1, 2}"), (sum, "3")],
)
def test_a_wrong_number_of_results_is_an_error_even_with_skip(executor, f, returned):
    with pytest.raises(UsageError, match=f"a batch of 2 values, and returned {returned}."):
        map_batches(f, 2).run({"a": 1, "b": 2, "c": 3}, executor=executor, skip=9)


def test_results_may_be_an_array_or_a_generator(executor):
    job = map_batches(np.sqrt, 2) | map_batches(lambda values: (int(v) for v in values), 5)
    assert job({"a": 4, "b": 9, "c": 16}, executor=executor) == {"a": 2, "b": 3, "c": 4}
    assert job({}, executor=executor) == {}


@pytest.mark.parametrize("size", [0, 2.5, None])
def test_a_size_is_a_positive_int(size):
    with pytest.raises(UsageError, match="size of 1 or more"):
        map_batches(list, size)


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table])
def test_a_table_is_refused_even_with_as_many_columns_as_values(table):
    with pytest.raises(UsageError, match=r"returned a (DataFrame|Table)\..*to_dict"):
        map_batches(lambda values: table({"a": values, "b": values}), 2)({1: 1, 2: 2})
