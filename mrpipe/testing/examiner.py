"""Which trials one input is put through, and in what order.

Each family of trials assumes that those before it have passed. So a disagreement has one cause.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, pairwise
from random import Random
from typing import Any

from mrpipe.errors import UsageError
from mrpipe.pickling import loads
from mrpipe.snapshots import find_within
from mrpipe.testing.answers import TIGHT, Answer, Judge
from mrpipe.testing.examples import Example
from mrpipe.testing.findings import Finding, describe_cut, disagreement, mismatch
from mrpipe.testing.panel import Panel
from mrpipe.testing.transport import carry
from mrpipe.testing.trials import Passes, Trial
from mrpipe.testing.witness import Witness
from mrpipe.text import show

Model = Callable[[Any], Mapping[Any, Any]]

_SMALL = 300  # Records. A larger example is varied enough to need fewer trials.
_SCOUTS = 8  # A second seed orders a set of two alike half the time, and nine 1 time in 512.
_FEW_SCOUTS = 2


@dataclass(frozen=True)
class Examiner:
    panel: Panel
    judge: Judge
    model: Model | None
    any_order: bool

    def examine(self, example: Example, thorough: bool, only: str | None = None) -> Finding | None:
        """The first fault that this input shows. `only` names the one family to try."""
        try:
            data = carry(example.data, self.panel.by_value)
        except Exception as error:
            return Finding(
                "unpicklable",
                f"The input cannot be pickled for a worker ({show(error)}). Pass plain data, such "
                "as a path in place of an open file.",
            )
        case = _Case(self, example, data, thorough and len(example.rows) <= _SMALL)
        return case.first_finding(only)

    def recruit(self, examples: Sequence[Example], varied: bool) -> Generator[None, None, None]:
        """Yield with one more witness for each hash seed under which an answer seems to change.

        Inputs that are `varied` hold many sets, so only a set in the code needs further seeds.
        """
        panel = self.panel
        if varied and not panel.loaded.hashes:
            return
        hashes = panel.loaded.hashes or find_within([e.rows for e in examples], set | frozenset)
        usual = [_ask(panel.first, carry(e.data, panel.by_value), Trial()).value for e in examples]
        differ = partial(self.judge.gaps, tolerance=TIGHT, ordered=True)
        with closing(panel.scouts(_SCOUTS if hashes else _FEW_SCOUTS)) as scouts:
            for scout, by_value in scouts:
                try:
                    seen = [
                        _ask(scout, carry(e.data, by_value), Trial(warm=True)).value
                        for e in examples
                    ]
                except Exception:  # The job or its data does not bear being sent by value.
                    return
                if any(map(differ, usual, seen)):
                    with panel.joined_by(scout.seed):
                        yield
                    usual = seen  # The true job did not change, so going by value was the cause.


def _ask(witness: Witness, data: bytes, trial: Trial) -> Answer:
    return Answer(trial, partial(witness.run, data=data))


class _Case:
    def __init__(self, examiner: Examiner, example: Example, data: bytes, thorough: bool) -> None:
        self.examiner, self.example, self.data, self.thorough = examiner, example, data, thorough
        self.panel, self.judge = examiner.panel, examiner.judge
        self.base = self.ask(Trial(audited=True))

    def ask(self, trial: Trial) -> Answer:
        return _ask(self.panel.first, self.data, trial)

    def first_finding(self, only: str | None) -> Finding | None:
        if self.base.outcome.broken:
            return Finding.broken(self.base.outcome)
        if self.base.outcome.failure:
            return self._failure()
        families = [
            self._chance, self._memory, self._objects, self._cuts, self._processes, self._engine,
            self._orders, self._model,
        ]  # fmt: skip
        for family in families:
            if only in (None, family.__name__) and (found := next(filter(None, family()), None)):
                # A coin that fell alike so far may be the true cause.
                if only is None and family != self._chance and found.answers:
                    reruns = (self._compare("nondeterministic", _AGAIN, Trial()) for _ in range(16))
                    if chance := next(filter(None, reruns), None):
                        found, family = self._blamed_on_streams(chance), self._chance
                return replace(found, family=family.__name__)
        return None

    def _compare(self, rule: str, label: str, trial: Trial) -> Finding | None:
        return self._differs(rule, label, self.ask(trial))

    def _differs(self, rule: str, label: str, other: Answer, order: bool = True) -> Finding | None:
        if other.outcome.broken:
            return Finding.broken(other.outcome)
        if self.judge.agree(self.base, other, order):
            return None
        return disagreement(rule, label, self.base, other, self.judge)

    def _failure(self) -> Finding:
        """The job's own exception, unless a combiner is all that it lacks."""
        if self.base.outcome.most:
            combined = self.ask(Trial(sizes=(sys.maxsize,)))
            if combined.outcome.result is not None:
                label = describe_cut(combined.trial, 1)
                return disagreement("combiner", label, self.base, combined, self.judge)
        return Finding.raised(self.base.outcome)

    def _chance(self) -> Iterator[Finding | None]:
        later = self.ask(Trial(later=True, seed=1))
        # A job that seeds the generator itself leaves it the same, whatever it was before.
        draws = later.outcome.draws != self.base.outcome.draws
        reruns = (100 if draws else 3) if self.thorough else (8 if draws else 0)
        found = self._differs("nondeterministic", "run again, years later", later)
        if found:  # The clock is mentioned only if it takes the clock.
            found = self._compare("nondeterministic", _AGAIN, Trial(seed=1)) or found
        for seed in range(2, 2 + reruns):
            found = found or self._compare("nondeterministic", _AGAIN, Trial(seed=seed))
        yield found and self._blamed_on_streams(found)

    def _blamed_on_streams(self, found: Finding) -> Finding:
        """State that cannot be put back looks like chance, but a new worker does not show it."""
        if found.rule == "nondeterministic" and self.panel.loaded.streams:
            return replace(found, rule="hidden-state", labels=(found.labels[0], _AGAIN))
        return found

    def _memory(self) -> Iterator[Finding | None]:
        for label, trial in [
            ("with every call on a new worker", Trial(alone=True)),
            ("with the tasks run last to first", Trial(backwards=True)),
            ("on a worker that has run it before", Trial(warm=True)),
        ]:
            yield self._compare("hidden-state", label, trial)

    def _objects(self) -> Iterator[Finding | None]:
        yield self._compare("copy", "with everything pickled on its way", Trial(objects="copied"))
        yield self._compare("copy", "with equal values as one object", Trial(objects="shared"))

    def _cuts(self) -> Iterator[Finding | None]:
        most = self.base.outcome.most
        for trial in _cut_trials(most, self.thorough) if most else ():
            rule = "copy" if trial.objects == "copied" else "combiner"
            yield self._compare(rule, describe_cut(trial, most), trial)

    def _processes(self) -> Iterator[Finding | None]:
        for witness in self.panel.others:
            label = f"in a process with PYTHONHASHSEED={witness.seed}"
            # Backwards, to show a cache that is out of the slate's reach, as in a library.
            yield self._differs(
                "process", label, _ask(witness, self.data, Trial(warm=True, backwards=True))
            )

    def _engine(self) -> Iterator[Finding | None]:
        combines = bool(self.base.outcome.most)
        for size in (1, 2)[: 1 + combines] if self.thorough else ():
            real = self.ask(Trial(engine=size))
            # Jitter cannot reach into the engine to measure rounding, so `_cuts` has the last word.
            if not (combines and real.outcome.result and self.base.has_floats()):
                label = f"on Testing(), in splits of {size}"
                yield self._differs("combiner" if combines else "copy", label, real)

    def _orders(self) -> Iterator[Finding | None]:
        most = (24 if self.thorough else 6) if self.examiner.any_order else 0
        for other in self.example.reorderings(most) if most else ():
            answer = _ask(self.panel.first, carry(other.data, self.panel.by_value), Trial())
            keys = [key for _, key, _ in other.rows]
            yield self._differs("order", f"in the order {show(keys)}", answer, order=False)

    def _model(self) -> Iterator[Finding | None]:
        if (model := self.examiner.model) is None:
            return
        try:
            expected = model(loads(self.data))  # On a copy, in case it changes its input.
        except Exception as error:
            yield Finding.raised_by_model(error)
            return
        if not isinstance(expected, Mapping):
            raise UsageError(f"model(data) must return the expected dict, not {show(expected)}.")
        if not self.judge.matches(self.base, dict(expected)):
            yield mismatch(self.base, dict(expected), self.judge)


_AGAIN = "run again"


def _cut_trials(most: int, thorough: bool) -> Iterator[Trial]:
    """Ways to cut a group of up to `most` values: every way if they are few."""
    if most <= (7 if thorough else 4):
        edges = [each for n in range(most) for each in combinations(range(1, most), n)]
        ways = [tuple(b - a for a, b in pairwise((0, *each, most))) for each in edges]
    else:
        places = range(1, most, -(-most // 40)) if thorough else (1, most // 2)
        ways = [(most,), *((n, most) for n in (*places, most - 1)), (1,), (2,), (3,)]
        ways += [tuple(Random(n).choices((1, 1, 2, 3, 5), k=8)) for n in range(16 * thorough + 2)]
    yield Trial(sizes=(1,), audited=True)
    yield from (Trial(sizes=sizes) for sizes in ways)
    yield Trial(sizes=(2, 1), audited=thorough, objects="copied")
    passes: Passes
    for passes in ("twice", "nested", "some"):
        for sizes in (
            [(1,), (2, 1), (1, 2), (most,)] if thorough else [(2, 1) if most > 2 else (1,)]
        ):
            yield Trial(sizes=sizes, passes=passes)
