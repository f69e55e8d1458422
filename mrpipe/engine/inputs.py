"""What a job takes as data, and how each kind of it is cut into pieces for map tasks."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

from mrpipe.engine.collector import CollectorPaused
from mrpipe.engine.memory import batches
from mrpipe.engine.scheduling.cuts import Cut, TaskSizer, whole_splits
from mrpipe.engine.shuffle.blocks import BLOCK_ROWS, Block, BlockTracker, row_count
from mrpipe.engine.shuffle.output import BlockRange, StageOutput
from mrpipe.engine.shuffle.rows import Rows
from mrpipe.engine.tasks.mapping import MapInput
from mrpipe.errors import DuplicateKeyError
from mrpipe.io.sink import Batch
from mrpipe.io.source import CountedSource, Reject, Source, Split
from mrpipe.plan.keys import check_key
from mrpipe.plan.stages import Pair
from mrpipe.plan.validation import check_data, not_a_record
from mrpipe.text import show

_LARGEST_BATCH = 32 * 2**20  # However large the budget, lazy input is read only a little ahead.


class Stream(NamedTuple):
    """An iterable of pairs in the caller. One of unknown length can be read only once."""

    items: Iterable[Any]
    length: int | None

    def records(self) -> Iterator[Pair]:
        for item in self.items:
            if not isinstance(item, (tuple, list)) or len(item) != 2:
                raise not_a_record(item)
            yield item  # type: ignore[misc]


Data = Mapping[Any, Any] | Source[Any, Any] | Stream


def as_data(data: Any) -> Data:
    # Here and below, `dict` comes first because asking an abstract class is slow.
    if isinstance(data, (dict, Mapping, Source)):
        return data
    check_data(data)
    length = len(data) if isinstance(data, Collection) else None
    # Such as a pandas Series, which would iterate over its values alone.
    return Stream(list(data.items()) if hasattr(data, "items") else data, length)


def records_of(data: Data) -> Iterable[Pair]:
    """The records, read in the caller."""
    if isinstance(data, (dict, Mapping)):
        return data.items()
    return data.records() if isinstance(data, Stream) else data


def to_dict(data: Data) -> dict[Any, Any]:
    """A new dict of the records. Nothing is overwritten."""
    if isinstance(data, StageOutput):
        with CollectorPaused():
            return _joined(data.columns())
    if isinstance(data, Mapping):
        return data.copy() if type(data) is dict else dict(data.items())
    return _joined(_columns(_with_valid_keys(records_of(data)), None))


def for_step(data: Data) -> dict[Any, Any]:
    """A new dict, of its own kind: one step may have given a Counter for the next to use."""
    return copy(data) if isinstance(data, dict) else to_dict(data)


def _joined(columns: Iterable[Batch]) -> dict[Any, Any]:
    result: dict[Any, Any] = {}
    for keys, values in columns:
        before = len(result)
        result.update(zip(keys, values))
        if len(result) != before + len(keys):
            raise _duplicate(set(islice(result, before)), keys)
    return result


def keep(data: Data, tracker: BlockTracker) -> StageOutput:
    """The records, read in the caller and put in blocks."""
    buckets = []
    for keys, values in _columns(records_of(data), _batch_limit(tracker)):
        block = tracker.block_io.put(Rows(range(len(keys)), keys, values), tracker.free)
        tracker.enter([block])
        buckets.append([block])
    return StageOutput(buckets, tracker)


class StageInput:
    """Cuts one input into pieces. `total` is its size, in bytes for files and else in records."""

    def __init__(self, data: Data, tracker: BlockTracker) -> None:
        if isinstance(data, StageOutput) and data.tracker is not tracker:
            data = Stream(data, data.count())  # From another executor, so through the caller.
        self.data, self.tracker = data, tracker
        self.splits: Sequence[Split] | None = None
        self.in_store: list[Block] = []  # Those of the latest piece.
        if isinstance(data, (dict, Mapping)):
            self.total: int | None = len(data)
        elif isinstance(data, Stream):
            self.total = data.length
        elif isinstance(data, CountedSource):
            self.total = data.count()
        else:
            self.splits = data.splits()
            self.total = sum(split.size for split in self.splits)

    def whole(self, cut: Cut | None) -> Iterator[tuple[MapInput, int]]:
        """All of it as one piece, with its size, for a task in the calling thread."""
        data, total = self.data, self.total or 0
        if self.splits is not None:
            yield MapInput(self.splits), total
        elif isinstance(data, CountedSource):
            yield MapInput([data.between(0, total)], 0, cut), total
        else:
            yield MapInput([_InPlace(data)], 0, cut), total

    def pieces(self, cut: Cut | None, sizer: TaskSizer) -> Iterator[tuple[MapInput, int]]:
        """Pieces with their sizes. Each is cut when it is asked for."""
        if self.splits is not None:
            return self._of_files(self.splits, sizer)
        if isinstance(self.data, CountedSource):
            return self._of_positions(self.data, cut, sizer)
        return self._from_caller(cut, sizer)

    def _of_files(
        self, splits: Sequence[Split], sizer: TaskSizer
    ) -> Iterator[tuple[MapInput, int]]:
        position = start = 0
        while start < len(splits):
            most = sizer.size(position, self.total, of_files=True)
            size, stop = splits[start].size, start + 1
            while stop < len(splits) and size + splits[stop].size <= most:
                size, stop = size + splits[stop].size, stop + 1
            yield MapInput(splits[start:stop]), size
            position, start = position + size, stop

    def _of_positions(
        self, source: CountedSource[Any, Any], cut: Cut | None, sizer: TaskSizer
    ) -> Iterator[tuple[MapInput, int]]:
        start, total = 0, self.total or 0
        while start < total:
            size = sizer.size(start, total)
            if isinstance(source, StageOutput):
                size = source.snap(start, size, sizer.largest(total))
            stop = min(whole_splits(start, size, cut), total)
            yield MapInput([source.between(start, stop)], start, cut), stop - start
            start = stop

    def _from_caller(self, cut: Cut | None, sizer: TaskSizer) -> Iterator[tuple[MapInput, int]]:
        block_io, limit, start = self.tracker.block_io, _batch_limit(self.tracker), 0
        reader = _Reader(self.data)
        while True:
            count = whole_splits(start, sizer.size(start, self.total), cut) - start
            blocks: list[Block] = []
            # A task may end anywhere unless it combines. Then all but its first block may spill.
            for keys, values in islice(reader.take(count, limit), None if cut else 1):
                room = 0 if blocks and block_io.limit else float("inf")
                rows = Rows(range(len(keys)), keys, values)
                for at in range(0, len(keys), BLOCK_ROWS):
                    blocks.append(block_io.put(rows.slice(at, at + BLOCK_ROWS), room))
                    if blocks[-1].in_store:
                        self.in_store.append(blocks[-1])
                        self.tracker.enter(blocks[-1:])
            if not blocks:
                break
            stop = start + row_count(blocks)
            span = BlockRange([[block] for block in blocks], block_io, start, start, stop)
            yield MapInput([span], start, cut), stop - start
            start = stop
        if reader.error is not None:
            raise reader.error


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
            return _columns(items, limit)
        return ((list(islice(keys, len(values))), values) for values in batches(items, limit))

    def _guarded(self, data: Data) -> Iterator[Any]:
        try:
            yield from records_of(data)
        except Exception as error:
            self.error = error


def _with_valid_keys(records: Iterable[Pair]) -> Iterator[Pair]:
    for record in records:
        check_key(record[0])
        yield record


def _batch_limit(tracker: BlockTracker) -> int:
    return min(tracker.block_io.limit or _LARGEST_BATCH, _LARGEST_BATCH)


def _columns(records: Iterable[Pair], limit: int | None) -> Iterator[Batch]:
    for batch in batches(records, limit):
        yield list(map(itemgetter(0), batch)), list(map(itemgetter(1), batch))


def _duplicate(seen: set[Any], keys: Iterable[Any]) -> DuplicateKeyError:
    for key in keys:
        if key in seen:
            break
        seen.add(key)
    return DuplicateKeyError(
        f"The key {show(key)} comes twice, and a dict can hold it only once. To keep all its "
        "values use mapreducer(map, folds.collect), or choose one with folds.first or folds.last."
    )
