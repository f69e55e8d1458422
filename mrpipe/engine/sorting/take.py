"""`take`, as the caller drives it.

Every executor must show what one loop would that stops at the last wanted record. So tasks run in
small batches, and each stops at a quota, which is a guess at how many records will be left for it.
A task counts only if it did just what that loop would have done. Otherwise it runs again, first in
the next batch, where its quota is exact.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from time import perf_counter

from mrpipe.engine.failures import Failed, caught
from mrpipe.engine.inputs import Costly
from mrpipe.engine.interpreter import Interpreter, node_function
from mrpipe.engine.passes import PassRunner, ReadyPass, titled
from mrpipe.engine.scheduling.cuts import TaskSizer
from mrpipe.engine.scheduling.loop import Done
from mrpipe.engine.scheduling.pass_input import PassInput, Piece
from mrpipe.engine.scheduling.phases import label_of, stored_output
from mrpipe.engine.scheduling.runner import Phase, PhaseRunner, TaskSpec
from mrpipe.engine.tasks.mapping import take_task
from mrpipe.engine.tasks.report import Report
from mrpipe.engine.values import Dataset, Input, Value
from mrpipe.plan.passes import Branch
from mrpipe.plan.sorting import Take

_LONGEST_TASK = 2**16


@node_function.register
def _take(node: Take, interpreter: Interpreter, value: Value) -> Value:
    inputs: Sequence[Input] = interpreter.dataset(value).inputs
    tie = interpreter.tie_of(inputs)  # It runs with the steps before it, so that it can stop them.
    inputs = interpreter.on(tie, inputs)
    tally, runner = interpreter.tally(node.stage), interpreter.runner(tie)
    start, phase = perf_counter(), Phase(tally.number, tally.name, "map")
    taker = _Taker(interpreter.passes, runner, phase, node.count, interpreter.passes.skips_left)
    ready = [ReadyPass.of(each, [Branch()]) for each in inputs]
    tasks = list(map(taker.read, ready))
    tally.seconds = perf_counter() - start
    interpreter.passes.account(runner, ready, tasks, tally.seconds)
    outputs = [done.report.outputs[0] for own in tasks for done in own]
    tally.records = tally.pairs = tally.results = node.count - taker.wanted
    tally.maps = [[done._replace(report=_times(done)) for done in own] for own in tasks]
    return Dataset.of(stored_output(runner, outputs, False), tie)


def _times(done: Done) -> Report:
    return Report(seconds=done.report.seconds)


class _FixedSizer(TaskSizer):
    """Gives each task so many `records`. Tasks of files grow with what has been read."""

    records = 1

    def size(self, position: int, total: int | None, of_files: bool = False) -> int:
        return min(position // (2 * self._workers), 2**24) if of_files else self.records


@dataclass
class _Taker:
    """Reads inputs until no more records are `wanted`. `skips` more of them may be skipped."""

    passes: PassRunner
    runner: PhaseRunner
    phase: Phase
    wanted: int
    skips: int

    def read(self, ready: ReadyPass) -> list[Done]:
        """The tasks that count, in order."""
        if not isinstance(ready.data, Costly):
            return self._read(ready)
        ready.data.expect(self.wanted)
        tasks = self._read(ready)
        ready.data.stop()
        return tasks

    def _read(self, ready: ReadyPass) -> list[Done]:
        if not self.wanted:
            return []
        data, workers = self.passes.opened(self.runner, ready), self.runner.executor.workers
        sizer = _FixedSizer(workers, None)
        pieces = _guarded(data.whole(None) if self.runner.inline else data.pieces(None, sizer))
        counted: list[Done] = []
        waiting: list[Piece | Failed] = []
        while self.wanted:
            if waiting:  # A task that did not count is the likely end, so it runs alone.
                batch = [waiting.pop(0)]
            elif not (batch := self._next_batch(data, pieces, sizer, counted)):
                break
            with titled(lambda failed: ready.title(failed.failure)):
                tasks = self._run(ready, batch)
            counted += tasks
            waiting[:0] = batch[len(tasks) :]
        return counted

    def _next_batch(
        self,
        data: PassInput,
        pieces: Iterator[Piece | Failed],
        sizer: _FixedSizer,
        counted: list[Done],
    ) -> list[Piece | Failed]:
        """As many records as are wanted, or as the steps have dropped so far if that is more."""
        workers = self.runner.executor.workers
        if data.splits is not None:  # How many records a split has is not known.
            return list(islice(pieces, workers if counted else 1))
        goal = max(self.wanted, sum(done.units - done.report.rows for done in counted))
        batch: list[Piece | Failed] = []
        while goal > 0 and len(batch) < workers:
            sizer.records = min(-(-goal // (workers - len(batch))), _LONGEST_TASK)
            if (piece := next(pieces, None)) is None:
                break
            batch.append(piece)
            goal -= piece.units if isinstance(piece, Piece) else goal
        return batch

    def _run(self, ready: ReadyPass, batch: list[Piece | Failed]) -> list[Done]:
        """Run a batch, and give as many of its tasks as count."""
        if isinstance(batch[0], Failed):
            raise batch[0]
        functions, pieces = (
            self.passes.packed(self.runner, ready),
            [p for p in batch if isinstance(p, Piece)],
        )
        specs, quotas, expected = [], [], 0
        for number, (piece, units, _) in enumerate(pieces):
            quotas.append(self.wanted - expected if expected < self.wanted else self.wanted)
            expected += 0 if piece.of_files else units
            # A task that may skip maps each record to its end, so all get the same allowance.
            arguments = piece, quotas[-1], self.passes.skips_left
            specs.append(TaskSpec(functions, arguments, label_of(piece), number, units))
        try:
            tasks = self.runner.run(take_task, specs, self.phase, skip=self.skips)
        except Failed as failed:
            if failed.failure.order == 0:
                raise
            return []
        counted = []
        for done, quota, (_, _, spent) in zip(tasks, quotas, pieces):
            rows = done.report.rows
            if not self.wanted or (quota != self.wanted and rows >= min(quota, self.wanted)):
                break
            self.wanted -= rows
            self.skips -= len(done.report.skipped)
            self.runner.tracker.release(spent)
            counted.append(done)
        return counted


def _guarded(pieces: Iterator[Piece]) -> Iterator[Piece | Failed]:
    """An error in the caller's own reading comes as a last item, since it may not count."""
    try:
        yield from pieces
    except Exception as error:
        yield Failed(caught(error, "read"))
