"""The map side of a stage: gather pairs within the memory limit, combine them, and route them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from mrpipe.engine.blocks import Depot
from mrpipe.engine.cuts import Cut, split_up
from mrpipe.engine.emitting import Emitter
from mrpipe.engine.failures import Failed
from mrpipe.engine.memory import ROW_BYTES, Meter, weigh
from mrpipe.engine.reducing import Reduction
from mrpipe.engine.routing import Unroutable, places, stable_hashes
from mrpipe.engine.rows import Rows, scatter
from mrpipe.engine.spilling import Scratch, groups_in
from mrpipe.engine.tasks import Work
from mrpipe.io.source import Split
from mrpipe.stages import Stage
from mrpipe.text import show

Groups = dict[Any, list[Any]]

_PROBE = 2048  # So many pairs tell whether grouping them before the shuffle is worth its cost.


class Piece(NamedTuple):
    """A map task's input: splits of files, or else the records from position `start` on."""

    parts: Sequence[Split]
    start: int | None = None
    cut: Cut | None = None


def map_task(stage: Stage, work: Work, piece: Piece, partitions: int, skip: int) -> None:
    """Map a piece of the input, and write blocks for the partitions."""
    side = _MapSide(work, Emitter(stage.map, work.report, skip), partitions)
    splits = side.splits(piece)
    if stage.reduce is None:
        side.write_pairs(chain.from_iterable(splits))
    elif stage.combines:
        side.write_combined(splits, Reduction.combining(stage))
    else:
        side.write_groups(chain.from_iterable(splits))


class _MapSide:
    def __init__(self, work: Work, emitter: Emitter, partitions: int) -> None:
        self.work = work
        self.report = work.report
        self.emitter = emitter
        self.partitions = partitions
        self.meter = Meter(work.depot.limit)
        self.heavy: Counter[Any] | None = Counter() if work.measures else None

    def splits(self, piece: Piece) -> Iterator[Iterator[Any]]:
        """For each split, the pairs that it maps to."""
        emitter, work = self.emitter, self.work
        for part in piece.parts:
            emitter.split = part
            try:
                records = work.watched(part.read(emitter.reject), int(piece.start is not None))
                if piece.start is None or piece.cut is None:
                    yield emitter.pairs(records)
                else:
                    yield from map(emitter.pairs, split_up(records, piece.start, piece.cut))
            except Exception as error:
                raise emitter.unreadable(error) from None
            if work.tick is not None and piece.start is None:
                work.tick(part.size)

    def write_pairs(self, pairs: Iterator[Any]) -> None:
        meter, full = self.meter, True
        while full:
            keys: list[Any] = []
            values: list[Any] = []
            full = False
            while not full and (
                last := self.emitter.into_columns(islice(pairs, meter.stride), keys, values)
            ):
                count = meter.stride or 0
                full = meter.add(count, last[1], count and count * weigh(last[0]))
            self.report.pairs += len(keys)
            self._write(Rows(self._orders(len(keys)), keys, values))

    def write_groups(self, pairs: Iterator[Any]) -> None:
        groups: Groups = {}
        if self.partitions > 1:
            full = self._gather(islice(pairs, _PROBE), groups)
            if full or len(groups) > 0.8 * _PROBE:
                self._write(self._raw(groups))
                return self.write_pairs(pairs)
        while self._gather(pairs, groups):
            self._write(self._raw(groups))
            groups = {}
        self._write(self._raw(groups))

    def write_combined(self, splits: Iterator[Iterator[Any]], combine: Reduction) -> None:
        partials: Groups = {}
        meter = Meter(self.work.depot.limit)
        try:
            for pairs in splits:
                groups: Groups = {}
                self.meter.weight = 0
                if self._gather(pairs, groups):
                    self._write_partials(partials)
                    self._combine_on_disk(pairs, groups, combine)
                elif groups:
                    self._count(groups)
                    states: list[Any] = []
                    combine.extend(states, groups.items())
                    _append_each(partials, groups, states)
                    if meter.limit and meter.add(len(states), states[-1], self._weight(groups)):
                        self._write_partials(partials)
        except Failed as failed:
            if failed.failure.phase == "combine":  # A failure to map a later record comes first.
                rest = chain.from_iterable(splits)
                while self.emitter.into_groups(islice(rest, 64), {}):
                    pass
            raise
        self._write_partials(partials)
        if self.heavy:
            [(key, most)] = self.heavy.most_common(1)
            self.report.largest = most, show(key)

    def _combine_on_disk(self, pairs: Iterator[Any], groups: Groups, combine: Reduction) -> None:
        """A split's pairs outgrow the limit, and each of its groups must still be combined once."""
        scratch = Scratch()
        try:
            own, blocks, more = Depot(True, self.meter.limit, scratch), [], True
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
        meter = self.meter
        if meter.stride is None:
            self.emitter.into_groups(pairs, groups)
            return False
        known = len(groups)
        while last := self.emitter.into_groups(islice(pairs, meter.stride), groups):
            new, known = len(groups) - known, len(groups)
            if meter.add(meter.stride, last[1], new and new * (ROW_BYTES + weigh(last[0]))):
                return True
        return False

    def _weight(self, groups: Groups) -> int:
        return len(groups) * weigh(next(reversed(groups)))

    def _count(self, groups: Groups) -> None:
        if self.heavy is not None and groups:
            sizes = list(map(len, groups.values()))
            self.report.pairs += sum(sizes)
            most = max(sizes)
            self.heavy[next(islice(groups, sizes.index(most), None))] += most

    def _raw(self, groups: Groups) -> Rows:
        self._count(groups)
        return Rows(self._orders(len(groups)), list(groups), list(groups.values()), True)

    def _write_partials(self, partials: Groups) -> None:
        self._write(
            Rows(self._orders(len(partials)), list(partials), list(partials.values()), True)
        )
        partials.clear()

    def _orders(self, count: int) -> range:
        self.report.rows += count
        return range(self.report.rows - count, self.report.rows)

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
                chosen = places(stable_hashes(rows.keys), self.partitions)
                return scatter(rows, chosen, self.partitions)
            except Unroutable:
                self.report.unrouted = True
        return [(0, rows)]


def _append_each(lists: Groups, keys: Iterable[Any], values: list[Any]) -> None:
    find = lists.get
    for key, value in zip(keys, values):
        held = find(key)
        if held is None:
            lists[key] = [value]
        else:
            held.append(value)
