"""The functions inside `source | job` are checked with the job that reads it."""

import threading

import pytest
from hypothesis import strategies as st

from mrpipe import cogroup, concat, folds, join, map_values, mapper, mapreducer, sample, take, using
from mrpipe.testing import check
from tests.testing.bugs import LINES, MARKS, MEAN_OF_MEANS, holding, numbered, same, words
from tests.testing.helpers import failure
from tests.testing.lawful import FLOAT_SUM

SIZES = map_values(abs)
BOTH = cogroup(a=same, b=same)
MEANS = MARKS | MEAN_OF_MEANS


@pytest.mark.parametrize(
    ("job", "data"),
    [
        (SIZES, MEANS),
        (dict, MEANS | take(1)),
        (SIZES, concat({"other": 1}, MEANS)),
        (SIZES, iter(MARKS.items()) | MEAN_OF_MEANS),
        (BOTH, {"a": MARKS, "b": MEANS}),
        (map_values(repr), {"a": MARKS, "b": MEANS} | BOTH),
        (join(MEANS), {"all": 1}),
        (join({"a": MARKS, "b": MEANS} | BOTH), {"all": 1}),
        (using(lambda: join(MEANS)), {"all": 1}),
    ],
)
def test_an_unlawful_combiner_is_found_wherever_its_source_is_read(job, data):
    error = failure(job, data)
    assert error.rule == "combiner" and "the combiner mean" in str(error)
    assert failure(job, error.data).answers == error.answers


def test_the_records_under_a_lazy_source_are_shrunk():
    error = failure(SIZES, MEANS, processes=True)
    assert "smallest input: {0: 50, 1: 60, 2: 90} | together -> mean" in str(error)
    assert dict(error.data) == MEAN_OF_MEANS(numbered(50, 60, 90))


@pytest.mark.parametrize("processes", [False, True])
def test_what_a_lazy_source_remembers_from_an_earlier_read_is_found(processes):
    seen = set()
    source = LINES | mapper(lambda key, line: [] if line in seen else [seen.add(line) or (key, 1)])
    list(source)
    assert failure(SIZES, source, processes=processes).rule == "hidden-state"
    assert seen == set(LINES.values())


def test_its_functions_must_be_sendable_and_its_plain_steps_need_not_be():
    lock = threading.Lock()
    assert failure(dict, MARKS | mapper(holding(lock))).rule == "unpicklable"
    check(SIZES, MARKS | SIZES | (lambda data: lock and data))


def test_a_model_and_a_property_get_the_records_that_the_job_gets():
    counts = LINES | mapreducer(words, folds.sum)
    check(FLOAT_SUM, counts, holds=lambda data, _: data == dict(counts), processes=False)
    error = failure(FLOAT_SUM, counts, model=lambda data: {"all": len(data)} if data else {})
    assert error.rule == "model" and max(dict(error.data).values()) == 2


@pytest.mark.parametrize("cut", [take(3), sample(0.0001)])
def test_a_take_or_sample_of_a_large_source_is_small_enough(cut):
    check(SIZES, dict.fromkeys(range(100_001), 1) | cut | FLOAT_SUM, processes=False)


def test_a_strategy_cannot_give_a_lazy_source():
    with pytest.raises(TypeError, match="steps in the job"):
        check(SIZES, st.just(MEANS), processes=False)
