"""One run on one executor: its blocks, its packed functions, and its phases of tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from mrpipe.code.classes import Classes
from mrpipe.code.pickled import Pickled
from mrpipe.engine.executor import Executor, Inline
from mrpipe.engine.failures import PHASES, Failed, Failure
from mrpipe.engine.memory import task_limit
from mrpipe.engine.scheduling.cuts import TaskSizer
from mrpipe.engine.scheduling.loop import Done, run_in_turn, run_tasks
from mrpipe.engine.shuffle.blocks import Block, BlockIO, BlockTracker
from mrpipe.engine.shuffle.routing import partition_count
from mrpipe.engine.tasks.logs import replay
from mrpipe.engine.tasks.report import Tick
from mrpipe.engine.tasks.settings import Settings
from mrpipe.engine.tasks.task import Task
from mrpipe.progress.display import Display
from mrpipe.progress.events import Listener, Progress, Watch, in_notebook, on_terminal
from mrpipe.stores.store import Spill

_ROOMY = 64 * 2**20
_NO_CLASSES = Classes(learns=False)


class TaskSpec(NamedTuple):
    """A task to be made: `function(shared, work, *arguments)`, on `units` of input from `first`."""

    shared: Pickled
    arguments: tuple[Any, ...]
    label: str
    first: int
    units: int
    spent: Sequence[Block] = ()  # Blocks to free when it has ended.


class Abandoned(KeyboardInterrupt):
    """Ends a task on a thread when its phase is over."""


class PhaseRunner:
    stage: tuple[int, str]  # The number and name of the one that is running, for progress events.

    def __init__(self, executor: Executor, run: str, measures: bool, began: float) -> None:
        self.executor, self.run_id, self.measures = executor, run, measures
        self.inline = type(executor).submit is Inline.submit  # Then the site calls tasks itself.
        memory, store, self._task_seconds, ends_tasks = executor.prepare()
        workers = executor.workers
        pickled = not executor.shares_memory or store is not None or memory is not None
        self.partitions = 1 if self.inline and not pickled else partition_count(workers)
        self.listener, self._display = _listener(executor.progress, began)
        self._sizers: dict[tuple[int, str], TaskSizer] = {}
        self._pickles_by_token: dict[int, tuple[object, Pickled, int]] = {}
        run_store = store.open() if store else Spill(ends_tasks).open() if memory else None
        capacity = 0 if store else memory / 4 if memory else float("inf")
        self.tracker = BlockTracker(
            BlockIO(
                pickled,
                task_limit(memory, workers),
                run_store,
                Classes() if pickled else _NO_CLASSES,
            ),
            capacity,
        )

    def partitions_for(self, rows: float) -> int:
        """More than usual for many rows, unless a tight budget already makes blocks small."""
        limit = self.tracker.block_io.limit
        if self.partitions == 1 or (limit is not None and limit < _ROOMY):
            return self.partitions
        return partition_count(self.executor.workers, int(rows))

    def sizer(self, stage: object, unit: str) -> TaskSizer:
        """For a map phase. A stage that has run before is expected to write as many rows again."""
        sizer = TaskSizer(self.executor.workers, self._task_seconds)
        if earlier := self._sizers.get((id(stage), unit)):
            sizer.rows_per_unit = earlier.rows_per_unit
        self._sizers[id(stage), unit] = sizer
        return sizer

    def pack(self, functions: object, epoch: int) -> Pickled:
        """Packed once in a run, and again if user code in the caller has changed them."""
        _, earlier, packed_in = self._pickles_by_token.get(id(functions), (None, None, None))
        if earlier is not None and packed_in == epoch:
            return earlier
        pickled = self.executor.pack(functions)
        if earlier is not None:
            pickled.replace(earlier)
        for cls in pickled.classes:
            self.tracker.block_io.classes.learn(cls)
        self._pickles_by_token[id(functions)] = functions, pickled, epoch
        return pickled

    def run(
        self,
        function: Callable[..., None],
        orders: Iterable[TaskSpec],
        phase: str,
        total: int | None,
        unit: str | None,
        sizer: TaskSizer | None = None,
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
            on_done = None if self.tracker.block_io.run_store is None else self._enter
            ended, failure = run_in_turn(tasks, skip, on_done)
        else:
            ended, failure = self._on_workers(function, orders, phase, sizer, skip, watch)
        if failure is not None:
            raise Failed(failure)
        if watch is not None:
            watch.finish(sum(done.report.records for done in ended) if total is None else total)
        return ended

    def _on_workers(
        self,
        function: Callable[..., None],
        orders: Iterable[TaskSpec],
        phase: str,
        sizer: TaskSizer | None,
        skip: int,
        watch: Watch | None,
    ) -> tuple[list[Done], Failure | None]:
        over, spent = False, {}
        window = 2 * self.executor.workers  # A task running and one ready for each worker.
        settings = Settings.of_caller()

        def give_up(_: int) -> None:
            if over:
                raise Abandoned

        def task(order: TaskSpec) -> Task:
            tick = give_up if self.executor.shares_memory else None
            made = self._task(function, order, phase, window, tick, settings)
            if order.spent:
                spent[made.earliest_rank] = order.spent
            return made

        def on_done(done: Done | None) -> None:
            if done is not None:
                replay(done.report.logs)
                if self.tracker.block_io.run_store is not None:
                    self._enter(done)
                    self.tracker.release(spent.pop(done.earliest_rank, ()))
                if sizer is not None:
                    sizer.observe(done.units, done.report.seconds, done.report.rows)
            if watch is not None:
                watch.advance(done.units if done else 0)

        try:
            return run_tasks(self.executor, map(task, orders), window, skip, on_done)
        finally:
            over = True

    def _task(
        self,
        function: Callable[..., None],
        order: TaskSpec,
        phase: str,
        window: int,
        tick: Tick | None,
        settings: Settings | None,
    ) -> Task:
        shared, own, label, first, units, _ = order
        arguments = (self.tracker.block_io, self.tracker.free / window, self.measures, *own)
        pickled = Pickled(arguments) if self.executor.shares_memory else Pickled.packed(arguments)
        earliest_rank = PHASES[phase], first
        return Task(
            function,
            shared,
            pickled,
            self.run_id,
            phase,
            label,
            earliest_rank,
            units,
            tick,
            settings,
        )

    def _enter(self, done: Done) -> None:
        self.tracker.enter(block for _, block in done.report.blocks)

    def close(self) -> None:
        try:
            self.tracker.close()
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
