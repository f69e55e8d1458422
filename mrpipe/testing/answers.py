"""Whether two runs of a job agree."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from mrpipe.code.pickling import loads
from mrpipe.plan.nodes import Fanout, Plan
from mrpipe.plan.passes import last_node
from mrpipe.testing.closeness import OUT_OF_RANGE, Gaps, Path, gaps
from mrpipe.testing.jitter import floats_in
from mrpipe.testing.trials import Outcome, Output, Trial

Equal = Callable[[Any, Any], object]

#: Between two runs of the job. More rounding than this is measured, by `Comparer._rounding`.
TIGHT = 1e-13
#: Between the job and a model, which may use another formula.
LOOSE = 1e-9

_JITTERS = 5
_SAFETY = 16
_SUBNORMAL = 1e-307


class Answer:
    """A trial's outcome, and the means to run it again."""

    def __init__(self, trial: Trial, run: Callable[[Trial], Outcome]) -> None:
        self.trial, self._run = trial, run
        self.outcome = run(trial)
        self._jittered: dict[tuple[int, bool], Answer] = {}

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

    def has_floats(self) -> bool:
        """Whether any float passed from one function to the next."""
        return self.jittered(0, False).outcome.floats[1] > 0

    def only_picks(self, other: Any) -> bool:
        """Whether each float in this answer and `other` is one that the first function gave."""
        given = [x for first in self.outcome.outputs[:1] for x in floats_in(loads(first.pairs))]
        known = {x for x in given if isinstance(x, float)}
        return all(isinstance(x, float) and x in known for x in floats_in([self.value, other]))

    def jittered(self, seed: int, spare_round: bool) -> Answer:
        if (jitter := (seed, spare_round)) not in self._jittered:
            trial = replace(self.trial, jitter=jitter, audited=False, engine_split=0)
            self._jittered[jitter] = Answer(trial, self._run)
        return self._jittered[jitter]


@dataclass(frozen=True)
class Comparer:
    """Compares answers of this job, by the user's `equal` or else allowing for rounding."""

    job: object
    equal: Equal | None

    def agree(self, a: Answer, b: Answer, ordered: bool = True) -> bool:
        if a.outcome.result is not None and a.outcome.result == b.outcome.result:
            return True
        found = self.gaps(a.value, b.value, a.tolerance, ordered)
        return not found or (self.equal is None and self._rounding(found, a, b, ordered))

    def matches(self, answer: Answer, expected: dict[Any, Any]) -> bool:
        """Whether the job gives the model's dict, in any order."""
        found = self.gaps(answer.value, expected, LOOSE, ordered=False)
        return not found or (self.equal is None and not self._beyond_noise(found, answer, expected))

    def gaps(self, a: Any, b: Any, tolerance: float, ordered: bool) -> Gaps:
        """Paths begin with the key. The empty path stands for the keys as a whole."""
        if not (isinstance(a, dict) and isinstance(b, dict)):
            return {} if type(a) is type(b) else {(): math.inf}
        if a.keys() != b.keys() or (ordered and not _in_order(a, b, getattr(self.job, "plan", ()))):
            return {(): math.inf}
        if self.equal is None:
            return gaps(a, b, tolerance)
        return {(key,): math.inf for key in a if not _holds(self.equal(a[key], b[key]))}

    def _rounding(self, found: Gaps, a: Answer, b: Answer, ordered: bool) -> bool:
        """Whether rounding alone explains the gaps.

        No fixed tolerance can say: a sum that cancels is all error, and `round` or a ranking turns
        the last bit into another answer. So run both again with their floats moved by a few last
        places, and see how far the answers move.
        """
        if any(not isinstance(x.value, dict | ArithmeticError | ValueError) for x in (a, b)):
            return False
        found = self._beyond_noise(self._beyond_noise(found, b, a.value), a, b.value)
        if not found or not (a.has_floats() or b.has_floats()):
            return not found
        if b.trial.sizes and b.outcome.result and _magnified(a, b):
            return True
        for seed in range(4 * _JITTERS):
            for moved, other in (a, b), (b, a):
                left = self.gaps(
                    moved.jittered(seed, True).value, other.value, a.tolerance, ordered
                )
                found = {path: gap for path, gap in found.items() if _touches(path, left)}
                if not found:
                    return True
        return False

    def _beyond_noise(self, found: Gaps, answer: Answer, other: Any) -> Gaps:
        if not found or not answer.has_floats():
            return found
        least, greatest = answer.jittered(0, False).outcome.floats
        if greatest > 1e30 and isinstance(other, OverflowError):
            return {}
        # On the way, a product may lose every digit.
        if greatest / least > 1e100 and not answer.only_picks(other):
            return {path: gap for path, gap in found.items() if math.isinf(gap)}
        if greatest > 1e30 or least < 1e-30:
            found = {p: gap for p, gap in found.items() if OUT_OF_RANGE != gap > _SUBNORMAL}
        safety = _SAFETY * answer.tolerance / TIGHT
        for seed in range(0, 2 * _JITTERS, 2):
            if all(map(math.isinf, found.values())):
                break
            up, down = (
                self.gaps(answer.value, answer.jittered(each, False).value, 0, ordered=False)
                for each in (seed, seed + 1)
            )
            # Noise shows both ways. A jump one way only is a limit that a float sits on.
            noise = {path: min(up.get(path, 0), down.get(path, 0)) for path in found}
            found = {p: gap for p, gap in found.items() if not gap / safety <= noise[p] < math.inf}
        return found


def _magnified(a: Answer, b: Answer) -> bool:
    """Whether the combiners agreed within rounding, and a later function made much of that."""
    first = next(differing_outputs(a, b), None)
    return first is None or first.role not in ("combiner", "fold")


def differing_outputs(a: Answer, b: Answer, ordered: bool = True) -> Iterator[Output]:
    """The outputs of `b` that differ from those of `a` by more than rounding."""
    form: Any = list if ordered else dict
    for ours, theirs in zip(a.outcome.outputs, b.outcome.outputs):
        try:
            if ours.pairs == theirs.pairs:
                continue
            found = gaps(form(loads(ours.pairs)), form(loads(theirs.pairs)), a.tolerance)
        except Exception:  # What only passes between steps in the caller need not load.
            continue
        if found:
            yield theirs


def _touches(path: Path, found: Gaps) -> bool:
    return any(path[:n] in found for n in range(len(path) + 1)) or any(
        other[: len(path)] == path for other in found
    )


def _holds(verdict: Any) -> bool:
    """`equal=operator.eq` gives an array for arrays."""
    return bool(verdict.all() if hasattr(verdict, "all") else verdict)


def _in_order(a: Any, b: Any, plan: Plan) -> bool:
    """The results of a fanout's branches have an order too. Other dicts are only values."""
    if not (isinstance(a, dict) and isinstance(b, dict)):
        return True
    places = {key: place for place, key in enumerate(b)}
    if any(places.get(key, place) != place for place, key in enumerate(a)):
        return False
    return all(_in_order(a.get(name), b.get(name), branch) for name, branch in _branches(plan))


def _branches(plan: Plan) -> Iterable[tuple[str, Plan]]:
    """Those of the fanout that gives the plan's result, if one does."""
    last = last_node(plan)
    return last.parts if isinstance(last, Fanout) else ()
