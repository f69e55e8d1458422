"""`MapSide`: what all the ways to gather one stage's pairs share. It counts, routes and writes."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import compress, islice, repeat
from operator import length_hint
from typing import Any

from mrpipe.engine.memory import ROW_BYTES, SizeEstimator, weigh
from mrpipe.engine.shuffle.routing import Unroutable, stable_hashes
from mrpipe.engine.shuffle.rows import Rows, scatter
from mrpipe.engine.tasks.emitter import Emitter
from mrpipe.engine.tasks.report import TaskContext
from mrpipe.text import show

Groups = dict[Any, list[Any]]


class Tally:
    """Counts the items that pass through it, at C speed.

    >>> tally = Tally()
    >>> list(tally.of("abc")), tally.count
    (['a', 'b', 'c'], 3)
    """

    def __init__(self) -> None:
        self._marks = repeat(True, sys.maxsize)

    def of(self, items: Iterable[Any]) -> Iterator[Any]:
        return compress(items, self._marks)

    @property
    def count(self) -> int:
        return sys.maxsize - length_hint(self._marks)


class MapSide:
    """One stage's mapper, and the output that its rows go to."""

    def __init__(self, emitter: Emitter, work: TaskContext, partitions: int) -> None:
        self.emitter, self.work, self.partitions = emitter, work, partitions
        self.limit = work.block_io.limit
        self.output = work.new_output()
        self.output.partitions = partitions
        self._heavy: Counter[Any] = Counter()

    def fill(self, pairs: Iterator[Any], groups: Groups, estimator: SizeEstimator) -> bool:
        """Group pairs until the limit is reached, or until they run out: then return False."""
        if estimator.stride is None:
            self.emitter.into_groups(pairs, groups)
            return False
        known, tally, counted = len(groups), Tally(), 0
        while last := self.emitter.into_groups(tally.of(islice(pairs, estimator.stride)), groups):
            new, known = len(groups) - known, len(groups)
            taken, counted = tally.count - counted, tally.count
            if estimator.add(taken, last[1], new and new * (ROW_BYTES + key_weight(groups))):
                return True
        return False

    def rows(self, keys: list[Any], values: list[Any], grouped: bool = False) -> Rows:
        """Rows that take the next orders of the task."""
        start = self.output.rows
        self.output.rows += len(keys)
        return Rows(range(start, start + len(keys)), keys, values, grouped)

    def write_groups(self, groups: Groups) -> None:
        """Write a row for each group, and empty the dict."""
        rows = self.rows(list(groups), list(groups.values()), True)
        groups.clear()
        self.write(rows)

    def write_values(self, held: dict[Any, Any]) -> None:
        """Write a row for each key's one value, and empty the dict."""
        grouped = self.partitions == 1  # Then the reduce task has no need to group them again.
        values = [[value] for value in held.values()] if grouped else list(held.values())
        rows = self.rows(list(held), values, grouped)
        held.clear()
        self.write(rows)

    def write(self, rows: Rows) -> None:
        """Route the rows, and write a block for each partition."""
        if not rows.keys:
            return
        if self.work.measures:
            self.output.shuffled += sum(map(len, rows.values)) if rows.grouped else len(rows.keys)
        self.work.put(self.output, self._routed(rows))

    def note_largest(self, keys: Iterable[Any], sizes: Iterable[int]) -> None:
        """For the statistics: remember the largest of these groups, which are about to shrink."""
        if self.work.measures and (counts := list(sizes)):
            most = max(counts)
            self._heavy[next(islice(keys, counts.index(most), None))] += most

    def report_largest(self) -> None:
        for key, most in self._heavy.most_common(1) if self._heavy else ():
            self.output.largest = most, show(key)

    def _routed(self, rows: Rows) -> Iterable[tuple[int, Rows]]:
        if self.partitions > 1 and not self.output.unrouted:
            try:
                return scatter(rows, stable_hashes(rows.keys), self.partitions)
            except Unroutable:
                self.output.unrouted = True
        return [(0, rows)]


def key_weight(groups: Groups) -> int:
    """Estimate a key's size from the one added last. Common keys tend to be shorter than most."""
    return weigh(next(reversed(groups)))
