"""Whether two runs of a job agree."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any

from mrpipe.code.pickling import loads
from mrpipe.plan.nodes import Fanout, Plan
from mrpipe.plan.passes import last_node
from mrpipe.testing.closeness import Gaps, Path, gaps
from mrpipe.testing.trials import Outcome, Trial

Equal = Callable[[Any, Any], object]

#: Between two runs of the job. More rounding than this is measured, by `_is_rounding`.
TIGHT = 1e-13
#: Between the job and a model, which may use another formula.
LOOSE = 1e-9

#: The rules whose trials change the order of arithmetic, and the functions in which they do.
SUSPECTS = {
    "combiner": ("combiner", "fold"),
    "order": ("reducer", "fold", "step"),
    "batch": ("batch function",),
}

_NUDGES = 24
_SAFETY = 16


class Answer:
    """A trial's outcome, and the means to run it again."""

    def __init__(self, trial: Trial, run: Callable[[Trial], Outcome]) -> None:
        self.trial, self._run = trial, run
        self.outcome = run(trial)
        self._nudged: dict[int, Answer] = {}

    @cached_property
    def value(self) -> Any:
        """The dict, or the exception."""
        if self.outcome.failure is not None:
            return self.outcome.error()
        return None if self.outcome.result is None else loads(self.outcome.result)

    @property
    def tolerance(self) -> float:
        """A long sum may round the same way at every step."""
        return max(TIGHT, self.outcome.most_pairs * sys.float_info.epsilon)

    def output(self, number: int | None, form: Any) -> Any:
        """The pairs of one function in this `form`, or its exception. None stands for the job."""
        outputs = self.outcome.outputs
        if number is None or number >= len(outputs) or (pairs := outputs[number].pairs) is None:
            return self.value
        try:
            return form(loads(pairs))
        except Exception:  # What only passes between steps in the caller need not load.
            return None

    def nudged(self) -> Iterator[Answer]:
        """Runs like this one, with every float moved by a few last places between functions."""
        for seed in range(1, _NUDGES + 1):
            if seed not in self._nudged:
                self._nudged[seed] = Answer(Trial(nudge=seed), self._run)
            yield self._nudged[seed]


@dataclass(frozen=True)
class Comparer:
    """Compares answers of this job, by the user's `equal` or else allowing for rounding."""

    job: object
    equal: Equal | None

    def agree(self, base: Answer, other: Answer, rule: str) -> bool:
        """Rounding can explain a difference only if the arithmetic was done in another order."""
        if base.outcome.result is not None and base.outcome.result == other.outcome.result:
            return True
        tolerance = 0 if rule == "nondeterministic" else base.tolerance
        if not self.gaps(base.value, other.value, tolerance, ordered=rule != "order"):
            return True
        rule = "combiner" if other.trial.sizes else rule
        return self.equal is None and rule in SUSPECTS and _is_rounding(base, other, rule)

    def matches(self, answer: Answer, expected: dict[Any, Any], ordered: bool) -> bool:
        """Whether the job gives the model's dict."""
        found = self.gaps(answer.value, expected, LOOSE, ordered)
        if not found or self.equal is not None or inf in found.values():
            return not found
        return not beyond_noise(found, answer.value, (each.value for each in answer.nudged()))

    def gaps(self, a: Any, b: Any, tolerance: float, ordered: bool) -> Gaps:
        """Paths begin with the key. The empty path stands for the keys as a whole."""
        if not (isinstance(a, dict) and isinstance(b, dict)):
            return _gaps(a, b, tolerance)
        if a.keys() != b.keys() or (ordered and not _in_order(a, b, getattr(self.job, "plan", ()))):
            return {(): inf}
        if self.equal is None:
            return gaps(a, b, tolerance)
        return {(key,): inf for key in a if not is_true(self.equal(a[key], b[key]))}


def _is_rounding(base: Answer, other: Answer, rule: str) -> bool:
    """Whether the first function that gave another output did so by rounding alone.

    Later functions do not count, since `round` or a ranking turns a last bit into another answer.
    """
    form = dict if rule == "order" else list
    number = first_difference(base, other, rule, base.tolerance)
    if number is None:
        return first_difference(base, other, rule, 0) is not None
    ours, theirs = base.output(number, form), other.output(number, form)
    found, runs = _gaps(ours, theirs, base.tolerance), []
    for answer in base.nudged():
        runs.append(answer.output(number, form))
        left = _gaps(runs[-1], theirs, base.tolerance)  # A nudge may give the very same value.
        found = {path: gap for path, gap in found.items() if _touches(path, left)}
        if not (found := beyond_noise(found, ours, runs[-4:])):
            return True
    return False


def beyond_noise(found: Gaps, value: Any, nudged: Iterable[Any]) -> Gaps:
    """The gaps that are far wider than the moves of `value` in nudged runs.

    No fixed tolerance could say, since a sum that cancels is all error. Rounding moves a number by
    many amounts, and a limit that a float sits on moves it by one. So the largest does not count.

    >>> beyond_noise({(0,): 2.0, (1,): 2.0}, [0.0, 0.0], [[1.0, 2.0], [-3.0, 2.0], [4.0, 0.0]])
    {(1,): 2.0}
    """
    moves = [_gaps(value, each, 0) for each in nudged]

    def noise(path: Path) -> float:
        sizes = {float(f"{each.get(path, 0):.2g}") for each in moves}
        return sorted([0, 0, *sizes])[-2]

    return {path: gap for path, gap in found.items() if gap / _SAFETY > noise(path) or gap == inf}


def first_difference(a: Answer, b: Answer, rule: str, tolerance: float) -> int | None:
    """The number of the first output that differs, of the functions that can break this rule."""
    form = dict if rule == "order" else list
    for number, (ours, theirs) in enumerate(zip(a.outcome.outputs, b.outcome.outputs)):
        if ours.pairs != theirs.pairs and _gaps(
            a.output(number, form), b.output(number, form), tolerance
        ):
            if rule not in SUSPECTS or theirs.role in SUSPECTS[rule]:
                return number
            if rule != "order":  # It has made much of a last bit, and so all after it differ.
                return None
    return None


def _gaps(a: Any, b: Any, tolerance: float) -> Gaps:
    """Two exceptions agree if they are of one type."""
    if isinstance(a, BaseException) or isinstance(b, BaseException):
        return {} if type(a) is type(b) else {(): inf}
    return gaps(a, b, tolerance)


def _touches(path: Path, found: Gaps) -> bool:
    return any(path[:n] in found for n in range(len(path) + 1)) or any(
        other[: len(path)] == path for other in found
    )


def is_true(verdict: Any) -> bool:
    """`equal=operator.eq` gives an array for arrays."""
    return bool(verdict.all() if hasattr(verdict, "all") else verdict)


def _in_order(a: Any, b: Any, plan: Plan) -> bool:
    """The results of a fanout's branches have an order too. Other dicts are only values."""
    if not (isinstance(a, dict) and isinstance(b, dict)):
        return True
    places = {key: place for place, key in enumerate(b)}
    if any(places.get(key, place) != place for place, key in enumerate(a)):
        return False
    branches = last.parts if isinstance(last := last_node(plan), Fanout) else ()
    return all(_in_order(a.get(name), b.get(name), branch) for name, branch in branches)
