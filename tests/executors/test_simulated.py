"""`Simulated`, and through it recovery by lineage."""

import random
import threading
from collections import Counter

import pytest

from mrpipe import (
    LostBlockError,
    Simulated,
    folds,
    increment,
    iterate,
    map_concurrent,
    map_values,
    mapreducer,
    pipeline,
    read_pickle,
    read_text,
    sort_by,
    take,
    to_pickle,
)
from tests.executors.restarts import restarts
from tests.generated import exactly

DATA = {n: n / 7 for n in range(300)}


def spread(key, value):
    increment("mapped")
    if key == 13:
        raise ValueError("unlucky")
    return [((key * 7 + n) % 100 + 20, value / 3 + n) for n in range(3)]


def add(_, values):
    increment("reduced", 0.1)
    return sum(values)


step = mapreducer(spread, add, lambda _, values: sum(values))
three_stages = step | step | step


def outcome(job, data, executor=None):
    run = job.run(data, executor=executor, skip=1)
    return exactly(run.result), run.counters, [each.key for each in run.skipped]


@pytest.fixture(autouse=True)
def no_run_starts_again(request):
    with restarts() as logged:
        yield
    assert not logged or "starts_again" in request.node.name


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("given_as", [dict, lambda d: list(d.items()), lambda d: iter(d.items())])
def test_floats_counters_and_skipped_records_are_those_of_a_clean_run(seed, given_as):
    executor = Simulated(seed=seed, crashes=0.15)
    assert outcome(three_stages, given_as(DATA), executor) == outcome(three_stages, DATA)


@pytest.mark.parametrize("seed", range(3))
def test_files_sorts_takes_and_outputs_come_through_crashes(tmp_path, seed):
    (tmp_path / "n.txt").write_text("".join(f"{n}\n" for n in range(2000)))
    lines = read_text(tmp_path / "n.txt", split_bytes=500)
    totals = mapreducer(lambda _, line: [(int(line) % 301, int(line) / 3)], folds.sum)
    job = totals | sort_by(lambda _, total: -total) | take(200) | map_values(str)
    executor = Simulated(seed=seed, crashes=0.3)
    job.run(lines, executor=executor, into=to_pickle(tmp_path / "out"))
    assert list(read_pickle(tmp_path / "out")) == list(job(lines).items())
    assert list(take(50)(DATA, executor=executor).items()) == list(DATA.items())[:50]


def test_tasks_that_write_many_times_under_a_small_budget_come_through_crashes():
    job = mapreducer(lambda n, _: [(f"é{n % 900}", "ü" * 500 + str(n))], lambda _, vs: len(vs))
    data = dict.fromkeys(range(12_000))
    assert job(data, executor=Simulated(crashes=0.2, memory=1)) == job(data)


def test_a_long_loop_comes_through_crashes():
    job = iterate(step, 25)
    assert outcome(job, DATA, Simulated(crashes=0.01)) == outcome(job, DATA)


def test_when_workers_keep_dying_no_task_is_done_more_than_three_times():
    attempts = three_stages.run(DATA, executor=Simulated(crashes=1), skip=1).timeline().attempts
    done = Counter((a.stage, a.phase, a.task) for a in attempts if a.outcome == "done")
    assert max(done.values()) == 3


def test_an_iterator_too_large_to_keep_gives_an_error_and_never_starts_again():
    records = ((n, bytes(100_000)) for n in range(300))
    with pytest.raises(LostBlockError) as raised:
        mapreducer(lambda n, data: [(n % 5, len(data))], folds.sum)(
            records, executor=Simulated(crashes=1)
        )
    assert "the input is an iterator" in str(raised.value.__notes__)


def test_a_dict_too_large_to_keep_is_read_again():
    job = mapreducer(lambda n, data: [(n % 5, len(data))], folds.sum)
    data = {n: bytes(100_000) for n in range(300)}
    assert job(data, executor=Simulated(crashes=1)) == job(data)


def test_a_job_that_gives_other_output_each_time_starts_again_and_is_never_mixed():
    job = mapreducer(lambda n, _: [(n % 5, random.random())], folds.collect)
    with pytest.raises(LostBlockError, match="same output each time"):
        job(DATA, executor=Simulated(crashes=1))


def test_a_failure_is_the_one_that_a_clean_run_has():
    for seed in range(5):
        with pytest.raises(ValueError, match="unlucky") as raised:
            (map_values(abs) | mapreducer(lambda *r: [r], add) | step)(
                DATA, executor=Simulated(seed=seed, crashes=0.3)
            )
        assert "key 13" in str(raised.value.__notes__)


def test_it_runs_in_the_calling_thread_and_starts_none(monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", None)
    job = pipeline(enumerate, mapreducer(lambda *_: [(threading.get_ident(), 1)], folds.sum))
    assert job("abcdef", executor=Simulated(crashes=0.5)) == {threading.get_ident(): 6}


@pytest.mark.parametrize("wrong", [{"crashes": 2}, {"stragglers": "1"}, {"seed": None}])
def test_wrong_options_are_named(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))}= takes"):
        Simulated(**wrong)


def test_a_seed_gives_one_timeline_if_a_dict_follows_slow_calls():
    def attempts(concurrency):
        calls = map_concurrent(abs, concurrency=concurrency)  # It sets how far they read ahead.
        job = map_values(abs) | calls | dict | map_values(str)
        run = job.run(dict.fromkeys(range(40), 1), executor=Simulated(seed=1, crashes=0.2))
        return run.timeline().attempts

    assert attempts(1) == attempts(50)
