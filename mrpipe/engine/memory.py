"""The `memory=` budget: how it is shared out, and how a task knows that its share is full."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from mrpipe.code.pickling import dumps_here

T = TypeVar("T")

# What Python spends on a row and on a value in it, beyond their pickled bytes.
ROW_BYTES, VALUE_BYTES = 160, 40
_LEAST_LIMIT = 256 * 1024
_FLAT = frozenset({str, bytes, float, int, bool, type(None)})


def parse_size(size: int | str) -> int:
    """A number of bytes.

    >>> parse_size("200MB"), parse_size("1.5 GiB"), parse_size(4096)
    (200000000, 1610612736, 4096)
    """
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?\s*", str(size).lower())
    if match is None or float(match[1]) == 0:
        raise ValueError(f'memory={size!r} is not a size. Give bytes, or text such as "200MB".')
    power = "kmgt".index(match[2]) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def task_limit(budget: int | None, workers: int) -> int | None:
    """The bytes of rows that a task holds at once.

    An eighth of its worker's share: it has input and output, each as objects and as bytes, the
    estimates are rough, and a quarter of the budget is for the blocks that the caller holds.
    """
    return None if budget is None else max(budget // (8 * workers), _LEAST_LIMIT)


def weigh(value: object) -> int:
    """Roughly the memory that `value` takes."""
    if type(value) in _FLAT:
        return sys.getsizeof(value)
    try:
        return 64 + 2 * len(dumps_here(value))
    except Exception:  # It may never have to travel. If it does, that will be reported.
        return sys.getsizeof(value)


class SizeEstimator:
    """Estimates what a task has gathered, from one sample in each `stride` of items."""

    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        self.stride = None if limit is None else 1
        self.weight = 0
        self._last: Any = None

    def add(self, count: int, sample: object, extra: int = 0) -> bool:
        """Count items like `sample`, and say whether the limit is reached. If so, start anew."""
        if self.limit is None or self.stride is None:
            return False
        size = 8 if sample is self._last else 8 + weigh(sample)
        self._last = sample
        # Odd, so that the samples do not keep step with a mapper that emits in twos.
        longest = min(max(self.limit >> 16, 31), 1021, self.limit // (16 * size))
        self.stride = min(4 * self.stride, longest) | 1
        self.weight += count * size + extra
        if self.weight < self.limit:
            return False
        self.weight = 0
        return True


def batches(items: Iterable[T], limit: int | None) -> Iterator[list[T]]:
    """Non-empty lists of consecutive items, each of about `limit` bytes at most."""
    items, estimator = iter(items), SizeEstimator(limit)
    batch: list[T] = []
    while chunk := list(islice(items, estimator.stride)):
        batch += chunk
        if estimator.add(len(chunk), chunk[-1], len(chunk) * VALUE_BYTES):
            yield batch
            batch = []
    if batch:
        yield batch
