import gzip
import os
import pickle
from collections import Counter, OrderedDict, UserDict, defaultdict
from functools import reduce
from itertools import count as naturals
from itertools import islice
from operator import or_
from types import MappingProxyType

import pytest

from mrpipe import (
    Sequential,
    Source,
    UsageError,
    WriteError,
    cogroup,
    concat,
    fanout,
    folds,
    increment,
    map_values,
    mapper,
    mapreducer,
    pipeline,
    read_text,
    to_jsonl,
)
from mrpipe.testing import check

TEXT = {1: "to be or", 2: "not to be"}
COUNTS = [("to", 2), ("be", 2), ("or", 1), ("not", 1)]


def words(_, line):
    return [(word, 1) for word in line.split()]


def same(key, value):
    return [(key, value)]


count = mapreducer(words, folds.sum)
add_one = map_values(lambda n: n + 1)


@pytest.mark.parametrize(
    "kind",
    [dict, OrderedDict, Counter, UserDict, MappingProxyType, lambda d: defaultdict(str, d)],
)
def test_any_mapping_stands_for_a_source(kind):
    source = kind(TEXT) | count
    assert isinstance(source, Source)
    assert list(source) == list(source) == COUNTS


def test_nothing_runs_until_it_is_read_and_it_composes_further():
    calls = []
    source = TEXT | map_values(calls.append) | map_values(str) | (lambda d: {"n": len(d)}) | add_one
    assert calls == []
    assert source.preview() == {"n": 3}
    assert (dict | count)(TEXT) == dict(COUNTS)


def test_it_streams_the_jobs_records_on_every_executor(tmp_path, executor):
    lines = [f"w{n % 700} w{n % 11}" for n in range(20_000)]
    (tmp_path / "a.txt").write_text("\n".join(lines))
    for data in (read_text(tmp_path / "a.txt"), dict(enumerate(lines))):
        for job in (map_values(len), count | add_one, fanout(a=count, b=map_values(len))):
            assert list(data | job.on(executor)) == list(job(data).items())
    assert list(TEXT | mapper(words).on(executor)) == words(0, "to be or not to be")


def test_as_an_input_it_joins_the_run(executor):
    def seen(line):
        increment("seen")
        return line.lower()

    run = count.run({**TEXT, 3: None} | map_values(seen), executor=executor, skip=1)
    assert list(run.result.items()) == COUNTS
    assert [stage.records for stage in run.stages] == [3, 2]
    assert (run.counters, [each.key for each in run.skipped]) == ({"seen": 2}, [3])


def test_it_runs_where_the_job_that_reads_it_runs_unless_it_is_tied(processes):
    where, copy = map_values(lambda _: os.getpid()), map_values(int).on(processes)
    here = {1: os.getpid()}
    assert copy({1: 1} | where) != here
    assert pipeline()({1: 1} | where, executor=processes) != here
    assert copy({1: 1} | where.on(Sequential())) == here


def test_a_side_that_two_joins_read_is_computed_once(executor):
    join = cogroup(a=same, b=same)
    sides = {"a": iter(TEXT.items()) | count, "b": concat({"or": 5}, {"or": 5} | add_one)}
    run = fanout(x=join, y=join).run(sides, executor=executor)
    assert run.result["x"] == run.result["y"]
    assert run.result["x"]["or"] == {"a": [1], "b": [5, 6]}
    assert len(run.stages) == 4


def test_concat_reads_each_kind_of_input_in_order(tmp_path, executor):
    (tmp_path / "a.txt").write_text("c\nd")
    inputs = {1: "a"}, iter([(1, "b")]), {}, read_text(tmp_path / "a.txt"), TEXT | count
    gather = mapreducer(lambda _, value: [("all", value)], folds.collect)
    assert gather(concat(*inputs), executor=executor) == {"all": [*"abcd", 2, 2, 1, 1]}
    assert gather(concat(), executor=executor) == {}


def test_long_chains_run_pickle_and_print():
    deep = reduce(or_, [add_one] * 1200, {"n": 0})
    wide = reduce(concat, [{n: n} for n in range(1200)])
    assert list(pickle.loads(pickle.dumps(deep))) == [("n", 1200)]
    assert list(wide) == [(n, n) for n in range(1200)]
    assert len(repr(deep) + repr(wide)) < 1000


def test_an_iterator_is_never_read_again_as_if_it_were_empty():
    source = iter(TEXT.items()) | count
    assert list(source) == COUNTS
    with pytest.raises(UsageError, match="used up"):
        list(source)


def test_it_reads_only_a_little_ahead(tmp_path, executor):
    endless = enumerate(naturals()) | add_one.on(executor)
    assert list(islice(endless, 100)) == [(n, n + 1) for n in range(100)]
    (tmp_path / "a.txt").write_text("1\n" * 500_000 + "bad\n")
    numbers = read_text(tmp_path / "a.txt") | map_values(int).on(executor)
    assert list(numbers.preview(3).values()) == [1, 1, 1]
    assert next(iter(numbers))[1] == 1
    assert ({1: "1", 2: "bad"} | map_values(int).on(executor)).preview(1) == {1: 1}


def test_a_large_compressed_file_is_streamed_too(tmp_path):
    lines = [os.urandom(500).hex() for _ in range(10_000)]
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress("\n".join(lines).encode(), 1))
    seen = []
    records = iter(read_text(tmp_path / "a.txt.gz") | map_values(seen.append))
    next(records)
    assert len(seen) < 100
    assert len(list(records)) == len(lines) - 1 and seen == lines


def test_an_error_names_its_stage_and_line(tmp_path):
    (tmp_path / "a.txt").write_text("1\nbad\n")
    with pytest.raises(ValueError, match=r"(?s)map_values\(int\).*line 2"):
        list(read_text(tmp_path / "a.txt") | map_values(int))


def test_an_abandoned_iterator_leaves_no_files(tmp_path):
    job = mapreducer(same, folds.collect).on(Sequential(store=tmp_path))
    records = iter({n: n for n in range(5000)} | job)
    assert next(records) == (0, [0])
    assert any(path.is_file() for path in tmp_path.rglob("*"))
    del records
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_an_output_never_lands_on_its_files(tmp_path):
    written = count.run(TEXT, into=to_jsonl(tmp_path / "out")).result
    before = list(written)
    nested = {"a": written | map_values(str)} | cogroup(a=same)
    for source in (written | pipeline(), concat({}, written), nested):
        assert source.files() == list(written.files())
        with pytest.raises(WriteError, match="cannot write there"):
            pipeline().run(source, into=to_jsonl(tmp_path / "out", overwrite=True))
    assert list(written) == before


def test_check_takes_it_as_data():
    check(add_one, concat(TEXT | count, {"x": 1}), model=lambda d: {k: d[k] + 1 for k in d})
