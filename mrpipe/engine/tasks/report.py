"""What a running task works with, and the report that it gives back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from time import perf_counter
from typing import Any, TypeVar

from mrpipe.code.pickled import Pickled
from mrpipe.engine import context
from mrpipe.engine.failures import Failure
from mrpipe.engine.shuffle.blocks import Block, BlockIO
from mrpipe.engine.shuffle.rows import Rows

T = TypeVar("T")

# A task calls this with how many more units it has done. The callback raises to cancel the task.
Tick = Callable[[int], None]


@dataclass(slots=True)
class Report:
    """What a task did. The caller takes one report for each task, however often it ran."""

    blocks: list[tuple[int, Block]] = field(default_factory=list)  # With partition or bucket.
    counters: context.Counters = field(default_factory=dict)
    skipped: list[Failure] = field(default_factory=list)
    failure: Failure | None = None
    records: int = 0
    pairs: int = 0  # Emitted by the mapper.
    shuffled: int = 0  # Left after combining.
    rows: int = 0
    largest: tuple[int, str] = (0, "")  # The most values of one key, and the key as text.
    partitions: int = 1  # How many a map task routed its rows to.
    unrouted: bool = False
    value: Pickled | None = None
    seconds: float = 0.0
    logs: list[dict[str, Any]] = field(default_factory=list)  # For the caller's log handlers.


@dataclass(slots=True)
class TaskContext:
    """What a running task needs: its block store, its memory limit and its progress callback."""

    block_io: BlockIO
    room: float
    measures: bool
    tick: Tick | None
    report: Report

    def put(self, place: int, rows: Rows) -> None:
        block = self.block_io.put(rows, self.room)
        if block.size and not block.in_store:
            self.room -= block.size
        self.report.blocks.append((place, block))

    def watched(self, items: Iterable[T], units: int = 1) -> Iterable[T]:
        """`items`, ticking `units` for each, often for slow ones and cheaply for quick ones."""
        if self.tick is None:
            return items
        return chain.from_iterable(_ticking(iter(items), self.tick, units))


def _ticking(items: Iterator[Any], tick: Tick, units: int) -> Iterator[Iterable[Any]]:
    stride = 1
    for first in items:
        start = perf_counter()
        yield (first,)
        yield islice(items, stride - 1)
        tick(stride * units)
        stride = min(2 * stride, 128) if perf_counter() - start < 0.01 else 1
