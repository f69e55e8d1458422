"""`PassInput`: how each kind of data is cut into pieces for map tasks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import Any, NamedTuple

from mrpipe.engine.inputs import Data, Stream, batch_limit, in_columns, records_of
from mrpipe.engine.memory import batches
from mrpipe.engine.scheduling.cuts import (
    Cut,
    TaskSizer,
    ending_at,
    growing,
    split_lengths,
    whole_splits,
)
from mrpipe.engine.shuffle.blocks import BLOCK_ROWS, Block, BlockTracker, row_count
from mrpipe.engine.shuffle.output import BlockRange, StageOutput
from mrpipe.engine.shuffle.rows import Rows
from mrpipe.engine.tasks.mapping import MapInput
from mrpipe.io.sink import Batch
from mrpipe.io.source import CountedSource, Reject, Split
from mrpipe.plan.stages import Pair

_MOST_SLOW_RECORDS = 100_000


class Piece(NamedTuple):
    """One task's input, its size, and the blocks to free when the task has ended."""

    input: MapInput
    units: int
    spent: Sequence[Block] = ()


class PassInput:
    """One input of a pass. `total` is its size, in bytes for files and else in records."""

    def __init__(self, data: Data, tracker: BlockTracker) -> None:
        self._split_ends = data.split_ends if isinstance(data, StageOutput) else None
        if isinstance(data, StageOutput) and data.tracker is not tracker:
            data = Stream(data, data.count())  # From another executor, so through the caller.
        self.data, self.tracker = data, tracker
        self.splits: Sequence[Split] | None = None
        self._unfinished: set[int] = set()
        self._divided = False
        if isinstance(data, Mapping):
            self.total: int | None = len(data)
        elif isinstance(data, Stream):
            self.total = data.length
        elif isinstance(data, CountedSource):
            self.total = data.count()
        else:
            self.splits = data.splits()
            self.total = sum(split.size for split in self.splits)

    def cut(self, usual: Callable[[int | None], Cut]) -> Cut:
        """Where its splits end, if it is counted by position."""
        return usual(self.total) if self._split_ends is None else ending_at(self._split_ends)

    def is_coarse(self, tasks: int) -> bool:
        """Whether its splits are too few, or too long, to make so many tasks."""
        if self.splits is not None:
            return 0 < len(self.splits) < tasks
        total = self.total or 0
        return 1 < growing(total) > total / (tasks or 1) and total < _MOST_SLOW_RECORDS

    def divide(self, tasks: int) -> None:
        """Let tasks end within splits. Those of files are cut into about so many pieces in all."""
        self._divided = self.total is not None
        if self.splits is None:
            return
        pieces: list[Split] = []
        for split in self.splits:
            divided = split.divide(math.ceil(tasks * split.size / (self.total or 1)))
            self._unfinished.update(range(len(pieces), len(pieces) + len(divided) - 1))
            pieces += divided
        self.splits = pieces

    def whole(self, cut: Cut | None) -> Iterator[Piece]:
        """All of it as one piece, for a task in the calling thread."""
        data, total = self.data, self.total or 0
        if self.splits is not None:
            yield Piece(MapInput(self.splits, True), total)
        else:
            part = data.between(0, total) if isinstance(data, CountedSource) else _InPlace(data)
            yield Piece(MapInput([part], False, cut and split_lengths(cut, 0, math.inf)), total)

    def pieces(self, cut: Cut | None, sizer: TaskSizer) -> Iterator[Piece]:
        """Pieces of the sizes that `sizer` asks for. Each is cut only when it is wanted."""
        if self.splits is not None:
            return self._of_files(self.splits, sizer)
        if cut is not None and self._divided:
            ends = list(accumulate(split_lengths(cut, 0, self.total or 0)))
            return _with_splits(self.pieces(None, sizer), ends)
        if isinstance(self.data, CountedSource):
            return self._of_positions(self.data, cut, sizer)
        return self._from_caller(cut, sizer)

    def _of_files(self, splits: Sequence[Split], sizer: TaskSizer) -> Iterator[Piece]:
        position = start = 0
        while start < len(splits):
            most = sizer.size(position, self.total, of_files=True)
            size, stop = splits[start].size, start + 1
            while stop < len(splits) and size + splits[stop].size <= most:
                size, stop = size + splits[stop].size, stop + 1
            unfinished = {n - start for n in range(start, stop) if n in self._unfinished}
            yield Piece(MapInput(splits[start:stop], True, None, unfinished), size)
            position, start = position + size, stop

    def _of_positions(
        self, source: CountedSource[Any, Any], cut: Cut | None, sizer: TaskSizer
    ) -> Iterator[Piece]:
        start, total = 0, self.total or 0
        while start < total:
            size = sizer.size(start, total)
            if isinstance(source, StageOutput):
                size = source.snap(start, size, sizer.largest(total))
            stop = min(whole_splits(start, size, cut), total)
            yield _piece(source.between(start, stop), start, stop, cut)
            start = stop

    def _from_caller(self, cut: Cut | None, sizer: TaskSizer) -> Iterator[Piece]:
        block_io = self.tracker.block_io._replace(store_is_near=False)
        reader, start = _Reader(self.data), 0
        in_memory = isinstance(self.data, dict) and not block_io.pickled
        limit = None if in_memory else batch_limit(self.tracker)
        while True:
            count = whole_splits(start, sizer.size(start, self.total), cut) - start
            blocks: list[Block] = []
            # A task may end anywhere unless it combines. Then all but its first block may spill.
            for keys, values in islice(reader.take(count, limit), None if cut else 1):
                rows = Rows(range(len(keys)), keys, values)
                slices = [rows.slice(at, at + BLOCK_ROWS) for at in range(0, len(keys), BLOCK_ROWS)]
                blocks += block_io.put_all(slices, 0 if blocks and block_io.limit else math.inf)
            if not blocks:
                break
            spent = [block for block in blocks if block.in_store]
            self.tracker.enter(spent)
            stop = start + row_count(blocks)
            span = BlockRange([[block] for block in blocks], block_io, start, start, stop)
            yield _piece(span, start, stop, cut)._replace(spent=spent)
            start = stop
        if reader.error is not None:
            raise reader.error


def _piece(part: Split, start: int, stop: int, cut: Cut | None) -> Piece:
    lengths = None if cut is None else list(split_lengths(cut, start, stop))
    return Piece(MapInput([part], False, lengths), stop - start)


def _with_splits(pieces: Iterable[Piece], ends: list[int]) -> Iterator[Piece]:
    """Tell pieces that end anywhere where the splits end."""
    start, cut = 0, ending_at(ends)
    for piece in pieces:
        lengths = list(split_lengths(cut, start, start + piece.units))
        unfinished = {0} if sum(lengths) > piece.units and start + piece.units < ends[-1] else ()
        yield piece._replace(input=piece.input._replace(lengths=lengths, unfinished=unfinished))
        start += piece.units


@dataclass
class _InPlace(Split):
    data: Data

    def read(self, reject: Reject) -> Iterable[Pair]:
        return records_of(self.data)

    def __str__(self) -> str:
        return ""


class _Reader:
    """Takes records as columns. An error waits until the records before it have been mapped."""

    def __init__(self, data: Data) -> None:
        self.error: Exception | None = None
        self._keys = iter(data) if type(data) is dict else None
        self._items = iter(data.values()) if type(data) is dict else self._guarded(data)

    def take(self, count: int, limit: int | None) -> Iterator[Batch]:
        items, keys = islice(self._items, count), self._keys
        if keys is None:
            return in_columns(items, limit)
        return ((list(islice(keys, len(values))), values) for values in batches(items, limit))

    def _guarded(self, data: Data) -> Iterator[Any]:
        try:
            yield from records_of(data)
        except Exception as error:
            self.error = error
