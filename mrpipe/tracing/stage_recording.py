"""One stage's functions, wrapped so that they note what passes through them.

The engine does the grouping. Each value travels with its item, so a combiner's or reducer's wrapper
learns from its arguments what it was given.

A stage that combines must give what a normal run gives, and a normal run cuts where it likes. So it
runs with only its mapper wrapped, and copies of its pairs then go through the engine again, in the
splits that the trace shows. No mapper is called twice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from itertools import count, pairwise
from typing import Any

from mrpipe.code.introspection import is_frozen
from mrpipe.code.snapshots import same
from mrpipe.engine.failures import add_note
from mrpipe.engine.interpreter import IN_CALLER, RunOptions
from mrpipe.engine.run import run
from mrpipe.engine.scheduling.cuts import ending_at
from mrpipe.folds.fold import Fold
from mrpipe.plan.stages import Pair, Stage, pairs_of
from mrpipe.text import counted, printable
from mrpipe.tracing.brief import brief
from mrpipe.tracing.model import Item, Row, Split

# Finds where a record came from, given its position, key and text.
Upstream = Callable[[int, Any, str], Item]
Tagged = list[tuple[Item, Any]]


class StageRecorder:
    """Records one run of one stage, or of all the sides of a join."""

    def __init__(self, stage: Stage, splits: int) -> None:
        self.stage, self.splits = stage, splits
        self.sides: list[tuple[str, list[Row]]] = []
        self.emitted: list[Item] = []  # Every pair so far, in order.
        self.groups: dict[Any, Item] = {}
        self.otherwise: dict[Item, str] = {}
        self._combined: dict[Item, Item] = {}  # By the first pair of each.
        self._copies: list[list[Pair]] = []  # Of each record's pairs, to combine again.
        self._memo: dict[int, Any] = {}

    def wrapped(self, side: Stage, name: str, upstream: Upstream) -> Stage:
        """The stage to give the engine in place of `side`."""
        rows: list[Row] = []
        self.sides.append((name, rows))
        positions = count()

        def map(key: Any, value: Any) -> Iterable[Pair]:
            text, made = brief(value), list[Item]()
            record = Item(key, text, (upstream(next(positions), key, text),))
            rows.append(Row(record, made))
            self._copies.append([])
            return (self._emit(record, made, *pair) for pair in pairs_of(side.map(key, value)))

        if side.reduce is None or side.combines:
            return replace(side, map=map)
        return replace(side, map=map, reduce=self._reduce)

    def reduced(self, output: dict[Any, Any]) -> list[Row]:
        """The reduce side of the picture, given what the engine made of the wrapped stage."""
        again = self._combine_again() if self.stage.combines else None
        groups = []
        for key, value in output.items():
            item = Item(key, brief(value), (self.groups[key],))
            groups.append(Row(self.groups[key], [item]))
            if again is not None and _differs(item.text, value, again[key]):
                self.otherwise[item] = brief(again[key])
        return groups

    def cut(self) -> list[Split]:
        """The map side of the picture."""
        return [split for side in self.sides for split in self._cut(*side)]

    def _emit(self, record: Item, made: list[Item], key: Any, value: Any) -> Pair:
        made.append(pair := Item(key, brief(value), (record,)))
        self.emitted.append(pair)
        if self.stage.combines:
            self._copies[-1].append((key, (pair, self._copy(value))))
        elif self.stage.reduce is not None:
            return key, (pair, value)
        return key, value

    def _copy(self, value: Any) -> Any:
        """So that a combiner which changes its values cannot reach the result a second time."""
        try:
            return value if is_frozen(value) else deepcopy(value, self._memo)
        except Exception:
            self._memo.clear()  # It may hold half a copy.
            return value

    def _combine(self, key: Any, tagged: Tagged) -> tuple[Item, Any]:
        pairs, values = zip(*tagged)
        fold, combine = self.stage.reduce, self.stage.combine
        if isinstance(fold, Fold):
            state = fold.summarize(list(values))
        else:
            assert combine is not None
            state = combine(key, list(values))
        item = self._combined[pairs[0]] = Item(key, brief(state), pairs)
        return item, state

    def _reduce(self, key: Any, tagged: Tagged) -> Any:
        reduce, values = self.stage.reduce, [value for _, value in tagged]
        assert reduce is not None
        self.groups[key] = Item(key, brief(values), tuple(item for item, _ in tagged))
        return reduce.complete(values) if isinstance(reduce, Fold) else reduce(key, values)

    def _combine_again(self) -> dict[Any, Any]:
        stage = Stage(self.stage.name, lambda _, pairs: pairs, self._reduce, self._combine)
        cut = ending_at(_edges(len(self._copies), self.splits))
        options = RunOptions(IN_CALLER, ignores_ties=True, cut=lambda _: cut)
        try:
            return run((stage,), dict(enumerate(self._copies)), options).result  # type: ignore[no-any-return]
        except Exception as error:
            add_note(
                error,
                f"mrpipe: {printable(stage.name)} works in a normal run, and fails when cut into "
                f"{counted(self.splits, 'split')}. mrpipe.testing.check finds the law it breaks.",
            )
            raise

    def _cut(self, side: str, rows: Sequence[Row]) -> Iterable[Split]:
        for number, (start, stop) in enumerate(pairwise(_edges(len(rows), self.splits)), 1):
            pairs = (pair for row in rows[start:stop] for pair in row.made)
            combined = [self._combined[pair] for pair in pairs if pair in self._combined]
            yield Split(f"{side} {number}", rows[start:stop], combined)


def _edges(total: int, splits: int) -> list[int]:
    splits = min(splits, total)
    return [0, *(-(-total * number // splits) for number in range(1, splits + 1))]


def _differs(text: str, value: Any, other: Any) -> bool:
    """Whether a reader would see a difference, and it is more than an address in a `repr`."""
    with suppress(Exception):
        return text != brief(other) and not same(value, other)
    return False
