"""`check` and `check_fold`: find an input that breaks a rule, and make it small."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

from mrpipe.combinators import mapreducer, pipeline
from mrpipe.errors import RuleError, UsageError
from mrpipe.fold import Fold, identity
from mrpipe.jobs import Job, Step
from mrpipe.slips import check_function
from mrpipe.stages import Pair
from mrpipe.testing.answers import Equal, Judge
from mrpipe.testing.examiner import Examiner, Model
from mrpipe.testing.examples import Example
from mrpipe.testing.findings import Finding
from mrpipe.testing.panel import Panel
from mrpipe.testing.search import inside_given, is_strategy, off_the_deadline, search
from mrpipe.testing.witness import importing_for_check
from mrpipe.text import show

Fault = tuple[Finding, Example]

_EXAMPLES = 100
_MODELLED = 300  # A wrong limit shows on few inputs, and a model takes only one run of each.
_SHRINKS = 500
_LARGEST = 3  # So many of a strategy's examples get every trial.
_SCOUTED = 20


def check(
    job: Step,
    inputs: Any,
    *,
    model: Model | None = None,
    equal: Equal | None = None,
    any_order: bool = False,
) -> None:
    """Raise `RuleError` if `job` breaks a rule on `inputs`: example data, or a strategy for it.

    `model(data)` gives the expected dict, `equal(a, b)` compares two values of one key, and with
    `any_order` the input's order must not matter. If the job raises, so does this.

    >>> from mrpipe import mapreducer
    >>> mean = lambda _, marks: sum(marks) / len(marks)
    >>> job = mapreducer(lambda _, mark: [("class", mark)], mean, combine=mean)
    >>> check(job, {"Ann": 50, "Bo": 60, "Cy": 90, "Di": 70})
    Traceback (most recent call last):
    mrpipe.errors.RuleError: The combiner changes the answer.
    ...
      smallest input: {'Ann': 50, 'Bo': 60, 'Cy': 90}
    ...
    """
    __tracebackhide__ = True  # pytest then shows the user's line, and not ours.
    if isinstance(job, Fold):
        raise UsageError(f"{job} is a fold and not a job. Use check_fold(fold, values).")
    if (error := _verdict(job, inputs, model, equal, any_order, identity)) is not None:
        raise error


def check_fold(fold: Fold[Any, Any], values: Any, *, equal: Equal | None = None) -> None:
    """Raise `RuleError` if `fold` breaks a rule on `values`: a list, or a strategy for one.

    >>> check_fold(Fold(len, len), ["a", "b", "c"])
    Traceback (most recent call last):
    mrpipe.errors.RuleError: The fold's answer depends on where its values are cut.
    ...
      smallest input: ['a', 'b']
    ...
    """
    __tracebackhide__ = True
    if not isinstance(fold, Fold):
        raise UsageError(f"check_fold takes a Fold, not {show(fold)}. For a job use check.")
    inputs: Any
    if is_strategy(values):
        from hypothesis.strategies import lists

        inputs = lists(values, min_size=1, max_size=30).map(lambda some: dict(enumerate(some)))
    elif isinstance(values, Iterable) and not isinstance(values, Mapping):
        inputs = dict(enumerate(values))
    else:
        raise UsageError(
            f"check_fold takes a list of values or a strategy for one value, not {show(values)}."
        )
    job = mapreducer(one_group, fold, name="check_fold")
    if (error := _verdict(job, inputs, None, equal, False, lambda d: [*d.values()])) is not None:
        raise error


def one_group(_: Any, value: Any) -> list[Pair]:
    return [("result", value)]


def _verdict(
    step: Step,
    inputs: Any,
    model: Model | None,
    equal: Equal | None,
    any_order: bool,
    shown: Callable[[Any], Any],
) -> BaseException | None:
    if importing_for_check():  # The job's module calls `check` as it is imported.
        return None
    if model is not None:
        check_function(model, "model", "data")
    if equal is not None:
        check_function(equal, "equal= test", "a", "b")
    job = step if isinstance(step, Job) else pipeline(step)
    example = None if is_strategy(inputs) else Example.of(inputs, job)
    with off_the_deadline(), Panel(job) as panel:
        try:
            panel.convene()
        except RuleError as error:  # It takes no records to show this.
            data = {} if example is None else example.shrunk(lambda _: True, _SHRINKS).data
            return Finding(error.rule, str(error)).exception(shown(data))
        examiner = Examiner(panel, Judge(job, equal), model, any_order)
        examples = [] if example is None else [example]
        fault = _searched(examiner, inputs, examples) if example is None else None
        examples.sort(key=lambda each: len(each.rows), reverse=True)
        fault = fault or _among(examiner, examples[:_LARGEST], None)
        if fault is None:
            varied = len(examples) >= _SCOUTED or inside_given()
            with closing(examiner.recruit(examples[:_SCOUTED], varied)) as recruits:
                faults = (_among(examiner, examples[:_SCOUTED], "_processes") for _ in recruits)
                fault = next(filter(None, faults), None)
    return fault and fault[0].exception(shown(fault[1].data))


def _among(examiner: Examiner, examples: list[Example], only: str | None) -> Fault | None:
    for example in examples:
        if (finding := examiner.examine(example, True, only)) is not None:
            best = _Smallest(examiner, finding, example, thorough=True)
            example.shrunk(best.fails, _SHRINKS)
            return best.fault
    return None


def _searched(examiner: Examiner, strategy: Any, passed: list[Example]) -> Fault | None:
    best: _Smallest | None = None

    def fails(data: Any) -> bool:
        nonlocal best
        example = Example.of(data, examiner.panel.job)
        if best is not None:
            return best.fails(example)
        only = None if len(passed) < _EXAMPLES else "_model"
        if (finding := examiner.examine(example, False, only)) is None:
            passed.append(example)
            return False
        best = _Smallest(examiner, finding, example, thorough=False)
        return True

    search(strategy, fails, _EXAMPLES if examiner.model is None else _MODELLED)
    return None if best is None else best.fault


class _Smallest:
    """The last input to show the first fault. A shrinker offers it only smaller ones."""

    def __init__(
        self, examiner: Examiner, finding: Finding, example: Example, thorough: bool
    ) -> None:
        self.fault = finding, example
        self._examine = partial(examiner.examine, thorough=thorough, only=finding.family)
        self._tries = 0

    def fails(self, example: Example) -> bool:
        self._tries += 1
        finding = self._examine(example) if self._tries <= 2 * _SHRINKS else None
        if finding is None or finding.rule != self.fault[0].rule:
            return False
        self.fault = finding, example
        return True
