"""`check` and `check_fold`: find an input that breaks a rule, and make it small."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from mrpipe.errors import RuleError, UsageError
from mrpipe.folds.fold import Fold, identity
from mrpipe.jobs.combinators import mapreducer, pipeline
from mrpipe.jobs.job import Job, Step
from mrpipe.plan.stages import Pair
from mrpipe.plan.validation import check_function
from mrpipe.testing.answers import Comparer, Equal
from mrpipe.testing.examples import Example
from mrpipe.testing.findings import Finding
from mrpipe.testing.rules import Checker, Model
from mrpipe.testing.search import inside_given, is_strategy, off_the_deadline, search
from mrpipe.testing.trial_pool import TrialPool
from mrpipe.testing.trial_process import importing_for_check
from mrpipe.text import show

_EXAMPLES = 100
_EXAMPLES_WITH_MODEL = 300  # A wrong limit shows on few inputs, and a model takes one run of each.
_SHRINKS = 500
_LARGEST = 3  # So many of a strategy's examples get every trial.
_RESEEDED = 20  # And so many get further hash seeds.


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
    with off_the_deadline(), TrialPool(job) as pool:
        try:
            pool.start()
        except RuleError as error:  # It takes no records to show this.
            data = {} if example is None else replace(example, rows=[]).data
            return Finding(error.rule, str(error)).exception(shown(data))
        checker = Checker(pool, Comparer(job, equal), model, any_order)
        found = (
            _on_strategy(checker, inputs) if example is None else _on_examples(checker, [example])
        )
    return None if found is None else found.finding.exception(shown(found.example.data))


def _on_strategy(checker: Checker, strategy: Any) -> _Smallest | None:
    """Give many inputs the quick trials. If all pass, give the largest of them the rest."""
    found: _Smallest | None = None
    passed: list[Example] = []

    def fails(data: Any) -> bool:
        nonlocal found
        example = Example.of(data, checker.pool.job)
        if found is not None:
            return found.fails(example)
        only = None if len(passed) < _EXAMPLES else "model"
        if (finding := checker.examine(example, thorough=False, only=only)) is None:
            passed.append(example)
            return False
        found = _Smallest(checker, finding, example, thorough=False)
        return True

    search(strategy, fails, _EXAMPLES if checker.model is None else _EXAMPLES_WITH_MODEL)
    passed.sort(key=lambda each: len(each.rows), reverse=True)
    return found or _on_examples(checker, passed[:_RESEEDED])


def _on_examples(checker: Checker, examples: list[Example]) -> _Smallest | None:
    """Give the first few every trial. If they pass, try them all under further hash seeds."""
    if found := _first_shrunk(checker, examples[:_LARGEST]):
        return found
    varied = len(examples) >= _RESEEDED or inside_given()
    with closing(checker.suspect_seeds(examples, varied)) as seeds:
        for seed in seeds:
            with checker.pool.with_seed(seed):
                if found := _first_shrunk(checker, examples, only="processes"):
                    return found
    return None


def _first_shrunk(
    checker: Checker, examples: list[Example], only: str | None = None
) -> _Smallest | None:
    for example in examples:
        if (finding := checker.examine(example, thorough=True, only=only)) is not None:
            found = _Smallest(checker, finding, example, thorough=True)
            example.shrunk(found.fails, _SHRINKS)
            return found
    return None


@dataclass
class _Smallest:
    """The last input to break the first one's rule. A shrinker offers it only smaller ones."""

    checker: Checker
    finding: Finding
    example: Example
    thorough: bool
    tries: int = 0

    def fails(self, example: Example) -> bool:
        self.tries += 1
        if self.tries > 2 * _SHRINKS:
            return False
        finding = self.checker.examine(example, self.thorough, only=self.finding.family)
        if finding is None or finding.rule != self.finding.rule:
            return False
        self.finding, self.example = replace(finding, family=self.finding.family), example
        return True
