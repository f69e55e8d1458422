"""What a running task works with, and the report that it gives back."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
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
class Output:
    """The blocks that a task wrote for one branch of its pass. Other tasks have one output."""

    blocks: list[tuple[int, Block]] = field(default_factory=list)  # With partition or bucket.
    rows: int = 0
    shuffled: int = 0  # The values that were left after combining.
    largest: tuple[int, str] = (0, "")  # The most values of one key, and the key as text.
    partitions: int = 1  # How many partitions the rows were routed to.
    unrouted: bool = False  # Whether some key had no stable hash.
    summarized: bool = False  # Whether any of the values is a `Summary`.
    split_ends: list[int] = field(default_factory=list)  # The rows stored when each split ended.


@dataclass(slots=True)
class Report:
    """What a task did. The caller takes one report for each task, however often it ran."""

    outputs: list[Output] = field(default_factory=list)
    counters: context.Counters = field(default_factory=dict)
    skipped: list[Failure] = field(default_factory=list)
    failure: Failure | None = None
    records: int = 0  # How many a map task read.
    #: For each stage of the pass, the records that it got and the pairs that it emitted.
    counts: list[tuple[int, int]] = field(default_factory=list)
    #: For each stage that skipped records, how many, and the first failure. None is the reader.
    failures_by_step: dict[int | None, list[Any]] = field(default_factory=dict)
    value: Pickled | None = None
    seconds: float = 0.0
    worker: Hashable = None
    began: float = 0.0  # On that worker's clock.
    logs: list[dict[str, Any]] = field(default_factory=list)  # For the caller's log handlers.

    @property
    def blocks(self) -> list[tuple[int, Block]]:
        """Those of all its outputs."""
        return [placed for output in self.outputs for placed in output.blocks]

    @property
    def rows(self) -> int:
        """The rows of its largest output."""
        return max((output.rows for output in self.outputs), default=0)


@dataclass(slots=True)
class TaskContext:
    """What a running task needs: its block store, its memory limit and its progress callback."""

    block_io: BlockIO
    room: float  # How many bytes of blocks it may still send to the caller.
    measures: bool
    tick: Tick | None
    report: Report

    def new_output(self) -> Output:
        """Begin the next output of the task's report."""
        self.report.outputs.append(output := Output())
        return output

    def put(self, output: Output, placed: Iterable[tuple[int, Rows]]) -> None:
        """Write a block for each partition or bucket. Those that spill share one file."""
        placed = list(placed)
        blocks = self.block_io.put_all([rows for _, rows in placed], self.room)
        self.room -= sum(block.size for block in blocks if not block.in_store)
        output.blocks += zip([place for place, _ in placed], blocks)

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
