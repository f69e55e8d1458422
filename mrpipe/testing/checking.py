"""`check` and `check_fold`: find an input that breaks a rule, and make it small."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from numbers import Real
from typing import Any

from mrpipe.engine.concurrent.node import Concurrent
from mrpipe.errors import RuleError, UsageError
from mrpipe.folds.fold import Fold, identity
from mrpipe.jobs.combinators import mapreducer, pipeline
from mrpipe.jobs.job import AnyJob, Job, Step
from mrpipe.plan.nodes import Read, all_nodes
from mrpipe.plan.stages import Pair, stages_of
from mrpipe.plan.validation import check_function
from mrpipe.testing.answers import Comparer, Equal
from mrpipe.testing.examples import Example
from mrpipe.testing.executor import sendable
from mrpipe.testing.findings import Finding
from mrpipe.testing.rules import Checker, Model, Property, Wanted
from mrpipe.testing.search import (
    inside_given,
    is_rejection,
    is_strategy,
    loaded_profile,
    off_the_deadline,
    search,
)
from mrpipe.testing.trial_runner import InCaller
from mrpipe.text import show

_EXAMPLES = 100
_EXAMPLES_WITH_MODEL = 300  # A wrong limit shows on few inputs, and a model takes one run of each.
_SHRINKS = 500
_SLOW_SHRINKS = 30  # Of those that end a process.
_TIMEOUT = 10
_LARGEST = 3  # So many of a strategy's examples get every trial.
_RESEEDED = 20  # And so many get further hash seeds.


def check(
    job: Step,
    inputs: Any,
    *,
    model: Model | None = None,
    holds: Property | None = None,
    equal: Equal | None = None,
    ordered: bool = False,
    any_order: bool = False,
    timeout: float | None = _TIMEOUT,
    settings: Any = None,
    processes: bool = True,
) -> None:
    """Raise `RuleError` if `job` breaks a rule on `inputs`: example data, or a strategy for it.

    `model(data)` gives the expected dict, whose order counts with `ordered`. `holds(data, result)`
    is a property of your own, and `equal(a, b)` compares two values of one key. With `any_order`
    the input's order must not matter. One call of one function may take `timeout` seconds.
    `settings` are for Hypothesis. With `processes=False` everything runs in this process. If the
    job raises, so does this.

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
    wanted = Wanted(model, holds, equal, ordered, any_order, timeout)
    if (error := _verdict(job, inputs, wanted, settings, processes, identity)) is not None:
        raise error


def check_fold(
    fold: Fold[Any, Any],
    values: Any,
    *,
    equal: Equal | None = None,
    timeout: float | None = _TIMEOUT,
    settings: Any = None,
    processes: bool = True,
) -> None:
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
    wanted = Wanted(equal=equal, timeout=timeout)
    error = _verdict(job, inputs, wanted, settings, processes, lambda data: [*data.values()])
    if error is not None:
        raise error


def one_group(_: Any, value: Any) -> list[Pair]:
    return [("result", value)]


def _verdict(
    step: Step,
    inputs: Any,
    wanted: Wanted,
    settings: Any,
    processes: bool,
    shown: Callable[[Any], Any],
) -> BaseException | None:
    module = sys.modules.get("mrpipe.testing.trial_process")
    if module is not None and module.is_trial_process():
        return None
    _check_arguments(wanted, settings)
    job = step if isinstance(step, Job) else pipeline(step)
    example = None if is_strategy(inputs) else Example.of(inputs, job)
    # A lazy source travels with the job, so that its functions are watched as the job's are.
    whole = AnyJob((Read(example.shape), *job.plan)) if example and example.is_lazy else job
    with off_the_deadline(), ExitStack() as stack:
        try:
            checker = _checker(whole, Comparer(job, wanted.equal), wanted, processes, stack)
        except RuleError as error:  # It takes no records to show this.
            data = {} if example is None else replace(example, rows=[]).data
            return Finding(error.rule, str(error)).exception(shown(data))
        try:
            if example is None:
                found = _on_strategy(checker, inputs, settings or loaded_profile())
            else:
                found = _on_examples(checker, [example])
        except Exception as error:
            if is_rejection(error) and not inside_given():
                message = "assume() rejects the example data. Give data that it takes."
                raise UsageError(message) from None
            raise
    return None if found is None else found.finding.exception(shown(found.example.data))


def _check_arguments(wanted: Wanted, settings: Any) -> None:
    if wanted.model is not None:
        check_function(wanted.model, "model", "data")
    elif wanted.ordered:
        raise UsageError("ordered=True compares the order of keys with a model's. Pass model= too.")
    if wanted.holds is not None:
        check_function(wanted.holds, "holds= property", "data", "result")
    if wanted.equal is not None:
        check_function(wanted.equal, "equal= test", "a", "b")
    if (timeout := wanted.timeout) is not None and not (isinstance(timeout, Real) and timeout > 0):
        raise UsageError(f"timeout= takes seconds, or None for no limit, not {show(timeout)}.")
    if settings is not None and not hasattr(settings, "max_examples"):
        raise UsageError(f"settings= takes hypothesis.settings(...), not {show(settings)}.")


def _checker(
    job: AnyJob, comparer: Comparer, wanted: Wanted, processes: bool, stack: ExitStack
) -> Checker:
    in_caller = [node.stage for node in all_nodes(job.plan) if isinstance(node, Concurrent)]
    for stage in stages_of(job.plan, every_side=True):
        if stage not in in_caller:
            sendable(stage)
    if not processes:
        return Checker(stack.enter_context(closing(InCaller(job))), None, comparer, wanted)
    from mrpipe.testing.trial_pool import TrialPool  # A browser has no processes.

    pool = stack.enter_context(TrialPool(job))
    pool.start()
    return Checker(pool.first, pool, comparer, wanted)


def _on_strategy(checker: Checker, strategy: Any, settings: Any) -> _Smallest | None:
    """Give many inputs the quick trials. If all pass, give the largest of them the rest."""
    found: _Smallest | None = None
    passed: list[Example] = []
    job, wanted = checker.comparer.job, checker.wanted

    def fails(data: Any) -> bool:
        nonlocal found
        example = Example.of(data, job)
        if example.is_lazy:
            raise UsageError(
                "The strategy gives a lazy source. Let it give the records, and put the source's "
                "steps in the job, as in check(steps | job, strategy)."
            )
        if found is not None:
            return found.fails(example)
        only = None if settings or len(passed) < _EXAMPLES else "expectations"
        if (finding := checker.examine(example, thorough=False, only=only)) is None:
            passed.append(example)
            return False
        found = _Smallest(checker, finding, example, thorough=False)
        return True

    count = _EXAMPLES_WITH_MODEL if wanted.model or wanted.holds else _EXAMPLES
    test = os.environ.get("PYTEST_CURRENT_TEST", "")
    search(strategy, fails, settings, count, ascii((test, job)))
    passed.sort(key=lambda each: len(each.rows), reverse=True)
    return found.confirmed() if found else _on_examples(checker, passed[:_RESEEDED])


def _on_examples(checker: Checker, examples: list[Example]) -> _Smallest | None:
    """Give the first few every trial. If they pass, try them all under further hash seeds."""
    if (found := _first_shrunk(checker, examples[:_LARGEST])) or checker.pool is None:
        return found
    varied = len(examples) >= _RESEEDED or inside_given()
    with closing(checker.suspect_seeds(checker.pool, examples, varied)) as seeds:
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
            same_call = found.finding.where == finding.where and ", the mapper " in finding.where
            return found if same_call else found.confirmed()
    return None


class _Smallest:
    """The last input to break the first one's rule. A shrinker offers it only smaller ones."""

    def __init__(
        self, checker: Checker, finding: Finding, example: Example, thorough: bool
    ) -> None:
        self.checker = self.hasty = checker
        self.finding, self.example = self.first = finding, example
        self.thorough, self.tries = thorough, 2 * _SHRINKS
        if finding.rule == "stuck" and (timeout := checker.wanted.timeout):
            wanted = replace(checker.wanted, timeout=min(timeout, max(timeout / 20, 0.25)))
            self.hasty = replace(checker, wanted=wanted)

    def fails(self, example: Example) -> bool:
        if self.tries <= 0:
            return False
        self.tries -= 1
        try:
            finding = self.hasty.examine(example, self.thorough, only=self.finding.family)
        except Exception as error:
            if is_rejection(error):
                return False
            raise
        if finding is not None and finding.rule in ("stuck", "crash"):
            self.tries -= 2 * _SHRINKS // _SLOW_SHRINKS
        if finding is None or finding.rule != self.finding.rule:
            return False
        message = self.finding.message if finding.rule == "stuck" else finding.message
        self.finding = replace(finding, family=self.finding.family, message=message)
        self.example = example
        return True

    def confirmed(self) -> _Smallest:
        """A stuck call is given less time while its input shrinks, so the last one gets it all."""
        if self.finding.rule == "stuck" and self.example is not self.first[1]:
            again = self.checker.examine(self.example, self.thorough, only=self.finding.family)
            if again is None or again.rule != "stuck":
                self.finding, self.example = self.first
        return self
