"""One run on one executor: its blocks, its packed functions, and its phases of tasks."""

from __future__ import annotations

import decimal
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from mrpipe.code.classes import Classes
from mrpipe.code.pickled import Parcel
from mrpipe.engine.executor import Executor, Inline
from mrpipe.engine.failures import PHASES, Failed, Failure
from mrpipe.engine.memory import task_limit
from mrpipe.engine.scheduling.cuts import Pace
from mrpipe.engine.scheduling.loop import Done, run_in_turn, run_tasks
from mrpipe.engine.shuffle.blocks import Block, Depot, Ledger
from mrpipe.engine.shuffle.routing import partition_count
from mrpipe.engine.tasks.task import Task, Tick
from mrpipe.progress.display import Display
from mrpipe.progress.events import Listener, Progress, Watch, in_notebook, on_terminal
from mrpipe.stores.store import Spill

_ROOMY = 64 * 2**20
_NO_CLASSES = Classes(learns=False)


class Order(NamedTuple):
    """A task to be made: `function(shared, work, *arguments)`, on `units` of input from `first`."""

    shared: Parcel
    arguments: tuple[Any, ...]
    label: str
    first: int
    units: int
    spent: Sequence[Block] = ()  # Blocks to free when it has ended.


class Abandoned(KeyboardInterrupt):
    """Ends a task on a thread when its phase is over."""


class Site:
    stage: tuple[int, str]  # The number and name of the one that is running, for progress events.

    def __init__(self, executor: Executor, run: str, measures: bool, began: float) -> None:
        self.executor, self.run_id, self.measures = executor, run, measures
        self.inline = type(executor).submit is Inline.submit  # Then the site calls tasks itself.
        store, memory, workers = executor.store, executor.memory, executor.workers
        pickled = not executor.shares_memory or store is not None or memory is not None
        self.partitions = 1 if self.inline and not pickled else partition_count(workers)
        self.listener, self._display = _listener(executor.progress, began)
        self._paces: dict[tuple[int, str], Pace] = {}
        self._parcels: dict[int, tuple[object, Parcel, int]] = {}
        shelf = store.open() if store else Spill(executor.ends_tasks).open() if memory else None
        capacity = 0 if store else memory / 4 if memory else float("inf")
        self.ledger = Ledger(
            Depot(
                pickled, task_limit(memory, workers), shelf, Classes() if pickled else _NO_CLASSES
            ),
            capacity,
        )

    def partitions_for(self, rows: float) -> int:
        """More than usual for many rows, unless a tight budget already makes blocks small."""
        limit = self.ledger.depot.limit
        if self.partitions == 1 or (limit is not None and limit < _ROOMY):
            return self.partitions
        return partition_count(self.executor.workers, int(rows))

    def pace(self, stage: object, unit: str) -> Pace:
        """For a map phase. A stage that has run before is expected to write as many rows again."""
        pace = Pace(self.executor.workers, self.executor.task_seconds)
        if earlier := self._paces.get((id(stage), unit)):
            pace.rows_per_unit = earlier.rows_per_unit
        self._paces[id(stage), unit] = pace
        return pace

    def pack(self, functions: object, epoch: int) -> Parcel:
        """Packed once in a run, and again if user code in the caller has changed them."""
        _, earlier, packed_in = self._parcels.get(id(functions), (None, None, None))
        if earlier is not None and packed_in == epoch:
            return earlier
        parcel = self.executor.pack(functions)
        if earlier is not None:
            parcel.replace(earlier)
        for cls in parcel.classes:
            self.ledger.depot.classes.learn(cls)
        self._parcels[id(functions)] = functions, parcel, epoch
        return parcel

    def run(
        self,
        function: Callable[..., None],
        orders: Iterable[Order],
        phase: str,
        total: int | None,
        unit: str | None,
        pace: Pace | None = None,
        skip: int = 0,
    ) -> list[Done]:
        """Run one phase, of `total` units. It raises `Failed` with the phase's earliest failure.

        With no `unit` it shows no progress.
        """
        watch = None
        if self.listener is not None and unit is not None:
            start = Progress(self.run_id, *self.stage, phase, 0, total, unit, 0.0)
            watch = Watch(self.listener, start)
        if self.inline:
            tick = watch.advance if watch else None
            tasks = (self._task(function, order, phase, 1, tick, None) for order in orders)
            heard = None if self.ledger.depot.shelf is None else self._enter
            ended, failure = run_in_turn(tasks, skip, heard)
        else:
            ended, failure = self._on_workers(function, orders, phase, pace, skip, watch)
        if failure is not None:
            raise Failed(failure)
        if watch is not None:
            watch.finish(sum(done.report.records for done in ended) if total is None else total)
        return ended

    def _on_workers(
        self,
        function: Callable[..., None],
        orders: Iterable[Order],
        phase: str,
        pace: Pace | None,
        skip: int,
        watch: Watch | None,
    ) -> tuple[list[Done], Failure | None]:
        over, spent = False, {}
        window = 2 * self.executor.workers  # A task running and one ready for each worker.
        decimals = pickle.dumps(decimal.getcontext())

        def give_up(_: int) -> None:
            if over:
                raise Abandoned

        def task(order: Order) -> Task:
            tick = give_up if self.executor.shares_memory else None
            made = self._task(function, order, phase, window, tick, decimals)
            if order.spent:
                spent[made.floor] = order.spent
            return made

        def heard(done: Done | None) -> None:
            if done is not None:
                if self.ledger.depot.shelf is not None:
                    self._enter(done)
                    self.ledger.release(spent.pop(done.floor, ()))
                if pace is not None:
                    pace.observe(done.units, done.report.seconds, done.report.rows)
            if watch is not None:
                watch.advance(done.units if done else 0)

        try:
            return run_tasks(self.executor, map(task, orders), window, skip, heard)
        finally:
            over = True

    def _task(
        self,
        function: Callable[..., None],
        order: Order,
        phase: str,
        window: int,
        tick: Tick | None,
        decimals: bytes | None,
    ) -> Task:
        shared, own, label, first, units, _ = order
        arguments = (self.ledger.depot, self.ledger.free / window, self.measures, *own)
        parcel = Parcel(arguments) if self.executor.shares_memory else Parcel.packed(arguments)
        floor = PHASES[phase], first
        return Task(
            function, shared, parcel, self.run_id, phase, label, floor, units, tick, decimals
        )

    def _enter(self, done: Done) -> None:
        self.ledger.enter(block for _, block in done.report.blocks)

    def close(self) -> None:
        try:
            self.ledger.close()
        finally:
            if self._display is not None:
                self._display.close()


def _listener(
    progress: bool | Listener | None, began: float
) -> tuple[Listener | None, Display | None]:
    if callable(progress):
        return progress, None
    if progress or (progress is None and (on_terminal() or in_notebook())):
        display = Display(due=began if progress else began + 1)
        return display, display
    return None, None
