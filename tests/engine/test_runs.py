"""`job.run`: counters, skipped records and statistics. And `per_worker`."""

import enum
import gc
import logging
import math
import os
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrpipe import (
    InvalidKeyError,
    Sequential,
    Testing,
    Threaded,
    folds,
    increment,
    map_values,
    mapreducer,
    per_worker,
    read_jsonl,
)
from mrpipe.engine.collector import FewFullCollections
from tests.generated import exactly


def digits(key, text):
    increment("records")
    for digit in text:
        increment("digits")
        yield int(digit), key


def total(key, values):
    increment("groups")
    increment("tenths", 0.1)
    return sum(values)


def test_counters_add_up_exactly_over_all_phases_and_steps(executor):
    job = mapreducer(digits, total) | (lambda data: increment("steps") or data)
    run = job.run({n: str(n) for n in range(100)}, executor=executor)
    expected = {"digits": 190, "groups": 10, "records": 100, "steps": 1, "tenths": 1.0}
    assert exactly(run.counters) == exactly(expected)


def test_a_counter_outside_a_run_does_nothing():
    assert list(digits("k", "1")) == [(1, "k")]
    assert map_values(abs).run({1: 1}).counters == {}


@given(st.sets(st.integers(0, 99), max_size=6), st.integers(0, 6))
@settings(max_examples=30)
def test_skip_leaves_out_whole_records_and_one_more_fails_the_run(processes, bad, skip):
    data = {n: f"{n}x{n}" if n in bad else str(n) for n in range(100)}
    job = mapreducer(digits, folds.collect)
    clean = job.run({n: text for n, text in data.items() if n not in bad})
    with Threaded(3) as threads:
        for executor in (Sequential(), Testing(), threads, processes):
            if len(bad) > skip:
                with pytest.raises(ValueError, match="'x'") as raised:
                    job.run(data, executor=executor, skip=skip)
                assert raised.value.__notes__[0].endswith(f"key {sorted(bad)[skip]}")
            else:
                run = job.run(data, executor=executor, skip=skip)
                assert exactly((run.result, run.counters)) == exactly(
                    (clean.result, clean.counters)
                )
                skipped = [(each.key, type(each.error)) for each in run.skipped]
                assert skipped == [(n, ValueError) for n in sorted(bad)]


def test_the_allowance_is_for_the_whole_run_and_covers_parsing(executor, tmp_path):
    (tmp_path / "a.jsonl").write_text('"1"\n{broken\n"x"\n"0"\n"2"\n')
    job, source = map_values(int) | map_values(lambda n: 2 // n), read_jsonl(tmp_path / "a.jsonl")
    run = job.run(source, executor=executor, skip=3)
    assert list(run.result.values()) == [2, 1]
    assert [each.key[1] for each in run.skipped] == [4, 12, 16]
    with pytest.raises(ZeroDivisionError):
        job.run(source, executor=executor, skip=2)


def test_a_skipped_record_keeps_its_place_in_its_split(executor):
    job = mapreducer(lambda key, text: [(int(text), key)], lambda _, v: v, lambda _, v: v)
    data = dict.fromkeys(range(200), "0")
    expected = [[key for key in split if key != 100] for split in job(data)[0]]
    assert job.run(data | {100: "x"}, executor=executor, skip=1).result == {0: expected}


def test_a_record_with_an_invalid_key_can_be_skipped(executor):
    job = mapreducer(lambda _, x: [("all", 1), (x, 1)], folds.sum)
    run = job.run({"a": 1.0, "b": math.nan}, executor=executor, skip=1)
    assert run.result == {"all": 1, 1.0: 1}
    assert [type(each.error) for each in run.skipped] == [InvalidKeyError]


@pytest.mark.parametrize("kind", [OSError, MemoryError, SystemExit])
def test_some_errors_are_never_skipped(kind, executor):
    def fail(_):
        raise kind

    with pytest.raises(kind):
        map_values(fail).run({1: 1}, executor=executor, skip=10)


def test_a_reducers_failure_is_never_skipped(executor):
    with pytest.raises(ZeroDivisionError):
        mapreducer(digits, lambda k, v: 1 / 0).run({1: "1"}, executor=executor, skip=10)


def test_stages_report_what_they_did(executor):
    job = mapreducer(digits, folds.count, name="digits") | map_values(str)
    first, second = job.run(dict.fromkeys(range(1000), "123"), executor=executor).stages
    assert (first.name, first.records, first.pairs, first.results) == ("digits", 1000, 3000, 3)
    assert 3 <= first.shuffled < 600
    assert (second.name, second.records, second.pairs) == ("map_values(str)", 3, 3)
    assert (first.bytes > 0) is not executor.shares_memory
    assert first.seconds > 0
    assert first.balance >= 1


@pytest.mark.parametrize("reduce", [folds.count, lambda _, values: len(values)])
def test_a_printed_run_points_out_a_hot_key(reduce, executor):
    data = dict(enumerate(range(3000)))
    skewed = mapreducer(lambda _, n: [("hot\x1b" if n % 10 else n, 1)], reduce)
    assert r"hot key: 'hot\x1b' has 90% of the pairs" in str(skewed.run(data, executor=executor))
    even = mapreducer(lambda _, n: [(n % 3, 1)], reduce)
    assert "hot key" not in str(even.run(data, executor=executor))


def test_a_printed_run_points_out_a_straggler(processes):
    job = map_values(lambda n: time.sleep(1.5 if n == 0 else 0))
    run = job.run(dict(enumerate(range(40))), executor=processes)
    assert "straggler: the split of record 0 took" in str(run)


def test_per_worker_builds_once_in_each_worker(executor):
    resource = per_worker(lambda: (threading.Lock(), os.urandom(8)))

    def use(_):
        time.sleep(0.002)
        return (os.getpid(), threading.get_ident()), resource()[1]

    runs = [map_values(use)(enumerate(range(60)), executor=executor) for _ in range(2)]
    seen = {pair for run in runs for pair in run.values()}
    assert len(seen) == len({worker for worker, _ in seen}) == len({value for _, value in seen})


def test_a_worker_lets_go_of_a_value_when_the_caller_has(processes, tmp_path):
    class Model:
        def __del__(self):
            (tmp_path / "freed").touch()

    def use_once():
        model = per_worker(Model)
        map_values(lambda _: model() and None)({1: 1}, executor=processes)

    use_once()
    gc.collect()
    map_values(time.sleep)(dict.fromkeys(range(8), 0.05), executor=processes)
    assert (tmp_path / "freed").exists()


def test_logs_carry_the_runs_id(caplog):
    with caplog.at_level(logging.INFO, "mrpipe"):
        run = map_values(abs).run({1: 1})
    assert [record.run_id for record in caplog.records] == [run.id]
    assert f"run {run.id}: stage 1 (map_values(abs))" in caplog.text


@pytest.mark.parametrize("switch", [gc.enable, gc.disable])
def test_the_collector_is_left_as_it_was_found(switch, executor):
    switch()
    try:
        before = gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()
        mapreducer(digits, total)({n: str(n) for n in range(500)}, executor=executor)
        assert (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()) == before
    finally:
        gc.enable()


def test_overlapping_runs_of_two_sizes_leave_the_collector_as_it_was():
    before, small, large = gc.get_threshold(), FewFullCollections(), FewFullCollections(10**9)
    for first, second in (small, large), (large, small):
        first.__enter__()
        with second:
            first.__exit__(None)
        assert gc.get_threshold() == before


def test_a_counter_takes_any_string_and_only_a_finite_number(executor):
    Names = enum.StrEnum("Names", ["seen"])
    run = map_values(lambda n: increment(Names.seen, n)).run({1: 2}, executor=executor)
    assert exactly(run.counters) == exactly({"seen": 2})
    for amount in ("3", math.nan):
        with pytest.raises(TypeError, match="finite number"):
            increment("seen", amount)


def test_a_class_that_travels_by_value_is_not_copied_into_each_block(processes):
    table = "x" * 100_000

    class Entry:
        def look_up(self):
            return len(table)

    job = mapreducer(lambda n, given: [(n, given), (n, Entry())], lambda _, entries: entries)
    job |= map_values(lambda entries: [(type(entry), entry.look_up()) for entry in entries])
    run = job.run({n: Entry() for n in range(200)}, executor=processes)
    assert run.result == dict.fromkeys(range(200), [(Entry, 100_000)] * 2)
    assert sum(stage.bytes for stage in run.stages) < len(table)
