"""Running `map_batches`.

A batch lies within one split, and a task runs whole splits. So that nearly all batches are full,
the pass gets splits that hold many of them. Where its input has none such, as with tiny files, the
records are stored first and then cut by position.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from operator import attrgetter
from typing import Any

from toolz import count

from mrpipe.engine.inputs import records_of
from mrpipe.engine.interpreter import Interpreter, node_function
from mrpipe.engine.shuffle.output import StageOutput
from mrpipe.engine.tasks.batching import Whole
from mrpipe.engine.values import Dataset, Input, Value
from mrpipe.io.source import CountedSource, Reject, Source, Split
from mrpipe.plan.batches import MapBatches
from mrpipe.plan.joining import Lookup
from mrpipe.plan.stages import Pair, with_value

_USUAL_SPLITS, _FEWEST_SPLITS = 64, 8
_LONGEST_SPLIT = 65536
# How many batches a split must have room for. It takes more if a step before may drop records.
_BATCHES, _BATCHES_IF_DROPPED = 8, 64


@node_function.register
def _map_batches(node: MapBatches, interpreter: Interpreter, value: Value) -> Value:
    stage, inputs = node.stage, interpreter.inputs(value)
    ready = _in_long_splits(interpreter, inputs[0], stage.size) if len(inputs) == 1 else None
    if ready is None:
        stored = interpreter.stored([replace(each, tie=interpreter.tie) for each in inputs])
        ready = Input(_by_position(stored, stored.count(), stage.size))
    return Dataset((ready.then(stage, interpreter.tally(stage), interpreter.tie),))


@dataclass(frozen=True)
class _Resplit(Source[Any, Any]):
    """The records of `data`, in other splits."""

    data: Any
    parts: Sequence[Split]

    def splits(self) -> Sequence[Split]:
        return self.parts


@dataclass
class _Slice(Split):
    """Some of a mapping's records, from the position `start`."""

    records: list[Pair]
    start: int
    size: int

    def read(self, reject: Reject) -> Iterable[Pair]:
        return self.records

    def __str__(self) -> str:
        return f"the split of records {self.start:,} to {self.start + self.size - 1:,}"


def _in_long_splits(interpreter: Interpreter, input: Input, size: int) -> Input | None:
    """The input, if it can be cut for batches as it is. No executor has a say in that."""
    data, steps = input.data, input.steps
    if any(isinstance(step, Lookup) for step in steps):  # Its way to run decides what `data` is.
        return None
    tie = interpreter.tie
    if isinstance(data, StageOutput) and data.tracker is not interpreter.runner(tie).tracker:
        data = interpreter.stored([Input(data, tie)])
    drops = any(getattr(step.map, "func", None) is not with_value for step in steps)
    least = size * (_BATCHES_IF_DROPPED if drops else _BATCHES)
    if isinstance(data, Mapping | CountedSource):
        total = len(data) if isinstance(data, Mapping) else data.count()
        if not drops or total >= least * _FEWEST_SPLITS:
            return replace(input, data=_by_position(data, total, least if drops else size))
    elif isinstance(data, Source):
        splits = data.splits()
        if len(splits) >= _FEWEST_SPLITS and _middle_one_holds(splits, least):
            parts = [each if isinstance(each, Whole) else Whole(each, True) for each in splits]
            return replace(input, data=_Resplit(data, parts))
    return None


def _middle_one_holds(splits: Sequence[Split], least: int) -> bool:
    middle = sorted(splits, key=attrgetter("size"))[len(splits) // 2]
    with suppress(Exception):  # The pass will meet the error, in its turn.
        return bool(count(islice(middle.read(lambda key, error: None), least)) == least)
    return False


def _by_position(data: Any, total: int, unit: int) -> _Resplit:
    """The records in splits whose length is a multiple of `unit`."""
    length = unit * max(1, min(total // _USUAL_SPLITS, _LONGEST_SPLIT) // unit)
    ranges = [(start, min(start + length, total)) for start in range(0, total, length)]
    if isinstance(data, CountedSource):
        parts = [data.between(start, stop) for start, stop in ranges]
    else:
        records = iter(records_of(data))
        parts = [_Slice(list(islice(records, length)), a, b - a) for a, b in ranges]
    return _Resplit(data, [Whole(part, False) for part in parts])
