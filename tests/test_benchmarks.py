"""The benchmarks' answers, at a tiny size. No time is judged here."""

import tempfile
from contextlib import ExitStack

import pytest

from benchmarks import memory, report, wide
from benchmarks.workload import LOOP, PROCESSES, SEQUENTIAL
from benchmarks.workloads import STOCK_FOLDS, WORKLOADS
from mrpipe import folds

CONTENDERS = [LOOP, SEQUENTIAL, PROCESSES]
TINY = 1 / 2000


@pytest.fixture(scope="module")
def runners(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("benchmarks")))
        patch.setattr(wide, "race", call_once)
        yield wide.start(CONTENDERS, stack)


def call_once(contenders, check, *_):
    for name, call in contenders.items():
        check(name, call())
    return list(contenders)


@pytest.mark.parametrize("name", WORKLOADS)
def test_mrpipe_gives_the_plain_loops_answer(name, runners):
    assert wide.measure(name, runners, TINY, 1) == CONTENDERS


@pytest.mark.parametrize(
    "spoil",
    [
        lambda answer: dict(list(answer.items())[1:]),
        lambda answer: dict(reversed(answer.items())),
        lambda answer: {key: value * 1.0001 for key, value in answer.items()},
    ],
)
def test_a_wrong_answer_stops_the_benchmark(spoil, runners):
    spoiled = {**runners, SEQUENTIAL: lambda *given: spoil(runners[LOOP](*given))}
    with pytest.raises(AssertionError, match="Sequential gave a wrong answer on 'read_jsonl'"):
        wide.measure("read_jsonl", spoiled, TINY, 1)


def test_every_stock_fold_has_workloads():
    assert set(STOCK_FOLDS) == set(folds.__all__)


def test_the_ten_steps_give_their_plain_loops_answer():
    lines = memory.megabyte().splitlines()[:200]
    assert memory.TEN_STEPS(enumerate(lines)) == memory.plain_loop(lines) != {}


def test_the_report_puts_the_worst_first_and_counts_those_over_target():
    times = {"quick": 0.25, "slow": 1.0}
    rows = {
        name: {"kind": "files"}
        | {size: {LOOP: 1, SEQUENTIAL: 0.5, PROCESSES: seconds} for size in wide.SIZES}
        for name, seconds in times.items()
    }
    assert [line[:2] for line in report.worst_first(rows)][1:] == [
        ("slow", "1.25"),
        ("quick", "0.36"),
    ]
    _, sequential, processes = report.verdicts(rows, "large")
    assert sequential[2:] == ("0.50", "0.90", "0.50", "1.40", "0 of 2", "yes")
    assert processes[2:] == ("0.50", "0.50", "1.00", "0.80", "1 of 2", "**no**")
