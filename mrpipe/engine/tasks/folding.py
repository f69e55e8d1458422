"""Gathering the pairs of a stock fold, across splits for as long as that cannot show."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any

from mrpipe.engine.failures import Failed, caught
from mrpipe.engine.memory import ROW_BYTES, SizeEstimator, weigh
from mrpipe.engine.tasks.grouping import Combining, Gatherer, Listing
from mrpipe.engine.tasks.map_side import Groups, MapSide, Tally, key_weight
from mrpipe.engine.tasks.reducing import Reduction
from mrpipe.engine.tasks.summaries import summary_of
from mrpipe.folds.fold import Shortcut

_BYTES_BETWEEN_SUMMARIES = 2**26
_LONG_GROUP = 16
_SELDOM = 0.7  # With this many distinct keys for each pair, grouping costs more than it saves.
_MOST_LISTED = 2**18
_LARGE_VALUE = 400  # In bytes. Two such values cost more to send than to summarize.


class Totals(Gatherer):
    """Adds up ints, or `ones`, with no lists. Any other value makes it hand over to `Folding`."""

    def __init__(self, side: MapSide, shortcut: Shortcut, ones: bool) -> None:
        super().__init__(side)
        self.shortcut, self.ones = shortcut, ones
        self.totals: dict[Any, int] = {}
        self._weighed = 0  # Only a new key takes memory, so the estimator counts keys.
        self._added = Tally()

    def gather(self, pairs: Iterator[Any]) -> Gatherer:
        emitter, estimator, totals = self.side.emitter, self.estimator, self.totals
        counted = self._added.of(pairs) if self.side.work.measures else pairs
        while emitter.into_totals(
            counted, totals, self.ones, estimator.stride and self._weighed + estimator.stride
        ):
            new = len(totals) - self._weighed
            if estimator.add(new, next(reversed(totals)), new * ROW_BYTES):
                self.flush()
            self._weighed = len(totals)
        if emitter.not_an_int is None:
            return self
        self.flush()
        return folding(self.side, self.shortcut).gather(chain([emitter.not_an_int], pairs))

    def flush(self) -> None:
        side, totals = self.side, self.totals
        if side.work.measures and sum(totals.values()) == self._added.count:
            side.note_largest(totals, totals.values())  # The totals are as good as counts.
        side.write_values(totals)


class Keeping(Gatherer):
    """Holds one value for each key, such as its last, so that the others are freed at once."""

    def __init__(self, side: MapSide, keep: Callable[[dict[Any, Any], Any, Any], object]) -> None:
        super().__init__(side)
        self.held: dict[Any, Any] = {}
        self._keep = partial(keep, self.held)
        self._counts: Counter[Any] = Counter()
        self._raw = _raw_estimator(side)

    def gather(self, pairs: Iterator[Any]) -> Gatherer:
        side, held, estimator, raw = self.side, self.held, self.estimator, self._raw
        while True:
            keys: list[Any] = []
            values: list[Any] = []
            if not (last := side.emitter.into_columns(islice(pairs, raw.stride), keys, values)):
                return self
            raw.add(len(keys), last)
            deque(map(self._keep, keys, values), 0)
            if side.work.measures:
                self._counts.update(keys)
            # A later value may be larger than the one that it replaces, so all are weighed anew.
            estimator.weight = 0
            if estimator.add(len(held), last, len(held) * ROW_BYTES):
                self.flush()

    def flush(self) -> None:
        self.side.note_largest(self._counts, self._counts.values())
        self._counts.clear()
        self.side.write_values(self.held)


class Folding(Gatherer):
    """Groups the values that the fold selects, and now and then summarizes the long groups.

    From the first values whose result a split could change, it summarizes split by split.
    """

    def __init__(self, side: MapSide, shortcut: Shortcut) -> None:
        super().__init__(side)
        self.shortcut = shortcut
        self.groups: Groups = {}
        self._raw = _raw_estimator(side)
        self._since_summaries = 0
        self._sample: Any = None
        self._by_split: Combining | None = None

    def gather(self, pairs: Iterator[Any]) -> Gatherer:
        side, groups = self.side, self.groups
        while True:
            known, stride = len(groups), self._raw.stride
            lists, values = side.emitter.beside_groups(islice(pairs, stride), groups)
            if not values:
                return self
            is_exact, heavy = self.shortcut.is_exact, self._raw.add(len(values), values[-1])
            selected = self._selected(lists, values)
            if self._by_split is None and (is_exact is None or is_exact(selected)):
                deque(map(list.append, lists, selected), 0)
                self._make_room(selected, len(groups) - known, heavy)
            else:
                self._gather_by_split(lists, selected)
            if len(values) != stride:
                return self

    def end_split(self) -> None:
        if self._by_split is not None:
            self._by_split.end_split()

    def flush(self) -> None:
        if self.side.partitions > 1 or self.side.limit:
            self._summarize()
        self.side.note_largest(self.groups, map(len, self.groups.values()))
        self.side.write_groups(self.groups)
        if self._by_split is not None:
            self._by_split.flush()

    def close(self) -> None:
        if self._by_split is not None:
            self._by_split.close()

    def _selected(self, lists: list[list[Any]], values: list[Any]) -> list[Any]:
        if (select := self.shortcut.select) is None:
            return values
        try:
            return select(values)
        except BaseException as error:
            failure = caught(error, "combine")
        for key, value in zip(self._keys_of(lists), values):  # Find the earliest value to blame.
            try:
                select([value])
            except BaseException as error:
                raise Failed(caught(error, "combine", key)) from None
        raise Failed(failure)

    def _make_room(self, selected: list[Any], new_keys: int, heavy: bool) -> None:
        """Write or summarize, if it is time. `heavy` says that the values take many bytes."""
        groups, estimator = self.groups, self.estimator
        self._since_summaries += len(selected)
        self._sample = selected[-1]
        keys_weight = new_keys and estimator.limit and new_keys * (ROW_BYTES + key_weight(groups))
        if estimator.add(len(selected), selected[-1], keys_weight or 0):
            self.flush()
        elif self._since_summaries > (len(groups) if heavy else _LONG_GROUP * len(groups) + 2**17):
            self._summarize()

    def _summarize(self) -> None:
        self._since_summaries = 0
        if not self.shortcut.shrinks:
            return
        least = 2 if weigh(self._sample) > _LARGE_VALUE else _LONG_GROUP
        long = {key: group for key, group in self.groups.items() if len(group) >= least}
        self.side.note_largest(long, map(len, long.values()))
        for group in long.values():
            # Values that cannot be folded are left to the reduce phase, which reports them.
            with suppress(Exception):
                group[:] = [summary_of(self.shortcut.fold, group)]
                self.side.output.summarized = True

    def _gather_by_split(self, lists: list[list[Any]], selected: list[Any]) -> None:
        keys, side = self._keys_of(lists), self.side
        earlier = {key: group for key, group in self.groups.items() if group}
        self.groups.clear()
        if self._by_split is None:
            side.write_groups(earlier)
            side.output.summarized = True
            summarize = Reduction(partial(summary_of, self.shortcut.fold), False, "combine")
            self._by_split = Combining(side, summarize)
        self._by_split.gather(zip(keys, selected))

    def _keys_of(self, lists: list[list[Any]]) -> list[Any]:
        keys = dict(zip(map(id, self.groups.values()), self.groups))
        return list(map(keys.__getitem__, map(id, lists)))


class FoldListing(Listing):
    """Writes a row for each pair while keys seldom repeat, and then hands over to `Folding`.

    Keys may repeat only after a long time, so a long task hands over in any case.
    """

    def __init__(self, side: MapSide, shortcut: Shortcut) -> None:
        super().__init__(side, {})
        self.shortcut = shortcut
        self._distinct: set[Any] = set()  # Among the rows that are not yet written.
        self._raw = _raw_estimator(side)

    def gather(self, pairs: Iterator[Any]) -> Gatherer:
        side, is_exact, raw = self.side, self.shortcut.is_exact, self._raw
        while side.output.rows < _MOST_LISTED:
            keys: list[Any] = []
            values: list[Any] = []
            if not (last := side.emitter.into_columns(islice(pairs, raw.stride), keys, values)):
                return self
            if is_exact and not is_exact(values):
                self.flush()  # These rows may be of earlier splits.
                self.keys, self.values = keys, values
                break
            self.keys += keys
            self.values += values
            self._distinct.update(keys)
            if len(self._distinct) < _SELDOM * len(self.keys):
                break
            if raw.add(len(keys), last) or len(self.keys) >= self.most:
                self.flush()
        return Folding(side, self.shortcut).gather(chain(zip(self.keys, self.values), pairs))

    def flush(self) -> None:
        self._distinct.clear()
        super().flush()


def folding(side: MapSide, shortcut: Shortcut) -> Gatherer:
    """The gatherer to begin with. With one partition, grouping early saves doing it later."""
    lists = side.partitions > 1 and shortcut.select is None
    return FoldListing(side, shortcut) if lists else Folding(side, shortcut)


def _raw_estimator(side: MapSide) -> SizeEstimator:
    """For the values as they are emitted. It takes few large ones at once, even with no budget."""
    return SizeEstimator(min(side.limit or 2**62, _BYTES_BETWEEN_SUMMARIES))
