"""What a job takes as data, and how the caller reads it."""

from __future__ import annotations

import io
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from mrpipe.engine.collector import CollectorPaused
from mrpipe.engine.copies import as_they_were_yielded
from mrpipe.engine.memory import batches
from mrpipe.engine.shuffle.blocks import BLOCK_ROWS, Block, BlockTracker
from mrpipe.engine.shuffle.output import StageOutput
from mrpipe.engine.shuffle.rows import Rows, columns
from mrpipe.errors import DuplicateKeyError, UsageError
from mrpipe.io.sink import Batch
from mrpipe.io.source import Source, Split
from mrpipe.plan.keys import check_key
from mrpipe.plan.nodes import Plan
from mrpipe.plan.stages import Pair
from mrpipe.plan.validation import check_data, not_a_record
from mrpipe.text import show

K = TypeVar("K")
V = TypeVar("V")

_LARGEST_BATCH = 32 * 2**20  # However large the budget, lazy input is read only a little ahead.


class Stream(NamedTuple):
    """An iterable of pairs in the caller. One of unknown length can be read only once."""

    items: Iterable[Any]
    length: int | None

    def records(self) -> Iterator[Pair]:
        pairs = self._pairs()
        return as_they_were_yielded(pairs, self.items) if self.length is None else pairs

    def _pairs(self) -> Iterator[Pair]:
        for item in self.items:
            if not isinstance(item, (tuple, list)) or len(item) != 2:
                raise not_a_record(item)
            yield item  # type: ignore[misc]


class Costly(Stream):
    """A stream that makes records ahead of its reader, at a price for each."""

    def expect(self, count: int) -> None:
        """Its reader will probably stop after so many records."""
        raise NotImplementedError

    def stop(self) -> None:
        """Its reader wants no more."""
        raise NotImplementedError


class Planned(Source[K, V]):
    """A source whose records a `plan` makes. A run that reads it runs that plan as its own."""

    plan: Plan


@dataclass(frozen=True)
class Listed(Source[Any, Any]):
    """Consecutive splits of files."""

    parts: Sequence[Split]

    def splits(self) -> Sequence[Split]:
        return self.parts


class ListedOnce(Source[Any, Any]):
    """A source as one run sees it. However often the run reads it, its files are listed once."""

    def __init__(self, source: Source[Any, Any]) -> None:
        self.source = source
        self._splits: Sequence[Split] | None = None

    def splits(self) -> Sequence[Split]:
        if self._splits is None:
            self._splits = self.source.splits()
        return self._splits

    def files(self) -> Sequence[str]:
        return self.source.files()


class OneShot:
    """An iterator inside a lazy source. A second read is refused, since it would find nothing."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator, self._taken = iterator, False

    def take(self) -> Iterator[Any]:
        if self._taken:
            raise UsageError(
                f"This lazy source reads {self}, which an earlier read has used up. To read it "
                "again, build it from a list, a dict or files."
            )
        self._taken = True
        return self._iterator

    def __repr__(self) -> str:
        return f"<{type(self._iterator).__name__}>"


Data = Mapping[Any, Any] | Source[Any, Any] | Stream


def holds_records(data: Any) -> tuple[bool, Any]:
    """Whether the data is a mapping, a source or pairs, and the data to use from now on.

    >>> holds_records([("a", 1)])[0], holds_records(["a b"])[0], holds_records("a.txt")[0]
    (True, False, False)
    """
    try:
        if not isinstance(as_data(data), Stream) or hasattr(data, "items"):
            return True, data
    except UsageError:
        return False, data
    if isinstance(data, io.IOBase):
        return False, data
    seen = data
    if not isinstance(data, Collection):  # Only its first item is looked at, and then put back.
        seen = list(islice(rest := iter(data), 1))
        data = chain(seen, rest) if rest is data else data
    return all(isinstance(item, (tuple, list)) and len(item) == 2 for item in seen), data


def as_data(data: Any) -> Data:
    """What a user gave as data, in a form that a pass takes."""
    if isinstance(data, (Mapping, Source)):
        return data
    check_data(data)
    length = len(data) if isinstance(data, Collection) else None
    # Such as a pandas Series, which would iterate over its values alone.
    return Stream(list(data.items()) if hasattr(data, "items") else data, length)


def records_of(data: Data) -> Iterable[Pair]:
    """The records, read in the caller."""
    if isinstance(data, Mapping):
        return data.items()
    return data.records() if isinstance(data, Stream) else data


def to_dict(data: Data) -> dict[Any, Any]:
    """A new dict of the records. Nothing is overwritten."""
    if isinstance(data, StageOutput):
        with CollectorPaused():
            return _joined(data.columns())
    if isinstance(data, Mapping):
        return data.copy() if type(data) is dict else dict(data.items())
    return _joined(in_columns(_with_valid_keys(records_of(data)), None))


def for_step(data: Data) -> dict[Any, Any]:
    """A new dict, of its own kind: one step may have given a Counter for the next to use."""
    return copy(data) if isinstance(data, dict) else to_dict(data)


def _joined(parts: Iterable[Batch]) -> dict[Any, Any]:
    result: dict[Any, Any] = {}
    for keys, values in parts:
        before = len(result)
        result.update(zip(keys, values))
        if len(result) != before + len(keys):
            raise _duplicate(set(islice(result, before)), keys)
    return result


def keep(data: Data, tracker: BlockTracker) -> StageOutput:
    """The records, read in the caller and put in blocks."""
    buckets: list[list[Block]] = []
    for keys, values in in_columns(records_of(data), batch_limit(tracker)):
        rows = Rows(range(len(keys)), keys, values)
        slices = [rows.slice(at, at + BLOCK_ROWS) for at in range(0, len(keys), BLOCK_ROWS)]
        blocks = tracker.block_io.put_all(slices, tracker.free)
        tracker.enter(blocks)
        buckets += ([block] for block in blocks)
    return StageOutput(buckets, tracker)


def _with_valid_keys(records: Iterable[Pair]) -> Iterator[Pair]:
    for record in records:
        check_key(record[0])
        yield record


def batch_limit(tracker: BlockTracker) -> int:
    """How many bytes of records the caller reads at once."""
    return min(tracker.block_io.limit or _LARGEST_BATCH, _LARGEST_BATCH)


def in_columns(records: Iterable[Pair], limit: int | None) -> Iterator[Batch]:
    """The records in batches of about `limit` bytes."""
    return map(columns, batches(records, limit))


def _duplicate(seen: set[Any], keys: Iterable[Any]) -> DuplicateKeyError:
    for key in keys:
        if key in seen:
            break
        seen.add(key)
    return DuplicateKeyError(
        f"The key {show(key)} comes twice, and a dict can hold it only once. To keep all its "
        "values use mapreducer(map, folds.collect), or choose one with folds.first or folds.last."
    )
