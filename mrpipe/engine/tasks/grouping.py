"""Gathering a stage's pairs on the map side: as groups, as single rows, or through a combiner."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from mrpipe.engine.collector import CollectorPaused
from mrpipe.engine.memory import SizeEstimator, weigh
from mrpipe.engine.shuffle.blocks import BLOCK_ROWS, Block
from mrpipe.engine.shuffle.spilling import Scratch, groups_in
from mrpipe.engine.tasks.map_side import Groups, MapSide, Tally, key_weight
from mrpipe.engine.tasks.reducing import Reduction

_PROBE = 2048  # So many pairs tell whether grouping them before the shuffle is worth its cost.
_SMALL_LIMIT = 16 * 2**20


class Gatherer(ABC):
    """One way to hold a stage's pairs within the memory limit until they are written."""

    def __init__(self, side: MapSide) -> None:
        self.side = side
        self.estimator = SizeEstimator(side.limit)

    @abstractmethod
    def gather(self, pairs: Iterator[Any]) -> Gatherer:
        """Take all these pairs. Return the gatherer for the next ones, which is usually itself."""

    def end_split(self) -> None:  # noqa: B027
        """The pairs so far complete a split."""

    def flush(self) -> None:  # noqa: B027
        """Write all that is held."""

    def close(self) -> None:  # noqa: B027
        """The task has ended, well or badly."""


class Grouping(Gatherer):
    """Writes a row for each key, unless the first pairs show that keys seldom repeat."""

    def __init__(self, side: MapSide) -> None:
        super().__init__(side)
        self.groups: Groups = {}
        self._probe = Tally() if side.partitions > 1 else None

    def gather(self, pairs: Iterator[Any]) -> Gatherer:
        side, groups = self.side, self.groups
        if probe := self._probe:
            if side.fill(probe.of(islice(pairs, _PROBE - probe.count)), groups, self.estimator):
                self.flush()
                return Listing(side, {}).gather(pairs)
            if probe.count < _PROBE:
                return self
            if len(groups) > 0.8 * _PROBE:
                return Listing(side, groups).gather(pairs)
            self._probe = None
        while side.fill(pairs, groups, self.estimator):
            self.flush()
        return self

    def flush(self) -> None:
        self.side.write_groups(self.groups)


class Listing(Gatherer):
    """Writes a row for each pair, after those of the groups that it starts with."""

    def __init__(self, side: MapSide, groups: Groups) -> None:
        super().__init__(side)
        self.keys = [key for key, group in groups.items() for _ in group]
        self.values = list(chain.from_iterable(groups.values()))
        groups.clear()
        # Rows are best routed while they are in the processor's cache. But under a small limit
        # blocks are small already, and the caller holds a handle for each.
        roomy = side.limit is None or side.limit > _SMALL_LIMIT
        self.most = BLOCK_ROWS * side.partitions if roomy else sys.maxsize

    def gather(self, pairs: Iterator[Any]) -> Gatherer:
        estimator, into_columns = self.estimator, self.side.emitter.into_columns
        while True:
            before, stride = len(self.keys), estimator.stride or self.most
            if not (last := into_columns(islice(pairs, stride), self.keys, self.values)):
                return self
            taken = len(self.keys) - before
            if estimator.add(taken, last[1], taken * weigh(last[0])) or before >= self.most:
                self.flush()

    def flush(self) -> None:
        rows = self.side.rows(self.keys, self.values)
        self.keys, self.values, self.estimator.weight = [], [], 0
        self.side.write(rows)


class Combining(Gatherer):
    """Combines each group of each split exactly once, on disk if the split outgrows the limit."""

    def __init__(self, side: MapSide, combine: Reduction) -> None:
        super().__init__(side)
        self.combine = combine
        self.groups: Groups = {}  # Those of the current split.
        self.combined: Groups = {}  # For each key, one value from each earlier split.
        self._combined_size = SizeEstimator(side.limit)
        self._scratch: Scratch | None = None
        self._spilled: list[Block] = []

    def gather(self, pairs: Iterator[Any]) -> Gatherer:
        while self.side.fill(pairs, self.groups, self.estimator):
            self._spill()
        return self

    def end_split(self) -> None:
        side, groups, self.estimator.weight = self.side, self.groups, 0
        if self._scratch is not None:
            self._spill()
            portions = groups_in(self._spilled, self._scratch.block_io(side.limit))
            for rows in self.combine.over(portions, side.work, units=0):
                side.write(rows._replace(values=[[each] for each in rows.values], grouped=True))
            self.close()
        elif groups:
            side.note_largest(groups, map(len, groups.values()))
            states: list[Any] = []
            self.combine.extend(states, groups.items())
            _append_each(self.combined, groups, states)
            self.groups, size, count = {}, self._combined_size, len(states)
            if size.limit and size.add(count, states[-1], count * key_weight(groups)):
                self.flush()

    def flush(self) -> None:
        self.side.write_groups(self.combined)

    def close(self) -> None:
        if self._scratch is not None:
            self._scratch.close()
        self._scratch, self._spilled = None, []

    def _spill(self) -> None:
        side, groups = self.side, self.groups
        if self._scratch is None:
            self.flush()  # Earlier splits must take the earlier orders.
            self._scratch = Scratch()
        if groups:
            side.note_largest(groups, map(len, groups.values()))
            rows = side.rows(list(groups), list(groups.values()), True)
            self._spilled.append(self._scratch.block_io(side.limit).put(rows, room=0))
            groups.clear()


class Dropping(Gatherer):
    """Maps the rest of the input after a combiner has failed, since a mapper's failure wins."""

    def gather(self, pairs: Iterator[Any]) -> Gatherer:
        while self.side.emitter.into_groups(islice(pairs, 64), {}):
            pass
        return self


def _append_each(lists: Groups, keys: Groups, values: list[Any]) -> None:
    find = lists.get
    with CollectorPaused():
        for key, value in zip(keys, values):
            held = find(key)
            if held is None:
                lists[key] = [value]
            else:
                held.append(value)
