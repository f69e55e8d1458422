"""One run of a job. A job says what comes next, and the session does it."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from mrpipe.engine import context
from mrpipe.engine.collector import FewFullCollections
from mrpipe.engine.executor import Executor, Inline
from mrpipe.engine.failures import Failed, add_note, caught, raisable, without_engine
from mrpipe.engine.inputs import Data, StageInput, Stream, as_data, for_step, keep, to_dict
from mrpipe.engine.scheduling.phases import map_phase, placed_blocks, reduce_phase, write_phase
from mrpipe.engine.scheduling.runner import PhaseRunner
from mrpipe.engine.shuffle.output import StageOutput
from mrpipe.engine.stats import Run, Skipped, StageStats, stage_stats
from mrpipe.errors import LostBlockError, UsageError
from mrpipe.io.sink import Draft, Sink
from mrpipe.io.source import Source
from mrpipe.plan.stages import Pair, Stage
from mrpipe.text import name_of, printable, show

log = logging.getLogger("mrpipe")
log.addHandler(logging.NullHandler())

_ATTEMPTS = 4
_NESTED = Inline(progress=False)


class Session:
    """Runs stages and steps in turn, and keeps the counters, skipped records and statistics.

    Tools that watch or bend a run subclass it. With `only`, all runs on that executor.
    """

    def __init__(self, skip: int = 0, measures: bool = False, only: Executor | None = None) -> None:
        self.id = os.urandom(4).hex()
        self.skip, self.measures = skip, measures
        self.only = only or (_NESTED if context.in_task.get() else None)
        self.counters: context.Counters = {}
        self.skipped: list[Skipped] = []
        self.stages: list[StageStats] = []
        self.rereadable = True
        self.fanouts = 0  # How many the current step is inside.
        self._kept: dict[int, tuple[object, Data]] = {}
        self._draft: Draft | None = None
        self._runners: dict[int, PhaseRunner] = {}
        self._number = self._epoch = 0
        self._began = perf_counter()

    def run(self, job: Apply, data: Any, executor: Executor, into: Sink | None = None) -> Run[Any]:
        """Apply `job` to `data`, and leave nothing behind."""
        counting = context.counters.set(self.counters)
        try:
            self._draft = into.open() if into else None
            output = job(self, self.admit(data), executor)
            result = to_dict(output) if self._draft is None else self._write(output, executor)
            counters = self.counters and context.finish_counters(self.counters)
            return Run(result, counters, self.skipped, self.stages, self.id)
        except BaseException:
            if self._draft is not None:
                self._draft.discard()
            raise
        finally:
            context.counters.reset(counting)
            for runner in self._runners.values():
                runner.close()

    def admit(self, data: Any) -> Data:
        """What a user gave as data, in a form that stages take."""
        admitted = as_data(data)
        if isinstance(admitted, Stream) and admitted.length is None:
            self.rereadable = False
        return self._protected(admitted)

    def stage(self, sides: Sequence[tuple[Stage, Data]], executor: Executor) -> StageOutput:
        """Run one stage. A join has several sides, which differ in their mapper and input."""
        runner, stage, start = self._runner(executor), sides[0][0], perf_counter()
        self._number += 1
        runner.stage = self._number, stage.name
        try:
            fed = [
                (each, self._pack(runner, each), StageInput(data, runner.tracker))
                for each, data in sides
            ]
            maps = map_phase(runner, fed, self.skip - len(self.skipped))
            if stage.reduce is None:
                output = StageOutput(([block] for _, block in placed_blocks(maps)), runner.tracker)
                reduces = None
            else:
                output, reduces = reduce_phase(runner, fed[0][1], maps)
        except Failed as failed:
            failure = failed.failure
        else:
            for done in (*maps, *(reduces or ())):
                if done.report.counters:
                    context.add_counters(self.counters, done.report.counters)
                for each in done.report.skipped:
                    error = each.explained(self._title(stage), locate=False)
                    self.skipped.append(Skipped(each.key[0], error))
            seconds = perf_counter() - start
            if self.measures:
                self.stages.append(stage_stats(stage.name, maps, reduces, output.count(), seconds))
            if log.isEnabledFor(logging.INFO):
                what = f"gave {output.count():,} records in {seconds:.3f} s on {runner.executor}"
                log_event(logging.INFO, self.id, f"{self._title(stage)} {what}")
            return output
        log_event(logging.INFO, self.id, f"{self._title(stage)} failed with {show(failure.error)}")
        raise failure.explained(self._title(stage))

    def call(self, step: Callable[[dict[Any, Any]], Any], data: Data) -> Data:
        """Run a plain function from a dict to data, here in the caller."""
        output = self.in_caller(step, for_step(data))
        try:
            return self._protected(as_data(output))
        except UsageError:
            raise UsageError(
                f"The step {name_of(step)} returned {show(output)}. A step of a pipeline takes a "
                "dict and returns a dict or a source. Apply anything else to the job's result."
            ) from None

    def in_caller(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call user code, which may change what the stages' functions refer to."""
        self._epoch += 1
        try:
            return function(*arguments)
        except Exception as raised:
            error = raisable(raised)
        add_note(error, f"mrpipe: in the step {name_of(function)}, which runs in the caller")
        raise error

    def repeatable(self, data: Data, executor: Executor) -> Data:
        """`data`, in a form that several jobs can read."""
        if isinstance(data, Stream) and data.length is None:
            return keep(data, self._runner(executor).tracker)
        return data

    def side(self, given: Any, executor: Executor, shared: bool) -> Data:
        """One input of a join. An iterator that others may read too is read once, and kept."""
        if id(given) in self._kept:
            return self._kept[id(given)][1]
        data = self.admit(given)
        if (shared or self.fanouts) and (kept := self.repeatable(data, executor)) is not data:
            self._kept[id(given)] = given, kept
            return kept
        return data

    def release(self, data: Data, *unless: Data) -> None:
        """Free the blocks of a result that nothing will read again, unless it is one of those."""
        if isinstance(data, StageOutput) and not any(data is kept for kept in unless):
            data.release()

    def _write(self, data: Data, executor: Executor) -> Source[Any, Any]:
        assert self._draft is not None
        if not isinstance(data, StageOutput):
            data = self.stage([(Stage("copy", _same), data)], executor)
        runner = next(runner for runner in self._runners.values() if runner.tracker is data.tracker)
        self._number += 1
        runner.stage = self._number, "output"
        try:
            return write_phase(runner, self._draft, data)
        except Failed as failed:
            failure = failed.failure
        raise failure.explained("the output")

    def _runner(self, executor: Executor) -> PhaseRunner:
        executor = self.only or executor
        if id(executor) not in self._runners:
            self._runners[id(executor)] = PhaseRunner(executor, self.id, self.measures, self._began)
        return self._runners[id(executor)]

    def _pack(self, runner: PhaseRunner, stage: Stage) -> Any:
        try:
            return runner.pack(stage, self._epoch)
        except Exception as error:
            raise Failed(caught(error, "map")) from None

    def _protected(self, data: Data) -> Data:
        if self._draft is not None and isinstance(data, Source):
            self._draft.protect(data)
        return data

    def _title(self, stage: Stage) -> str:
        return f"stage {self._number} ({printable(stage.name)})"


def log_event(level: int, run: str, message: str) -> None:
    log.log(level, "run %s: %s", run, message, extra={"run_id": run})


Apply = Callable[[Session, Data, Executor], Data]


def run(
    job: Apply, data: Any, executor: Executor, skip: int, into: Sink | None, measures: bool
) -> Run[Any]:
    """Run a job. If a block is lost, start again, so long as the input can be read again."""
    attempt = 1
    while True:
        session = Session(skip, measures)
        try:
            with FewFullCollections(len(data) if type(data) is dict else 0):
                return session.run(job, data, executor, into)
        except LostBlockError as error:
            if not session.rereadable:
                add_note(error, "mrpipe: the input is an iterator, so the run cannot start again")
            if not session.rereadable or attempt == _ATTEMPTS:
                raise without_engine(error) from error.__cause__
            log_event(logging.WARNING, session.id, f"starting again: {printable(str(error))}")
            attempt += 1


def _same(key: Any, value: Any) -> list[Pair]:
    return [(key, value)]
