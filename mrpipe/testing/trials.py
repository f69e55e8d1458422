"""One run of a job under stated conditions: the reference loop, bent in one lawful way."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from time import perf_counter
from types import GeneratorType
from typing import Any, Literal, NamedTuple

from mrpipe.engine.cuts import Cut
from mrpipe.engine.executor import Executor, Inline
from mrpipe.engine.failures import Failure, caught
from mrpipe.engine.inputs import Data, Stream, records_of, to_dict
from mrpipe.engine.parcels import pickles
from mrpipe.engine.session import Session
from mrpipe.errors import InvalidKeyError, RuleError, UsageError
from mrpipe.executors.audit import Audit, Culprit, check_unchanged, lazy_result, lazy_within
from mrpipe.executors.strict import Testing
from mrpipe.fold import Fold, identity
from mrpipe.jobs import AnyJob
from mrpipe.keys import check_key
from mrpipe.pickling import dumps, loads
from mrpipe.slips import yielded
from mrpipe.snapshots import Snapshot
from mrpipe.stages import Pair, Stage, pairs_of
from mrpipe.testing.disguises import Interner, Jitter, copied, with_leaves
from mrpipe.testing.slate import Slate
from mrpipe.testing.transport import carry
from mrpipe.text import printable, show

Passes = Literal["once", "twice", "nested", "some"]

# Forgetting before every call also forgets a model that took long to load. So it stops in time.
_SECONDS_OF_FORGETTING = 0.5


@dataclass(frozen=True)
class Trial:
    """The conditions. By default it is the reference loop, on a worker that has just started."""

    audited: bool = False
    warm: bool = False  # The functions keep what they remember from the last trial.
    alone: bool = False  # They forget before every call.
    backwards: bool = False  # The calls of each phase are made last to first.
    later: bool = False
    seed: int = 0  # Of the global random generators.
    objects: Literal["original", "copied", "shared"] = "original"
    sizes: tuple[int, ...] = ()  # Of the pieces that each group is cut into, over and over.
    passes: Passes = "once"
    engine: int = 0  # Run on `Testing`, with splits of this many records.
    jitter: tuple[int, bool] | None = None


class Step(NamedTuple):
    """What one function gave in one stage, as a pickled list of pairs."""

    where: str
    role: str
    pairs: bytes


@dataclass
class Outcome:
    result: bytes | None = None
    failure: Failure | None = None
    broken: tuple[str, str] | None = None  # A rule that this run alone breaks, and the message.
    steps: list[Step] = field(default_factory=list)
    stage: str = ""  # The one that ran last.
    where: str = ""  # That stage, with the function that was called last.
    pairs: int = 0  # The most that any one function gave, over all its calls.
    most: int = 0  # The values in the largest group that could be combined.
    draws: int | None = None  # A digest of the global generators, if the job has used them.
    floats: tuple[float, float] = (0, 0)  # The least and greatest that jitter met.


def perform(trial: Trial, job: AnyJob, data: Any) -> Outcome:
    outcome, seeded = Outcome(), _seed(trial.seed)
    session = (
        Session(only=_Splitting(trial.engine)) if trial.engine else _Bent(trial, outcome, data)
    )
    try:
        result = session.run(job.apply, data, Inline(progress=False)).result
        if trial.audited and (lazy := lazy_within(result)) is not None:
            raise lazy_result(lazy, "job")
        outcome.result = _carried(result)
    except RuleError as error:
        outcome.broken = error.rule, str(error)
    except InvalidKeyError as error:
        outcome.broken = "invalid-key", str(error)
    except (Exception, SystemExit) as error:
        outcome.failure = caught(error, "map")
    if (draws := _generators()) != seeded:
        outcome.draws = draws
    return outcome


class _Splitting(Testing):
    def __init__(self, size: int) -> None:
        super().__init__(progress=False)
        self.size = size

    def cut(self, total: int | None) -> Cut:
        size = self.size
        return lambda position: size


class _Bent(Session):
    """Leaves pipelines, loops and joins to the job, and runs each stage by the trial's rules."""

    def __init__(self, trial: Trial, outcome: Outcome, data: Any) -> None:
        super().__init__()
        self.input = Snapshot(data) if trial.audited else None
        self.trial, self.outcome = trial, outcome
        self.count = 0
        self.slate: Slate | None = None
        self.forget_until = perf_counter() + _SECONDS_OF_FORGETTING
        self.jitter = Jitter(*trial.jitter) if trial.jitter else None
        disguises: dict[str, Callable[[Any], Any]] = {"copied": copied, "shared": Interner()}
        self.disguise = disguises.get(trial.objects, identity)

    def stage(self, sides: Sequence[tuple[Stage, Data]], executor: Executor) -> Any:
        self.count += 1
        own = sides[0][0]
        self.outcome.stage = f"stage {self.count} ({printable(own.name)})"
        stages = [stage for stage, _ in sides]
        if self.trial.objects == "copied":
            self.outcome.where = self.outcome.stage
            stages = loads(dumps(stages))
        self.slate = Slate(stages) if self.trial.alone else None
        audits = [Audit(stage) for stage in stages] if self.trial.audited else []
        stages = [audit.stage for audit in audits] or stages
        pairs: list[Pair] = []
        for stage, (original, data) in zip(stages, sides):
            records = [(self.disguise(k), self._given(v)) for k, v in records_of(data)]
            self._enter("mapper", original.map)
            pairs += self._noted("mapper", self._mapped(stage, records))
        if own.reduce is not None:
            for audit in audits:  # Before a changed key is grouped.
                audit.verify(at_end=False)
            pairs = self._reduced(stages[0], own, pairs)
        for audit in audits:
            audit.verify(at_end=True)
        self.outcome.where = self.outcome.stage
        return Stream(pairs, len(pairs))

    def call(self, step: Callable[[dict[Any, Any]], Any], data: Data) -> Data:
        given, by = to_dict(data), Culprit("step", step)
        self.outcome.stage, self.outcome.where = "", f"the {by}"
        # What a stage has made is the step's to change. The job's own input is not.
        if self.trial.objects == "shared":
            given = {key: copied(v) if pickles(v) else v for key, v in given.items()}
        output = super().call(step, given)
        check_unchanged(self.input, by)
        pairs = self._noted("step", [(key, value) for key, value in records_of(output)])
        return Stream(pairs, len(pairs))

    def _given(self, value: Any) -> Any:
        if self.trial.objects == "original":
            return value
        return self.disguise(with_leaves(value, self.disguise))

    def _sent(self, value: Any) -> Any:
        """A value on its way from one function to the next."""
        if self.jitter is None:
            return copied(value) if self.trial.objects == "copied" else value
        value = self.jitter(value)
        self.outcome.floats = self.jitter.least, self.jitter.greatest
        return value

    def _mapped(self, stage: Stage, records: list[Pair]) -> list[Pair]:
        # A combiner's input stays put, or one that rounds would pass its own jumps off as noise.
        moves = self.jitter and not (stage.combines and self.trial.sizes)
        sent = self._sent if moves else self.disguise

        def emit(key: Any, value: Any) -> list[Pair]:
            pairs = [(k, sent(v)) for k, v in pairs_of(stage.map(key, value))]
            for emitted, _ in pairs:
                check_key(emitted)
            return [(self.disguise(k), v) for k, v in pairs]

        return [pair for pairs in self._each(emit, records) for pair in pairs]

    def _reduced(self, stage: Stage, own: Stage, pairs: list[Pair]) -> list[Pair]:
        groups: dict[Any, list[Any]] = {}
        for key, value in pairs:
            groups.setdefault(key, []).append(value)
        cuts = stage.combines and bool(self.trial.sizes)
        if stage.combines:
            self.outcome.most = max([self.outcome.most, *map(len, groups.values())])
        if isinstance(own.reduce, Fold):
            role = "fold"
            self._enter(f"fold {own.reduce}, with its", own.reduce.merge, own.reduce.summarize)
        else:
            role = "combiner" if cuts else "reducer"
            self._enter(role, own.combine if cuts else own.reduce)

        def reduce(key: Any, values: list[Any]) -> Any:
            assert stage.reduce is not None
            if isinstance(fold := stage.reduce, Fold):
                pieces = cut(values, self.trial.sizes)
                states = [self._sent(fold.summarize(piece)) for piece in pieces]
                return self._sent(fold.finish(fold.merge(states) if cuts else states[0]))
            result = stage.reduce(key, self._combined(stage, key, values) if cuts else values)
            if type(result) is GeneratorType:
                raise yielded("reducer")
            return self._sent(result)

        return self._noted(role, list(zip(groups, self._each(reduce, list(groups.items())))))

    def _combined(self, stage: Stage, key: Any, values: list[Any]) -> list[Any]:
        def combine(piece: list[Any]) -> Any:
            assert stage.combine is not None
            return self._sent(stage.combine(key, piece))

        pieces, passes = list(cut(values, self.trial.sizes)), self.trial.passes
        if passes == "some":
            return [v for i, p in enumerate(pieces) for v in (p if i % 2 else [combine(p)])]
        partials = [combine(piece) for piece in pieces]
        if passes == "twice":
            return [combine([partial]) for partial in partials]
        return [combine(partials[:2]), *partials[2:]] if passes == "nested" else partials

    def _each(self, function: Callable[[Any, Any], Any], items: list[Pair]) -> list[Any]:
        """The results in the order of `items`, whatever the order of the calls."""
        way, results = -1 if self.trial.backwards else 1, []
        for key, value in items[::way]:
            if self.slate is not None and perf_counter() < self.forget_until:
                self.slate.restore()
            try:
                results.append(function(key, value))
            except UsageError as error:
                raise RuleError(str(error), "shape") from None
            except Exception:
                self.outcome.where += f", key {show(key)}"
                raise
        return results[::way]

    def _enter(self, role: str, function: Any, summarize: Any = None) -> None:
        who = str(Culprit(role, function))
        if summarize is not None:
            who = f"{role} {Culprit('summarize', summarize)} and {Culprit('merge', function)}"
        self.outcome.where = f"{self.outcome.stage}, the {printable(who)}"

    def _noted(self, role: str, pairs: list[Pair]) -> list[Pair]:
        self.outcome.pairs = max(self.outcome.pairs, len(pairs))
        if self.jitter is None:
            self.outcome.steps.append(Step(self.outcome.where, role, _carried(pairs)))
        return pairs


def cut(values: list[Any], sizes: tuple[int, ...]) -> Iterator[list[Any]]:
    """
    >>> list(cut([1, 2, 3, 4, 5], (1, 2)))
    [[1], [2, 3], [4], [5]]
    """
    start = 0
    for size in cycle(sizes or [len(values)]):
        if start >= len(values):
            return
        yield values[start : start + size]
        start += size


def _carried(value: Any) -> bytes:
    """A step in the caller may make what cannot travel. Only its type is compared, then."""
    try:
        return carry(value)
    except Exception:
        pairs = value.items() if isinstance(value, dict) else value
        return carry(type(value)((k, v if pickles(v) else type(v).__name__) for k, v in pairs))


def _seed(seed: int) -> int:
    random.seed(seed)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(seed)
    return _generators()


def _generators() -> int:
    numpy = sys.modules.get("numpy.random")
    _, words, position, *_ = numpy.get_state() if numpy else (None, [0], 0)
    return hash((random.getstate()[1], int(words[0]), position))
