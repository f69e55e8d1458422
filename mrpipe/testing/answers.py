"""Whether two runs of a job agree."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import inf
from operator import attrgetter, methodcaller
from typing import Any

from mrpipe.code.pickling import loads
from mrpipe.plan.nodes import Fanout, Plan
from mrpipe.plan.passes import last_node
from mrpipe.testing.closeness import Gaps, Path, differences, gaps
from mrpipe.testing.floats import floats_in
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

    @cached_property
    def floats(self) -> list[float]:
        """All those that its functions gave."""
        return floats_in([self.output(n, list) for n in range(len(self.outcome.outputs))])

    @cached_property
    def last_place(self) -> float:
        return sys.float_info.epsilon * max(map(abs, self.floats), default=0)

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
        if self.equal is not None or rule not in SUSPECTS:
            return False
        # Later functions do not count, since a ranking turns a last bit into another answer.
        if (number := first_difference(base, other, rule, tolerance)) is None:
            return first_difference(base, other, rule, 0) is not None
        output = methodcaller("output", number, dict if rule == "order" else list)
        return _is_rounding(base, output, output(other), tolerance, is_model=False)

    def matches(self, answer: Answer, expected: dict[Any, Any], ordered: bool) -> bool:
        """Whether the job gives the model's dict."""
        found = self.gaps(answer.value, expected, LOOSE, ordered)
        if not found or self.equal is not None or inf in found.values():
            return not found
        return _is_rounding(answer, attrgetter("value"), expected, LOOSE, is_model=True)

    def gaps(self, a: Any, b: Any, tolerance: float, ordered: bool) -> Gaps:
        """Paths begin with the key. The empty path stands for the keys as a whole."""
        if not (isinstance(a, dict) and isinstance(b, dict)):
            return gaps(a, b, tolerance)
        if a.keys() != b.keys() or (ordered and not _in_order(a, b, getattr(self.job, "plan", ()))):
            return {(): inf}
        if self.equal is None:
            return gaps(a, b, tolerance)
        return {(key,): inf for key in a if not is_true(self.equal(a[key], b[key]))}


def _is_rounding(
    answer: Answer, part: Callable[[Answer], Any], theirs: Any, tolerance: float, is_model: bool
) -> bool:
    """Whether rounding explains each place where this part of the answer differs from `theirs`.

    It does if nudged runs move that place about as far, by two different amounts. One is enough
    for a gap that is lost beside the job's largest float. Between two runs of the job, such a gap
    from zero needs none, and a nudged run that gives their very value explains any gap.
    """
    ours, moves = part(answer), defaultdict[Path, set[str]](set)
    lost = _SAFETY * answer.last_place
    found = {
        path: gap
        for path, gap, a, b in differences(ours, theirs, tolerance)
        if is_model or gap > lost or 0 not in (a, b)
    }
    for each in map(part, answer.nudged()):
        moved = gaps(ours, each, 0)
        # A nudge past a wrong limit gives the model's value too, so there no gap counts as closed.
        left = found.copy() if is_model else gaps(each, theirs, tolerance)
        for path, gap in list(found.items()):
            if gap / _SAFETY <= moved.get(path, 0) < inf:
                moves[path].add(f"{moved[path]:.2g}")
            differs = any(path[:n] in left for n in range(len(path) + 1))
            if len(moves[path]) >= (2 if gap > lost else 1) or not differs:
                del found[path]
        if not found:
            return True
    return False


def first_difference(a: Answer, b: Answer, rule: str, tolerance: float) -> int | None:
    """The number of the first output that differs, of the functions that can break this rule."""
    form = dict if rule == "order" else list
    for number, (ours, theirs) in enumerate(zip(a.outcome.outputs, b.outcome.outputs)):
        if ours.pairs != theirs.pairs and gaps(
            a.output(number, form), b.output(number, form), tolerance
        ):
            if rule not in SUSPECTS or theirs.role in SUSPECTS[rule]:
                return number
            if rule != "order":  # It has made much of a last bit, and so all after it differ.
                return None
    return None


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
