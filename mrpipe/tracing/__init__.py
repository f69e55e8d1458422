"""`trace`: every record's way through a job, to print, to draw and to question.

model.py            what a trace holds
recording.py        runs the job and links its steps; `stage_recording.py` looks inside a stage
excerpts.py         which part of a trace to show, with each value shortened by `brief.py`
terminal.py         that part as tables
page.py             that part as HTML, from `page.html` and the `figure.*` files
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from mrpipe.engine.failures import without_engine
from mrpipe.errors import UsageError
from mrpipe.jobs.job import Step, chained, describe, plan_of
from mrpipe.plan.stages import Stage
from mrpipe.text import counted, show
from mrpipe.tracing import joining, page, sorting, terminal  # noqa: F401  (Two register nodes.)
from mrpipe.tracing.brief import clipped
from mrpipe.tracing.model import Item, StepTrace, origins
from mrpipe.tracing.recording import Recorder

__all__ = ["Trace", "trace"]


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """One run of a job. `steps` holds its stages, and between them what ran in the caller."""

    title: str
    result: dict[Any, Any]
    steps: tuple[StepTrace, ...]
    _outputs: dict[Any, Item]

    @property
    def stages(self) -> list[StepTrace]:
        """The stages in the order they ran, as `Run.stages` lists them."""
        return [step for step in self.steps if step.kind == "stage"]

    def why(self, key: Any) -> list[Any]:
        """The key of each input record behind `result[key]`, in input order.

        Behind an output of a plain function stands all that the function was given.
        """
        if key not in self._outputs:
            known = show(list(self._outputs))
            raise KeyError(f"{show(key)} is not a key of the result, whose keys are {known}.")
        return [origin.key for origin in origins(self._outputs[key])]

    def html(self) -> str:
        """One page that needs no other file."""
        return page.document(self.title, self.steps)

    def _repr_html_(self) -> str:
        return page.figure(self.title, self.steps)

    def __str__(self) -> str:
        return terminal.tables(self.steps)

    def __repr__(self) -> str:
        return f"<trace of {self.title}: {counted(len(self.stages), 'stage')}>"


def trace(job: Step, data: Mapping[Any, Any] | Iterable[tuple[Any, Any]], splits: int = 3) -> Trace:
    """Run a job in this thread, and record it with each stage's input cut into `splits`.

    >>> from mrpipe import folds, mapreducer
    >>> count = mapreducer(lambda _, line: [(word, 1) for word in line.split()], folds.sum)
    >>> t = trace(count, {1: "to be or", 2: "not to be"})
    >>> t.result, t.why("to"), t.why("not")
    ({'to': 2, 'be': 2, 'or': 1, 'not': 1}, [1, 2], [2])
    """
    plan = plan_of(job)
    if type(splits) is not int or splits < 1:
        raise UsageError(f"splits= takes a count of 1 or more, not {show(splits)}.")
    try:
        result, outputs, steps = Recorder(splits).record(plan, data)
    except BaseException as error:
        without_engine(error)
        raise
    title = clipped(" | ".join(map(_name, chained(job).steps)) or "pipeline()", 200)
    return Trace(title, result, tuple(steps), dict(zip(result, outputs)))


def _name(step: Step) -> str:
    match getattr(step, "nodes", ()):
        case [Stage(name=name)]:
            return name
    return describe(step)
