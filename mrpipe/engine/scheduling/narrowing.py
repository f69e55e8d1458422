"""Finding the record that makes a task kill its worker or overrun its time.

Trials run the task's pass on half of its records, then on half of those, and so on. A record is
blamed only if it does the same alone. The task then runs again with a reader that rejects that
record, so that it fails or is skipped as one that cannot be parsed would be. A reduce task is
narrowed down to a key in the same way, and then the run fails.
"""

from __future__ import annotations

import sys
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, chain, count, islice
from typing import Any, NamedTuple

from toolz import identity

from mrpipe.code.pickled import Pickled
from mrpipe.engine.failures import Failed, Failure
from mrpipe.engine.tasks.mapping import MapInput, take_task, write_task
from mrpipe.engine.tasks.reducing import Reduction, reduce_task
from mrpipe.engine.tasks.report import Report, TaskContext
from mrpipe.errors import WorkerError
from mrpipe.io.source import Reject, Split
from mrpipe.plan.passes import Branch, Pass
from mrpipe.plan.stages import Pair
from mrpipe.text import show

Function = Callable[..., None]
#: Runs a task once, with these arguments. It gives None if that task too is stopped.
Trial = Callable[..., Report | None]


class Culprit(NamedTuple):
    """A record's position in its task, the step that it stops at, and what the executor said."""

    position: int
    step: int | None
    message: str


def can_narrow(function: Function, arguments: Sequence[Any]) -> bool:
    """Whether the task reduces keys, or reads records: a `MapInput`, a number, and `skip`."""
    return function is reduce_task or isinstance(arguments[0], MapInput)


def culprit_of(
    trial: Trial, function: Function, arguments: Sequence[Any], start: int, message: str
) -> Culprit | None:
    """The first record from the position `start` that stops a worker by itself, if one does."""
    piece, number, skip = arguments
    if function is write_task:  # A trial must write nothing.
        function, number = take_task, sys.maxsize
    if (counting := trial(_count_task, piece)) is None:
        return None

    def stops(start: int, stop: int) -> bool:
        return trial(function, _between(piece, start, stop), number, skip) is None

    if (position := _first_alone(stops, start, counting.records)) is None:
        return None
    for step in count():
        report = trial(_step_task, _between(piece, position, position + 1), step)
        if report is None or report.value or report.failure:
            break
    return Culprit(position, report.value.open() if report and report.value else step, message)


def failing_key(trial: Trial, arguments: Sequence[Any], message: str) -> Failure | None:
    """The failure of the first key whose reducer stops a worker by itself, if one does."""

    def report_of(start: int, stop: int) -> Report | None:
        return trial(_some_keys_task, start, stop, *arguments)

    if (counting := report_of(0, 0)) is None:
        return None
    position = _first_alone(lambda *span: report_of(*span) is None, 0, counting.records)
    if position is None or not (naming := report_of(position, position)) or not naming.value:
        return None
    key = naming.value.open()
    error = WorkerError(f"No worker gets past the key {show(key)}. {message}")
    return Failure(error, "reduce", (key,))


def _first_alone(stops: Callable[[int, int], bool], start: int, stop: int) -> int | None:
    """The first position in that range for which `stops(position, position + 1)` holds.

    >>> _first_alone(lambda start, stop: start <= 5 < stop, 0, 100)
    5
    >>> _first_alone(lambda start, stop: stop - start > 1, 0, 100) is None
    True
    """
    certain = False
    while stop - start > 1 or (stop > start and not certain):
        middle = (start + stop + 1) // 2
        certain = stops(start, middle)
        start, stop = (start, middle) if certain else (middle, stop)
    return start if start < stop else None


def rejecting_task(
    pass_: Pass,
    work: TaskContext,
    function: Function,
    culprits: Sequence[Culprit],
    piece: MapInput,
    *arguments: Any,
) -> None:
    """Run `function` without those records. The splits end after the same records as before."""
    by_position, positions = {each.position: each for each in culprits}, count()
    steps: dict[int, int | None] = {}  # By the `id` of each error.
    parts = [_Rejecting(part, by_position, positions, steps) for part in piece.parts]
    piece, lengths = piece._replace(parts=parts), list(piece.lengths or ())
    if lengths:
        ends = list(accumulate(lengths))
        for position in by_position:
            lengths[bisect_right(ends, position)] -= 1
        unfinished = piece.unfinished if lengths[-1] else ()
        ends_first = not lengths[0] and (len(lengths) > 1 or not piece.unfinished)
        piece = piece._replace(lengths=list(filter(None, lengths)), unfinished=unfinished)

    def at_its_step(failure: Failure) -> Failure:
        step = steps.get(id(failure.error))
        return failure if step is None else replace(failure, phase="map", step=step)

    try:
        function(pass_, work, piece, *arguments)
    except Failed as failed:
        raise Failed(at_its_step(failed.failure)) from None
    finally:
        work.report.skipped[:] = map(at_its_step, work.report.skipped)
    for output in work.report.outputs if lengths and ends_first else ():
        output.split_ends.insert(0, 0)  # That split may have begun in an earlier task.


@dataclass
class _Rejecting(Split):
    part: Split
    culprits: dict[int, Culprit]
    positions: Iterator[int]  # They run on from one part to the next.
    steps: dict[int, int | None]

    def __post_init__(self) -> None:
        self.size = self.part.size

    def read(self, reject: Reject) -> Iterator[Pair]:
        for (key, value), position in zip(self.part.read(reject), self.positions):
            if (culprit := self.culprits.get(position)) is None:
                yield key, value
            else:
                error = WorkerError(
                    f"No worker gets past the record {show(key)}. {culprit.message}"
                )
                self.steps[id(error)] = culprit.step
                error.text = value  # type: ignore[attr-defined]  # It becomes `Skipped.value`.
                try:
                    reject(key, error)
                finally:
                    del error.text  # type: ignore[attr-defined]

    def __reduce__(self) -> tuple[Any, ...]:
        return identity, (self.part,)  # A failure takes its split along, to locate the record.


@dataclass
class _Between(Split):
    parts: Sequence[Split]
    start: int
    stop: int | None
    size: int = 0

    def read(self, reject: Reject) -> Iterable[Pair]:
        records = chain.from_iterable(part.read(lambda *_: None) for part in self.parts)
        return islice(records, self.start, self.stop)


def _between(piece: MapInput, start: int, stop: int) -> MapInput:
    return MapInput([_Between(piece.parts, start, stop)], False)


def _count_task(_: Pass, work: TaskContext, piece: MapInput) -> None:
    with suppress(ValueError, OSError):  # The culprit comes before whatever cannot be read.
        for _record in _Between(piece.parts, 0, None).read(lambda *_: None):
            work.report.records += 1


def _step_task(pass_: Pass, work: TaskContext, piece: MapInput, step: int) -> None:
    """Run the stages that lead up to this one. If it is the last, only report its position."""
    ways = [pass_.steps[: n + 1] for n in range(len(pass_.steps))]
    for branch in pass_.branches:
        ways += [(*pass_.steps, *branch.stages[: n + 1]) for n in range(len(branch.stages))]
    if step < len(ways) - 1:
        take_task(Pass(ways[step], ()), work, piece, sys.maxsize, sys.maxsize)
    else:
        work.report.value = Pickled.packed(step if ways else None)


def _some_keys_task(pass_: Pass, work: TaskContext, start: int, stop: int, *arguments: Any) -> None:
    """Reduce only the keys at those positions. Count them all, and report the one at `start`."""
    branch, blocks, ends, summarized = arguments
    stage = pass_.branches[branch].end
    function, keyed, *_ = Reduction.reducing(stage, summarized)

    def reduce(key: Any, values: list[Any]) -> None:
        position, work.report.records = work.report.records, work.report.records + 1
        if position == start:
            work.report.value = Pickled.packed(key)
        if start <= position < stop:
            function(*[key, values] if keyed else [values])

    only = Branch(end=replace(stage, reduce=reduce))
    reduce_task(Pass((), (only,)), work, 0, blocks, ends, summarized)
