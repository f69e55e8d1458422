"""Which trials one input is put through, and in what order.

Each family of trials assumes that those before it have passed. So a disagreement has one cause.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, pairwise
from random import Random
from typing import Any

from mrpipe.code.introspection import find_within
from mrpipe.code.pickling import loads
from mrpipe.errors import UsageError
from mrpipe.testing.answers import TIGHT, Answer, Comparer
from mrpipe.testing.examples import Example
from mrpipe.testing.findings import Finding, broken, describe_cut, disagreement, mismatch, raised
from mrpipe.testing.trial_pool import TrialPool
from mrpipe.testing.trial_process import TrialProcess
from mrpipe.testing.trials import Passes, Trial
from mrpipe.text import show

Model = Callable[[Any], Mapping[Any, Any]]

_SMALL = 300  # Records. A larger example is varied enough to need fewer trials.
_MORE_SEEDS = 8  # A second seed orders a set of two alike half the time, and nine 1 time in 512.
_FEW_MORE_SEEDS = 2
_AGAIN = "run again"


@dataclass(frozen=True)
class Checker:
    """Puts inputs of one job through its trials."""

    pool: TrialPool
    comparer: Comparer
    model: Model | None
    any_order: bool

    def examine(self, example: Example, thorough: bool, only: str | None = None) -> Finding | None:
        """The first fault that this input shows. `only` names the one family of trials to try."""
        try:
            data = self.pool.first.pack(example.data)
        except Exception as error:
            return Finding(
                "unpicklable",
                f"The input cannot be pickled for a worker ({show(error)}). Pass plain data, such "
                "as a path in place of an open file.",
            )
        case = _Case(self, example, data, thorough and len(example.rows) <= _SMALL)
        return case.first_finding(only)

    def suspect_seeds(self, examples: list[Example], varied: bool) -> Generator[int, None, None]:
        """Further hash seeds under which an answer seems to change.

        Inputs that are `varied` hold many sets, so only a set in the code needs further seeds.
        """
        in_code = self.pool.loaded.uses_hashes
        if varied and not in_code:
            return

        def answers(process: TrialProcess, trial: Trial) -> list[Any]:
            return [_ask(process, process.pack(each.data), trial).value for each in examples]

        has_sets = in_code or find_within([each.rows for each in examples], set | frozenset)
        count = _MORE_SEEDS if has_sets else _FEW_MORE_SEEDS
        usual = answers(self.pool.first, Trial())
        differ = partial(self.comparer.gaps, tolerance=TIGHT, ordered=True)
        with closing(self.pool.quick_processes(count)) as processes:
            for process in processes:
                try:
                    seen = answers(process, Trial(warm=True))
                except Exception:  # The job or its data cannot be sent by value.
                    return
                if any(map(differ, usual, seen)):
                    yield process.seed
                    usual = seen  # The true job did not change, so going by value was the cause.


def _ask(process: TrialProcess, data: bytes, trial: Trial) -> Answer:
    return Answer(trial, partial(process.run, data=data))


class _Case:
    """One input. Each of its trials is compared with `base`, the plain run."""

    def __init__(self, checker: Checker, example: Example, data: bytes, thorough: bool) -> None:
        self.checker, self.example, self.data, self.thorough = checker, example, data, thorough
        self.pool, self.comparer = checker.pool, checker.comparer
        self.base = self.ask(Trial(audited=True))

    def ask(self, trial: Trial) -> Answer:
        return _ask(self.pool.first, self.data, trial)

    def first_finding(self, only: str | None) -> Finding | None:
        if self.base.outcome.broken:
            return broken(self.base.outcome)
        if self.base.outcome.failure:
            return self._failure()
        families = {
            "reruns": self._reruns,
            "state": self._state,
            "objects": self._objects,
            "cuts": self._cuts,
            "processes": self._processes,
            "engine": self._engine,
            "orders": self._orders,
            "model": self._model,
        }
        for family in families if only is None else [only]:
            if found := next(filter(None, families[family]()), None):
                # A coin that fell alike so far may be the true cause.
                if only is None and family != "reruns" and found.answers:
                    reruns = (self._compare("nondeterministic", _AGAIN, Trial()) for _ in range(16))
                    if chance := next(filter(None, reruns), None):
                        found, family = self._blamed_on_iterator(chance), "reruns"
                return replace(found, family=family)
        return None

    def _compare(self, rule: str, label: str, trial: Trial) -> Finding | None:
        return self._differs(rule, label, self.ask(trial))

    def _differs(self, rule: str, label: str, other: Answer, order: bool = True) -> Finding | None:
        if other.outcome.broken:
            return broken(other.outcome)
        if self.comparer.agree(self.base, other, order):
            return None
        return disagreement(rule, label, self.base, other, self.comparer)

    def _failure(self) -> Finding:
        """The job's own exception, unless a combiner is all that it lacks."""
        if self.base.outcome.largest_group:
            combined = self.ask(Trial(sizes=(sys.maxsize,)))
            if combined.outcome.result is not None:
                label = describe_cut(combined.trial, 1)
                return disagreement("combiner", label, self.base, combined, self.comparer)
        return raised("job", self.base.outcome.error())

    def _reruns(self) -> Iterator[Finding | None]:
        later = self.ask(Trial(later=True, seed=1))
        # A job that seeds the generator itself leaves it the same, whatever it was before.
        draws = later.outcome.draws != self.base.outcome.draws
        reruns = (100 if draws else 3) if self.thorough else (8 if draws else 0)
        found = self._differs("nondeterministic", "run again, years later", later)
        if found:  # The clock is mentioned only if it takes the clock.
            found = self._compare("nondeterministic", _AGAIN, Trial(seed=1)) or found
        for seed in range(2, 2 + reruns):
            found = found or self._compare("nondeterministic", _AGAIN, Trial(seed=seed))
        yield found and self._blamed_on_iterator(found)

    def _blamed_on_iterator(self, found: Finding) -> Finding:
        """State that cannot be put back looks like chance, but a new worker does not show it."""
        if found.rule == "nondeterministic" and self.pool.loaded.holds_iterator:
            return replace(found, rule="hidden-state", labels=(found.labels[0], _AGAIN))
        return found

    def _state(self) -> Iterator[Finding | None]:
        for label, trial in [
            ("with every call on a new worker", Trial(reset_each_call=True)),
            ("with the tasks run last to first", Trial(backwards=True)),
            ("on a worker that has run it before", Trial(warm=True)),
        ]:
            yield self._compare("hidden-state", label, trial)

    def _objects(self) -> Iterator[Finding | None]:
        yield self._compare("copy", "with everything pickled on its way", Trial(objects="copied"))
        yield self._compare("copy", "with equal values as one object", Trial(objects="shared"))

    def _cuts(self) -> Iterator[Finding | None]:
        most = self.base.outcome.largest_group
        for trial in _cut_trials(most, self.thorough) if most else ():
            rule = "copy" if trial.objects == "copied" else "combiner"
            yield self._compare(rule, describe_cut(trial, most), trial)

    def _processes(self) -> Iterator[Finding | None]:
        for process in self.pool.others:
            label = f"in a process with PYTHONHASHSEED={process.seed}"
            # Backwards, to show a cache that is out of the reach of `SavedState`, as in a library.
            yield self._differs(
                "process", label, _ask(process, self.data, Trial(warm=True, backwards=True))
            )

    def _engine(self) -> Iterator[Finding | None]:
        if not self.thorough:
            return
        combines = bool(self.base.outcome.largest_group)
        for size in (1, 2) if combines else (1,):
            real = self.ask(Trial(engine_split=size))
            # Jitter cannot reach into the engine to measure rounding, so `_cuts` has the last word.
            if not (combines and real.outcome.result and self.base.has_floats()):
                label = f"on Testing(), in splits of {size}"
                yield self._differs("combiner" if combines else "copy", label, real)

    def _orders(self) -> Iterator[Finding | None]:
        if not self.checker.any_order:
            return
        for other in self.example.reorderings(24 if self.thorough else 6):
            answer = _ask(self.pool.first, self.pool.first.pack(other.data), Trial())
            keys = [key for _, key, _ in other.rows]
            yield self._differs("order", f"in the order {show(keys)}", answer, order=False)

    def _model(self) -> Iterator[Finding | None]:
        if (model := self.checker.model) is None:
            return
        try:
            expected = model(loads(self.data))  # On a copy, in case it changes its input.
        except Exception as error:
            yield raised("model", error)
            return
        if not isinstance(expected, Mapping):
            raise UsageError(f"model(data) must return the expected dict, not {show(expected)}.")
        if not self.comparer.matches(self.base, dict(expected)):
            yield mismatch(self.base, dict(expected), self.comparer)


def _cut_trials(most: int, thorough: bool) -> Iterator[Trial]:
    """Ways to cut a group of up to `most` values: every way if they are few."""
    if most <= (7 if thorough else 4):
        edges = [each for n in range(most) for each in combinations(range(1, most), n)]
        ways = [tuple(b - a for a, b in pairwise((0, *each, most))) for each in edges]
    else:
        places = range(1, most, -(-most // 40)) if thorough else (1, most // 2)
        ways = [(most,), *((n, most) for n in (*places, most - 1)), (1,), (2,), (3,)]
        seeds = range(18 if thorough else 2)
        ways += [tuple(Random(seed).choices((1, 1, 2, 3, 5), k=8)) for seed in seeds]
    yield Trial(sizes=(1,), audited=True)
    yield from (Trial(sizes=sizes) for sizes in ways)
    yield Trial(sizes=(2, 1), audited=thorough, objects="copied")
    few = [(1,), (2, 1), (1, 2), (most,)] if thorough else [(2, 1) if most > 2 else (1,)]
    passes: Passes
    for passes in ("twice", "nested", "some"):
        yield from (Trial(sizes=sizes, passes=passes) for sizes in few)
