"""A sort, as the caller drives it.

Its first pass writes sorted runs. Usually that is all: whatever reads the result merges the range
that it needs. Runs are merged beforehand only if they are too many to have open at once, or if a
comparison might fail, so that the sort itself fails and not some later step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain
from time import perf_counter

from mrpipe.engine.interpreter import Interpreter, node_function
from mrpipe.engine.passes import Mapped, ReadyPass, titled
from mrpipe.engine.scheduling.loop import Done
from mrpipe.engine.scheduling.phases import by_place
from mrpipe.engine.scheduling.runner import Phase, TaskSpec
from mrpipe.engine.shuffle.blocks import row_count
from mrpipe.engine.shuffle.runs import Run, SortedRuns, next_merges
from mrpipe.engine.stats import StageTally
from mrpipe.engine.tasks.sorting import UNSORTED, merge_task, settle_task
from mrpipe.engine.values import Dataset, Value
from mrpipe.plan.passes import Branch
from mrpipe.plan.sorting import Sort


@node_function.register
def _sort(node: Sort, interpreter: Interpreter, value: Value) -> Value:
    stage, inputs = node.stage, interpreter.inputs(value)
    tally, runner = interpreter.tally(stage), interpreter.runner(interpreter.tie)
    ready = [ReadyPass.of(each, [Branch(end=stage)], [tally]) for each in inputs]
    [mapped] = interpreter.passes.map(runner, ready)
    start = perf_counter()
    runs = _readable_runs(mapped, tally)
    count = row_count(chain(*runs))
    tally.results = count if stage.first is None else min(count, stage.first)
    tally.seconds += perf_counter() - start
    result = SortedRuns(runs, runner.tracker, stage.reverse, tally.results)
    return Dataset.of(result, interpreter.tie)


def _readable_runs(mapped: Mapped, tally: StageTally) -> Sequence[Run]:
    tracker, outputs = mapped.runner.tracker, list(chain(*mapped.outputs))
    placed = [each for output in outputs for each in output.blocks]
    if any(run == UNSORTED for run, _ in placed):
        return _settled(mapped, tally, [[block for _, block in placed]])
    runs: Sequence[Run] = [run for output in outputs for run in by_place(output.blocks)]
    del placed
    for output in outputs:  # Or the handles would outlive their blocks.
        output.blocks = []
    while groups := next_merges(runs, tracker.block_io.limit):
        tasks = _run(merge_task, mapped, tally, groups)
        if any(done.report.value for done in tasks):
            return _settled(mapped, tally, runs)
        tracker.release(chain(*runs))
        runs = _runs_of(tasks)
    return runs


def _settled(mapped: Mapped, tally: StageTally, runs: Sequence[Run]) -> Sequence[Run]:
    tasks = _run(settle_task, mapped, tally, [runs])
    mapped.runner.tracker.release(chain(*runs))
    return _runs_of(tasks)


def _run(
    task: Callable[..., None], mapped: Mapped, tally: StageTally, groups: Sequence[Sequence[Run]]
) -> list[Done]:
    specs = [
        TaskSpec(mapped.functions, (runs,), f"merge {number}", number, row_count(chain(*runs)))
        for number, runs in enumerate(groups)
    ]
    phase = Phase(tally.number, tally.name, "reduce", sum(spec.units for spec in specs), "rows")
    with titled(lambda _: tally.title):
        return mapped.runner.run(task, specs, phase)


def _runs_of(tasks: Sequence[Done]) -> list[Run]:
    return [run for done in tasks for run in by_place(done.report.blocks)]
