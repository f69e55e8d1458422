"""Where records are cut into splits, which a combiner sees, and into tasks, which nobody sees."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")

# The length of the split that starts at a position.
Cut = Callable[[int], int]

_LONGEST_LAZY_TASK = 8192


def growing(position: int) -> int:
    """Splits grow with their position: fine for a few slow records, coarse for many quick ones.

    The total plays no part, so a generator is cut as a dict of the same records is.

    >>> growing(0), growing(100), growing(10**9)
    (1, 3, 65536)
    """
    if position < 4096:
        return 1 + position // 48
    return min(1 + (position - 2048) // 24, 65536)


def ending_at(ends: Sequence[int]) -> Cut:
    """The cut whose splits end at these rising positions.

    >>> list(split_lengths(ending_at([2, 2, 7]), 0, 7))
    [2, 5]
    """
    return lambda at: ends[bisect_right(ends, at)] - at if ends and at < ends[-1] else 1


def split_lengths(cut: Cut, start: int, stop: float) -> Iterator[int]:
    """The length of each split from the position `start` up to `stop`."""
    while start < stop:
        yield (length := cut(start))
        start += length


def split_up(records: Iterable[T], lengths: Iterable[int]) -> Iterator[Iterator[T]]:
    """Lazy splits of these lengths. Use each up before asking for the next.

    >>> [list(split) for split in split_up("abcde", [1, 3, 3])]
    [['a'], ['b', 'c', 'd'], ['e']]
    """
    records = iter(records)
    for first, length in zip(records, lengths):
        yield chain((first,), islice(records, length - 1))


def whole_splits(start: int, size: int, cut: Cut | None) -> int:
    """Where a task of about `size` records ends, if it must end where a split does."""
    if cut is None:
        return start + size
    stop = start + cut(start)
    while (further := stop + cut(stop)) <= start + size:
        stop = further
    return stop


class TaskSizer:
    """Sizes the tasks of one phase.

    Tasks shrink towards the end, so that workers finish together. Going by the last task that
    ended, they also take `seconds` at most, so that progress moves and a retry costs little, and a
    fiftieth of that at least, so that they are worth sending.
    """

    def __init__(self, workers: int, seconds: float | None) -> None:
        self._workers = workers
        self._seconds = seconds
        self._most: float = 1 if seconds else float("inf")
        self._least: float = 0
        self.rows_per_unit = 0.0

    def observe(self, units: int, seconds: float, rows: int) -> None:
        self.rows_per_unit = rows / (units or 1)
        if self._seconds and units:
            self._most = units * self._seconds / max(seconds, 1e-6)
            self._least = self._most / 50

    def largest(self, total: int) -> int:
        return -(-total // (3 * self._workers))

    def size(self, position: int, total: int | None, of_files: bool = False) -> int:
        """A task `of_files` is longer: it costs nothing to send, and routes each key only once."""
        if total is None:
            share = min(position / (8 * self._workers), _LONGEST_LAZY_TASK)
        else:
            left = max(total - position, total / 32)
            tapered = (left / 1.5 if of_files else min(left / 2, total / 4)) / self._workers
            share = max(tapered, min(self._least, self.largest(total)))
        return max(1, int(min(share, self._most)))
