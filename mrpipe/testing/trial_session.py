"""Running one trial: the reference loop, with each stage run under the trial's conditions."""

from __future__ import annotations

import math
import random
import sys
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from types import GeneratorType
from typing import Any

from mrpipe.code.introspection import is_frozen, lazy_within
from mrpipe.code.pickled import pickles
from mrpipe.code.pickling import dumps, dumps_here, loads
from mrpipe.code.snapshots import Snapshot
from mrpipe.engine.failures import caught
from mrpipe.engine.inputs import Data, Stream, records_of
from mrpipe.engine.interpreter import IN_CALLER, Interpreter, RunOptions, Watcher, run_node
from mrpipe.engine.nodes import sides_of
from mrpipe.engine.run import run
from mrpipe.engine.values import Dataset, Given, Value
from mrpipe.errors import InvalidKeyError, RuleError, UsageError
from mrpipe.folds.fold import Fold, identity
from mrpipe.jobs.job import AnyJob
from mrpipe.plan.keys import check_key
from mrpipe.plan.nodes import Call, Node
from mrpipe.plan.stages import Cogroup, Pair, Stage, pairs_of
from mrpipe.plan.validation import yielded
from mrpipe.testing.audit import Audit, UserFunction, check_unchanged, lazy_result
from mrpipe.testing.executor import Testing
from mrpipe.testing.jitter import Jitter
from mrpipe.testing.saved_state import SavedState
from mrpipe.testing.transport import dumps_whole
from mrpipe.testing.trials import Outcome, Output, Trial
from mrpipe.text import printable, show

# A reset before every call also drops a model that took long to load. So resets stop in time.
_SECONDS_OF_RESETS = 0.5


def run_trial(trial: Trial, job: AnyJob, data: Any) -> Outcome:
    """Run the job here. It seeds the global generators, so this is not for the caller's process."""
    outcome, seeded = Outcome(), _seed(trial.seed)
    if size := trial.engine_split:
        cut = partial(_always, size)
        options = RunOptions(Testing(progress=False), ignores_ties=True, cut=lambda _: cut)
    else:
        watcher = _TrialWatcher(trial, outcome, data)
        options = RunOptions(IN_CALLER, ignores_ties=True, watcher=watcher)
    try:
        result = run(job.plan, data, options).result
        if trial.audited and (lazy := lazy_within(result)) is not None:
            raise lazy_result(lazy, "job")
        outcome.result = _for_caller(result)
    except RuleError as error:
        outcome.broken = error.rule, str(error)
    except InvalidKeyError as error:
        outcome.broken = "invalid-key", str(error)
    except (Exception, SystemExit) as error:
        outcome.failure = caught(error, "map")
    if (draws := _generators()) != seeded:
        outcome.draws = draws
    return outcome


def _always(size: int, position: int) -> int:
    return size


class _TrialWatcher(Watcher):
    """Leaves loops and fanouts to the interpreter, and runs each stage by the trial's rules."""

    def __init__(self, trial: Trial, outcome: Outcome, data: Any) -> None:
        self.input = Snapshot(data) if trial.audited else None
        self.trial, self.outcome = trial, outcome
        self.count = 0
        self.saved: SavedState | None = None
        self.reset_until = perf_counter() + _SECONDS_OF_RESETS
        self.jitter = Jitter(*trial.jitter) if trial.jitter else None
        twins: dict[str, Callable[[Any], Any]] = {"copied": _copied, "shared": _Interner()}
        self.twin = twins.get(trial.objects, identity)  # An equal object, to use in its place.

    def node(self, interpreter: Interpreter, node: Node, value: Value) -> Value:
        match node:
            case Stage():
                return self._stage([(node, interpreter.data(value))])
            case Cogroup():
                sides = sides_of(node, interpreter, value)
                return self._stage([(s, interpreter.data(sides[name])) for name, s in node.sides])
            case Call():
                return self._call(interpreter, node, value)
        return run_node(node, interpreter, value)

    def _stage(self, sides: Sequence[tuple[Stage, Data]]) -> Dataset:
        self.count += 1
        own = sides[0][0]
        self.outcome.stage = f"stage {self.count} ({printable(own.name)})"
        stages = [stage for stage, _ in sides]
        if self.trial.objects == "copied":
            self.outcome.where = self.outcome.stage
            stages = loads(dumps(stages))
        self.saved = SavedState(stages) if self.trial.reset_each_call else None
        audits = [Audit(stage) for stage in stages] if self.trial.audited else []
        stages = [audit.stage for audit in audits] or stages
        pairs: list[Pair] = []
        for stage, (original, data) in zip(stages, sides):
            records = [(self.twin(k), self._given(v)) for k, v in records_of(data)]
            self._enter(UserFunction("mapper", original.map))
            pairs += self._noted("mapper", self._mapped(stage, records))
        if own.reduce is not None:
            for audit in audits:  # Before a changed key is grouped.
                audit.verify(at_end=False)
            pairs = self._reduced(stages[0], own, pairs)
        for audit in audits:
            audit.verify(at_end=True)
        self.outcome.where = self.outcome.stage
        return Dataset.of(Stream(pairs, len(pairs)))

    def _call(self, interpreter: Interpreter, node: Call, value: Value) -> Dataset:
        by, value = UserFunction("step", node.function), interpreter.recognised(value)
        if not isinstance(value, Given):
            given = interpreter.for_step(value)
            # What a stage has made is the step's to change. The job's own input is not.
            if self.trial.objects == "shared":
                dict.update(given, {key: _copied(v) for key, v in given.items() if pickles(v)})
            value = Dataset.of(given)
        self.outcome.stage, self.outcome.where = "", f"the {by}"
        output = interpreter.data(run_node(node, interpreter, value))
        check_unchanged(self.input, by)
        pairs = self._noted("step", [(key, value) for key, value in records_of(output)])
        return Dataset.of(output if isinstance(output, dict) else Stream(pairs, len(pairs)))

    def _given(self, value: Any) -> Any:
        if self.trial.objects == "original":
            return value
        return self.twin(_with_leaves(value, self.twin))

    def _sent(self, value: Any) -> Any:
        """A value on its way from one function to the next."""
        if self.jitter is None:
            return _copied(value) if self.trial.objects == "copied" else value
        value = self.jitter(value)
        self.outcome.floats = self.jitter.least, self.jitter.greatest
        return value

    def _mapped(self, stage: Stage, records: list[Pair]) -> list[Pair]:
        # A combiner's input stays put, or one that rounds would pass its own jumps off as noise.
        moves = self.jitter and not (stage.combines and self.trial.sizes)
        sent = self._sent if moves else self.twin

        def emit(key: Any, value: Any) -> list[Pair]:
            pairs = [(k, sent(v)) for k, v in pairs_of(stage.map(key, value))]
            for emitted, _ in pairs:
                check_key(emitted)
            return [(self.twin(k), v) for k, v in pairs]

        return [pair for pairs in self._each(emit, records) for pair in pairs]

    def _reduced(self, stage: Stage, own: Stage, pairs: list[Pair]) -> list[Pair]:
        """`stage` has the functions to call, and `own` those that the user would recognise."""
        groups: dict[Any, list[Any]] = {}
        for key, value in pairs:
            groups.setdefault(key, []).append(value)
        cuts = stage.combines and bool(self.trial.sizes)
        if stage.combines:
            self.outcome.largest_group = max(
                [self.outcome.largest_group, *map(len, groups.values())]
            )
        if isinstance(own.reduce, Fold):
            role = "fold"
            summarize = UserFunction("summarize", own.reduce.summarize)
            merge = UserFunction("merge", own.reduce.merge)
            self._enter(f"fold {own.reduce}, with its {summarize} and {merge}")
        else:
            role = "combiner" if cuts else "reducer"
            self._enter(UserFunction(role, own.combine if cuts else own.reduce))

        def reduce(key: Any, values: list[Any]) -> Any:
            assert stage.reduce is not None
            if isinstance(fold := stage.reduce, Fold):
                pieces = self.trial.pieces(values)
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

        pieces, passes = self.trial.pieces(values), self.trial.passes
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
            if self.saved is not None and perf_counter() < self.reset_until:
                self.saved.restore()
            try:
                results.append(function(key, value))
            except UsageError as error:
                raise RuleError(str(error), "shape") from None
            except Exception:
                self.outcome.where += f", key {show(key)}"
                raise
        return results[::way]

    def _enter(self, function: UserFunction | str) -> None:
        self.outcome.where = f"{self.outcome.stage}, the {printable(str(function))}"

    def _noted(self, role: str, pairs: list[Pair]) -> list[Pair]:
        self.outcome.most_pairs = max(self.outcome.most_pairs, len(pairs))
        if self.jitter is None:
            self.outcome.outputs.append(Output(self.outcome.where, role, _for_caller(pairs)))
        return pairs


def _copied(value: Any) -> Any:
    """As another process would get it."""
    return loads(dumps_here(value))


class _Interner:
    """Makes equal values one object.

    >>> intern = _Interner()
    >>> intern([1]) is intern([1])
    True
    """

    def __init__(self) -> None:
        self._known: dict[bytes, Any] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, float) and math.isnan(value):
            return value
        return self._known.setdefault(dumps_here(value), value)


def _with_leaves(value: Any, change: Callable[[Any], Any], depth: int = 3) -> Any:
    """`value`, with the immutable things in its lists and dicts changed in place."""
    if is_frozen(value):
        return change(value) if value == value else value
    if type(value) in (list, dict) and depth:
        for place in range(len(value)) if type(value) is list else value:
            value[place] = _with_leaves(value[place], change, depth - 1)
    return value


def _for_caller(value: Any) -> bytes:
    """A step in the caller may make what cannot travel. Only its type is compared, then."""
    try:
        return dumps_whole(value)
    except Exception:
        pairs = value.items() if isinstance(value, dict) else value
        return dumps_whole(
            type(value)((k, v if pickles(v) else type(v).__name__) for k, v in pairs)
        )


def _seed(seed: int) -> int:
    random.seed(seed)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(seed)
    return _generators()


def _generators() -> int:
    numpy = sys.modules.get("numpy.random")
    _, words, position, *_ = numpy.get_state() if numpy else (None, [0], 0)
    return hash((random.getstate()[1], int(words[0]), position))
