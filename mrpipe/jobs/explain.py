"""A job's plan as text: its stages, what each does, and where it runs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mrpipe.engine.executor import Executor
from mrpipe.jobs.job import AnyJob, Cogroup, Fanout, Iterate, Job, Pipeline, StageJob, Step
from mrpipe.plan.stages import Stage
from mrpipe.text import counted, name_of, printable

_CALLER = "the caller"


class _Line(NamedTuple):
    step: str
    does: str
    where: str = ""


def explain(job: AnyJob, default_executor: Executor) -> str:
    """A table of the steps in the order they run. Nothing is run.

    >>> from mrpipe import folds, map_values, mapreducer
    >>> count = mapreducer(lambda _, word: [(word, 1)], folds.sum, name="count")
    >>> print((count | map_values(str) | dict).explain())
    step                does                           runs on
    1. count            map, combine, shuffle, reduce  Sequential()
    2. map_values(str)  map                            Sequential()
    3. dict             takes a whole dict             the caller
    """
    lines = list(_numbered(job, default_executor, "", ""))
    if not lines:
        return "No steps: the input is copied to a dict."
    cells = [_Line(*map(printable, line)) for line in (_Line("step", "does", "runs on"), *lines)]
    first, second, _ = (max(map(len, column)) for column in zip(*cells))
    return "\n".join(f"{a:{first}}  {b:{second}}  {c}".rstrip() for a, b, c in cells)


def _numbered(step: Step, executor: Executor, indent: str, prefix: str) -> Iterator[_Line]:
    for number, part in enumerate(step.steps if isinstance(step, Pipeline) else [step], 1):
        yield from _lines(part, executor, indent, f"{prefix}{number}.")


def _lines(step: Step, executor: Executor, indent: str, number: str) -> Iterator[_Line]:
    head, inside = f"{indent}{number} ", indent + "  "
    if not isinstance(step, Job):
        yield _Line(head + name_of(step), "takes a whole dict", _CALLER)
        return
    executor = step.executor or executor
    match step:
        case StageJob(stage=stage):
            yield _Line(head + stage.name, _phases(stage), repr(executor))
        case Cogroup(sides=sides, text=text):
            does = f"map {counted(len(sides), 'input')}, shuffle, group"
            yield _Line(head + text, does, repr(executor))
        case Fanout(branches=branches):
            yield _Line(head + "fanout", f"gathers {counted(len(branches), 'result')}", _CALLER)
            for name, branch in branches:
                yield from _numbered(branch, executor, inside, f"{number}{name}.")
        case Iterate(step=body, times=times, until=until):
            rounds = ("" if until is None else "at most ") + counted(times, "round")
            yield _Line(head + "iterate", rounds)
            yield from _numbered(body, executor, inside, number)
            if until is not None:
                yield _Line(f"{inside}until {name_of(until)}", "compares two whole dicts", _CALLER)
        case _:
            yield _Line(head + repr(step), "runs stages of its own", repr(executor))


def _phases(stage: Stage) -> str:
    if stage.reduce is None:
        return "map"
    return "map, combine, shuffle, reduce" if stage.combines else "map, shuffle, reduce"
