"""The map side of a stage: gather pairs within the memory limit, combine them, and route them."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, count, islice
from typing import Any, NamedTuple

from mrpipe import folds
from mrpipe.code.pickled import Pickled
from mrpipe.engine.collector import CollectorPaused
from mrpipe.engine.failures import Failed
from mrpipe.engine.memory import ROW_BYTES, SizeEstimator, weigh
from mrpipe.engine.scheduling.cuts import Cut, split_up
from mrpipe.engine.shuffle.blocks import BLOCK_ROWS
from mrpipe.engine.shuffle.routing import Unroutable, stable_hashes
from mrpipe.engine.shuffle.rows import Rows, scatter
from mrpipe.engine.shuffle.spilling import Scratch, groups_in
from mrpipe.engine.tasks.emitting import Emitter
from mrpipe.engine.tasks.reducing import Reduction
from mrpipe.engine.tasks.report import TaskContext
from mrpipe.folds.fold import Fold
from mrpipe.io.source import Split
from mrpipe.plan.stages import Stage
from mrpipe.text import show

Groups = dict[Any, list[Any]]
Splits = Iterator[Iterator[Any]]  # For each split, the pairs that it maps to.

_PROBE = 2048  # So many pairs tell whether grouping them before the shuffle is worth its cost.
_ROOM_FOR_SMALL_BLOCKS = 16 * 2**20
_ADDING = ((folds.count.summarize, folds.count.merge), (folds.sum.summarize, folds.sum.merge))


class MapInput(NamedTuple):
    """A map task's input: splits of files, or else the records from position `start` on."""

    parts: Sequence[Split]
    start: int | None = None
    cut: Cut | None = None


def map_task(stage: Stage, work: TaskContext, piece: MapInput, partitions: int, skip: int) -> None:
    """Map a piece of the input, and write blocks for the partitions."""
    work.report.partitions = partitions
    side = _MapSide(work, Emitter(stage.map, work.report, skip), partitions)
    splits, reduce = side.splits(piece), stage.reduce
    if reduce is None:
        side.write_pairs(chain.from_iterable(splits), {})
    elif isinstance(reduce, Fold) and (reduce.summarize, reduce.merge) in _ADDING:
        if rest := side.write_totals(splits, ones=reduce.summarize is len):
            side.write_combined(rest, Reduction.combining(stage))
    elif stage.combines:
        side.write_combined(splits, Reduction.combining(stage))
    else:
        side.write_groups(chain.from_iterable(splits))
    if side.heavy and stage.combines:  # Otherwise the reduce task sees whole groups.
        [(key, most)] = side.heavy.most_common(1)
        work.report.largest = most, show(key)


class _MapSide:
    def __init__(self, work: TaskContext, emitter: Emitter, partitions: int) -> None:
        self.work = work
        self.report = work.report
        self.emitter = emitter
        self.partitions = partitions
        self.estimator = SizeEstimator(work.block_io.limit)
        self.heavy: Counter[Any] | None = Counter() if work.measures else None

    def splits(self, piece: MapInput) -> Splits:
        emitter, work = self.emitter, self.work
        for part in piece.parts:
            emitter.split = Pickled(part) if piece.start is None else None
            try:
                records = work.watched(part.read(emitter.reject), int(piece.start is not None))
                outputs = emitter.outputs(records)
                if piece.start is None or piece.cut is None:
                    yield chain.from_iterable(outputs)
                else:
                    yield from map(chain.from_iterable, split_up(outputs, piece.start, piece.cut))
            except Exception as error:
                raise emitter.unreadable(error) from None
            if work.tick is not None and piece.start is None:
                work.tick(part.size)

    def write_pairs(self, pairs: Iterator[Any], probed: Groups) -> None:
        """Write a row for each pair, after those that have been `probed` already."""
        keys = [key for key, group in probed.items() for _ in group]
        values = list(chain.from_iterable(probed.values()))
        probed.clear()
        full = True
        while full:
            full = self._list(pairs, keys, values)
            self.report.pairs += len(keys)
            self._write(Rows(self._orders(len(keys)), keys, values))
            keys, values = [], []

    def write_groups(self, pairs: Iterator[Any]) -> None:
        groups: Groups = {}
        if self.partitions > 1:
            if full := self._gather(islice(pairs, _PROBE), groups):
                self._write(self._raw(groups))
                groups = {}
            if full or len(groups) > 0.8 * _PROBE:
                return self.write_pairs(pairs, groups)
        while self._gather(pairs, groups):
            self._write(self._raw(groups))
            groups = {}
        self._write(self._raw(groups))

    def write_totals(self, splits: Splits, ones: bool) -> Splits | None:
        """Add ints up with no lists, and across splits, which cannot show in a sum of ints.

        At the first value that is no int it stops, and returns what is left of the splits.
        """
        emitter, estimator, numbers = self.emitter, self.estimator, count(1)
        totals: dict[Any, int] = {}
        known = 0  # Only a new key takes memory, so strides are in keys.
        for pairs in splits:
            counted = compress(pairs, numbers) if self.work.measures else pairs
            while emitter.into_totals(
                counted, totals, ones, estimator.stride and known + estimator.stride
            ):
                new = len(totals) - known
                if estimator.add(new, next(reversed(totals)), new * ROW_BYTES):
                    self._write_totals(totals)
                known = len(totals)
            if emitter.stray is not None:
                break
        if self.work.measures:
            added = next(numbers) - 1 - (emitter.stray is not None)
            self.report.pairs += added
            if totals and sum(totals.values()) == added:  # Then the totals are as good as counts.
                self._note_largest(totals, list(totals.values()))
        self._write_totals(totals)
        return None if emitter.stray is None else chain([chain([emitter.stray], pairs)], splits)

    def write_combined(self, splits: Splits, combine: Reduction) -> None:
        partials: Groups = {}
        estimator = SizeEstimator(self.work.block_io.limit)
        try:
            for pairs in splits:
                groups: Groups = {}
                self.estimator.weight = 0
                if self._gather(pairs, groups):
                    self._write_partials(partials)
                    self._combine_on_disk(pairs, groups, combine)
                elif groups:
                    self._count(groups)
                    states: list[Any] = []
                    combine.extend(states, groups.items())
                    _append_each(partials, groups, states)
                    rows = len(states)
                    if estimator.limit and estimator.add(
                        rows, states[-1], rows * _key_weight(groups)
                    ):
                        self._write_partials(partials)
        except Failed as failed:
            if failed.failure.phase == "combine":  # A failure to map a later record comes first.
                rest = chain.from_iterable(splits)
                while self.emitter.into_groups(islice(rest, 64), {}):
                    pass
            raise
        self._write_partials(partials)

    def _combine_on_disk(self, pairs: Iterator[Any], groups: Groups, combine: Reduction) -> None:
        """A split's pairs outgrow the limit, and each of its groups must still be combined once."""
        scratch = Scratch()
        try:
            own, blocks, more = scratch.block_io(self.estimator.limit), [], True
            while groups:
                blocks.append(own.put(self._raw(groups), room=0))
                groups.clear()
                more = more and self._gather(pairs, groups)
            for rows in combine.over(groups_in(blocks, own), self.work, units=0):
                self._write(rows._replace(values=[[s] for s in rows.values], grouped=True))
        finally:
            scratch.close()

    def _gather(self, pairs: Iterator[Any], groups: Groups) -> bool:
        """Group pairs until the limit is reached, or until they run out: then return False."""
        estimator = self.estimator
        if estimator.stride is None:
            self.emitter.into_groups(pairs, groups)
            return False
        known = len(groups)
        while last := self.emitter.into_groups(islice(pairs, estimator.stride), groups):
            new, known = len(groups) - known, len(groups)
            if estimator.add(
                estimator.stride, last[1], new and new * (ROW_BYTES + _key_weight(groups))
            ):
                return True
        return False

    def _list(self, pairs: Iterator[Any], keys: list[Any], values: list[Any]) -> bool:
        """Add pairs to the columns until it is time to write, or until they run out (False)."""
        estimator, most = self.estimator, sys.maxsize
        # Rows are best routed while still in the processor's cache, unless their blocks may spill.
        if self.partitions > 1 and self.work.room > _ROOM_FOR_SMALL_BLOCKS:
            most = BLOCK_ROWS * self.partitions
        while last := self.emitter.into_columns(
            islice(pairs, estimator.stride or most), keys, values
        ):
            taken = estimator.stride or 0
            if estimator.add(taken, last[1], taken and taken * weigh(last[0])) or len(keys) >= most:
                estimator.weight = 0
                return True
        return False

    def _count(self, groups: Groups) -> None:
        if self.heavy is not None and groups:
            sizes = list(map(len, groups.values()))
            self.report.pairs += sum(sizes)
            self._note_largest(groups, sizes)

    def _note_largest(self, keys: Iterable[Any], sizes: list[int]) -> None:
        if self.heavy is not None:
            most = max(sizes)
            self.heavy[next(islice(keys, sizes.index(most), None))] += most

    def _raw(self, groups: Groups) -> Rows:
        self._count(groups)
        return Rows(self._orders(len(groups)), list(groups), list(groups.values()), True)

    def _write_partials(self, partials: Groups) -> None:
        self._write(
            Rows(self._orders(len(partials)), list(partials), list(partials.values()), True)
        )
        partials.clear()

    def _write_totals(self, totals: dict[Any, int]) -> None:
        grouped = self.partitions == 1  # Then the reduce task has no need to group them again.
        values = [[total] for total in totals.values()] if grouped else list(totals.values())
        rows = Rows(self._orders(len(totals)), list(totals), values, grouped)
        totals.clear()
        self._write(rows)

    def _orders(self, rows: int) -> range:
        self.report.rows += rows
        return range(self.report.rows - rows, self.report.rows)

    def _write(self, rows: Rows) -> None:
        if not rows.keys:
            return
        if self.work.measures:
            self.report.shuffled += sum(map(len, rows.values)) if rows.grouped else len(rows.keys)
        for place, piece in self._routed(rows):
            self.work.put(place, piece)

    def _routed(self, rows: Rows) -> Iterable[tuple[int, Rows]]:
        if self.partitions > 1 and not self.report.unrouted:
            try:
                return scatter(rows, stable_hashes(rows.keys), self.partitions)
            except Unroutable:
                self.report.unrouted = True
        return [(0, rows)]


def _key_weight(groups: Groups) -> int:
    """That of the newest key. The last pair's is most often a common key, and those are short."""
    return weigh(next(reversed(groups)))


def _append_each(lists: Groups, keys: Iterable[Any], values: list[Any]) -> None:
    find = lists.get
    with CollectorPaused():
        for key, value in zip(keys, values):
            held = find(key)
            if held is None:
                lists[key] = [value]
            else:
                held.append(value)
