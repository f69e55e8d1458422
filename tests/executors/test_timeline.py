"""`run.timeline()`, on a virtual clock and on real workers."""

import os
from itertools import pairwise

import pytest
from toolz import groupby

from mrpipe import (
    Processes,
    Sequential,
    Simulated,
    Threaded,
    folds,
    iterate,
    map_values,
    mapreducer,
)

DATA = {n: n for n in range(200)}
step = mapreducer(lambda key, n: [(key * 7 % 200, n), (key // 2, 1)], folds.sum)


def timeline(executor, job=step | step):
    return job.run(DATA, executor=executor).timeline()


def test_a_seed_gives_one_history():
    executor = Simulated(seed=5, crashes=0.1, stragglers=0.1)
    assert timeline(executor).attempts == timeline(executor).attempts
    other = Simulated(seed=6, crashes=0.1, stragglers=0.1)
    assert timeline(executor).attempts != timeline(other).attempts


def test_stragglers_make_a_run_longer():
    ends = [max(a.end for a in timeline(Simulated(stragglers=p)).attempts) for p in (0, 0.2, 1)]
    assert ends[0] < ends[1] < ends[2] == pytest.approx(10 * ends[0])


@pytest.mark.parametrize("executor", [Sequential(), Threaded(2), Simulated(crashes=0.2)])
def test_each_worker_makes_one_attempt_at_a_time_and_every_phase_is_there(executor):
    with executor:
        attempts = timeline(executor).attempts
    phases = {(each.stage, each.phase) for each in attempts if each.outcome == "done"}
    assert phases == {(1, "map"), (1, "reduce"), (2, "map"), (2, "reduce")}
    for worker, own in groupby(lambda each: each.worker, attempts).items():
        assert 1 <= worker <= executor.workers
        assert all(0 <= a.start <= a.end <= b.start + 0.05 for a, b in pairwise(own))


def test_one_death_repeats_only_what_that_worker_had_done():
    for seed in range(30):
        attempts = timeline(Simulated(seed=seed, crashes=0.015)).attempts
        if len(deaths := [each for each in attempts if each.outcome == "crashed"]) == 1:
            done = [each for each in attempts if each.outcome == "done"]
            twice = groupby(lambda each: (each.stage, each.phase, each.task), done).values()
            lost = {own[0].worker for own in twice if len(own) > 1}
            assert lost <= {deaths[0].worker}
            if lost:
                return
    pytest.fail("No seed gave one death that lost blocks.")


def test_a_real_crash_is_in_the_timeline_and_in_the_printed_run(tmp_path):
    def crash_once(n):
        if n == 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)

    with Processes(2):
        run = map_values(crash_once).run(DATA)
    assert [each.outcome for each in run.timeline().attempts].count("crashed") == 1
    assert "stage 1 had 1 retry, and 1 worker died in it" in repr(run)
    assert "X the worker died" in repr(run.timeline())


def test_names_stay_text():
    def marked(key, value):
        return [(key, value)]

    marked.__name__ = '"><img src=x>\x1b[31m'
    shown = timeline(Simulated(), mapreducer(marked, folds.sum))
    assert "&quot;&gt;&lt;img" in shown.html() and "<img" not in shown.html()
    assert "\x1b" not in shown.html() + repr(shown)
    assert shown._repr_html_() == shown.html()


def test_a_large_run_gives_a_small_chart():
    shown = timeline(Simulated(2), iterate(step, 60))
    assert len(shown.attempts) > 1000
    assert len(shown.html()) < 120_000 and len(repr(shown)) < 500
    assert "and 108 later phases" in shown.html()


def test_a_run_with_no_tasks_has_an_empty_chart():
    shown = map_values(abs).run({}, executor=Simulated()).timeline()
    assert not shown.attempts and "0 attempts" in repr(shown) and "0 attempts" in shown.html()
