"""A task is what an executor runs, and a report is what it gives back."""

from __future__ import annotations

import decimal
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice
from time import perf_counter
from typing import Any, TypeVar

from mrpipe.code.pickled import Parcel
from mrpipe.engine import context
from mrpipe.engine.collector import FewFullCollections
from mrpipe.engine.failures import Failed, Failure, Rank, caught
from mrpipe.engine.shuffle.blocks import Block, Depot
from mrpipe.engine.shuffle.rows import Rows
from mrpipe.errors import MrpipeError

T = TypeVar("T")

# In the caller's process, a task tells how many more units it has done. The answer may be to raise.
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
    value: Parcel | None = None
    seconds: float = 0.0


@dataclass(slots=True)
class Work:
    """A running task's means: where blocks go, how many bytes it may hand back, whom it tells."""

    depot: Depot
    room: float
    measures: bool
    tick: Tick | None
    report: Report

    def put(self, place: int, rows: Rows) -> None:
        block = self.depot.put(rows, self.room)
        if block.size and not block.shelved:
            self.room -= block.size
        self.report.blocks.append((place, block))

    def watched(self, items: Iterable[T], units: int = 1) -> Iterable[T]:
        """`items`, ticking `units` for each, often for slow ones and cheaply for quick ones."""
        if self.tick is None:
            return items
        return chain.from_iterable(_ticking(iter(items), self.tick, units))


@dataclass(slots=True)
class Task:
    """A picklable callable that returns a `Report`. It is safe to run again, or twice at once.

    `shared` holds the user's functions, and is the same for a whole stage. `label` names the task's
    input for messages. No failure of the task can rank before `floor`. `decimals` is the caller's
    `decimal` context, pickled, because its precision is part of the answer.
    """

    function: Callable[..., None]
    shared: Parcel
    arguments: Parcel
    run: str
    phase: str
    label: str
    floor: Rank
    units: int
    tick: Tick | None = None
    decimals: bytes | None = None

    def __call__(self) -> Report:
        return copy_context().run(self._run)

    def _run(self) -> Report:
        report, start = Report(), perf_counter()
        context.counters.set(report.counters)
        context.in_task.set(True)
        if self.decimals is not None:
            decimal.setcontext(_decimal_context(self.decimals).copy())
        try:
            shared = self.shared.open()
            depot, room, measures, *arguments = self.arguments.open()
            start = perf_counter()  # Imports are not the task's own work.
            work = Work(depot, room, measures, self.tick, report)
            if self.shared.data is None:  # The caller's run sees to its collector.
                self.function(shared, work, *arguments)
            else:
                with FewFullCollections():
                    self.function(shared, work, *arguments)
        except Failed as failed:
            report.failure = failed.failure
        except (MrpipeError, OSError, ImportError) as error:
            report.failure = caught(error, self.phase, order=self.floor[1])
        except Exception as error:  # Not foreseen, so its traceback is kept whole.
            report.failure = Failure(error, self.phase, order=self.floor[1])
        report.seconds = perf_counter() - start
        return report


_decimal_context = lru_cache(1)(pickle.loads)


def _ticking(items: Iterator[Any], tick: Tick, units: int) -> Iterator[Iterable[Any]]:
    stride = 1
    for first in items:
        start = perf_counter()
        yield (first,)
        yield islice(items, stride - 1)
        tick(stride * units)
        stride = min(2 * stride, 128) if perf_counter() - start < 0.01 else 1
