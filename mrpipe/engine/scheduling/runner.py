"""`PhaseRunner`: one run on one executor. It makes tasks, runs them, and keeps their blocks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from mrpipe.code.classes import Classes
from mrpipe.code.pickled import Pickled
from mrpipe.engine.executor import Executor, Inline
from mrpipe.engine.failures import PHASES, Failed, Rank
from mrpipe.engine.memory import task_limit
from mrpipe.engine.scheduling.cuts import TaskSizer
from mrpipe.engine.scheduling.functions import PackedFunctions
from mrpipe.engine.scheduling.loop import Done, run_tasks
from mrpipe.engine.shuffle.blocks import Block, BlockIO, BlockTracker
from mrpipe.engine.shuffle.routing import partition_count
from mrpipe.engine.tasks.logs import replay
from mrpipe.engine.tasks.report import Tick
from mrpipe.engine.tasks.settings import Settings
from mrpipe.engine.tasks.task import Task
from mrpipe.progress.display import Display, listener_for
from mrpipe.progress.events import Progress, Watch
from mrpipe.stores.store import Spill

_ROOMY = 64 * 2**20


class Phase(NamedTuple):
    """One phase of one stage, of `total` units. With no `unit`, it shows no progress."""

    stage: int
    name: str
    phase: str
    total: int | None = None
    unit: str | None = None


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
    """Runs the phases of the run `run_id` on one executor. The run `began` at that time."""

    def __init__(self, executor: Executor, run_id: str, measures: bool, began: float) -> None:
        self.executor, self.run_id = executor, run_id
        #: Whether each task runs at once, in the calling thread. Then a phase needs only one.
        self.inline = type(executor).submit is Inline.submit
        memory, store, self._task_seconds, ends_tasks = executor.prepare()
        pickled = not executor.shares_memory or store is not None or memory is not None
        self.partitions = 1 if self.inline and not pickled else partition_count(executor.workers)
        self._listener = listener_for(executor.progress, began)
        self.measures = measures or self._listener is not None
        self._sizers: dict[Hashable, TaskSizer] = {}
        run_store = store.open() if store else Spill(ends_tasks).open() if memory else None
        limit, classes = task_limit(memory, executor.workers), Classes(learns=pickled)
        near = ends_tasks and not executor.shares_memory and store is None
        block_io = BlockIO(pickled, limit, run_store, classes, self.inline, near)
        self.tracker = BlockTracker(
            block_io, 0 if store else memory / 4 if memory else float("inf")
        )
        self.functions = PackedFunctions(executor, classes)

    def partitions_for(self, rows: float) -> int:
        """More than usual for many rows, unless a tight budget already makes blocks small."""
        limit = self.tracker.block_io.limit
        if self.partitions == 1 or (limit is not None and limit < _ROOMY):
            return self.partitions
        return partition_count(self.executor.workers, int(rows))

    def sizer(self, work: Hashable) -> TaskSizer:
        """For a map phase. `work` that has run before is expected to write as many rows again."""
        sizer = TaskSizer(self.executor.workers, self._task_seconds)
        if earlier := self._sizers.get(work):
            sizer.rows_per_unit = earlier.rows_per_unit
        self._sizers[work] = sizer
        return sizer

    def run(
        self,
        function: Callable[..., None],
        specs: Iterable[TaskSpec],
        phase: Phase,
        sizer: TaskSizer | None = None,
        skip: int = 0,
    ) -> list[Done]:
        """Run a task for each spec. It raises `Failed` with the phase's earliest failure."""
        self.tracker.release_unused()
        executor, tracker, watch = self.executor, self.tracker, self._watch(phase)
        window = 1 if self.inline else 2 * executor.workers  # One running and one ready for each.
        settings = None if self.inline else Settings.of_caller()
        spent: dict[Rank, Sequence[Block]] = {}
        over = False

        def give_up(_: int) -> None:
            if over:
                raise Abandoned

        tick: Tick | None = give_up if executor.shares_memory else None
        if self.inline:
            tick = watch.advance if watch else None

        def task(spec: TaskSpec) -> Task:
            rank = PHASES[phase.phase], spec.first
            spent[rank] = spec.spent
            given = (tracker.block_io, tracker.free / window, self.measures, *spec.arguments)
            arguments = Pickled(given) if executor.shares_memory else Pickled.packed(given)
            names = self.run_id, phase.phase, spec.label
            return Task(function, spec.shared, arguments, *names, rank, spec.units, tick, settings)

        def on_done(done: Done | None) -> None:
            if done is not None:
                replay(done.report.logs)
                if tracker.block_io.run_store is not None:
                    tracker.enter(block for _, block in done.report.blocks)
                    tracker.release(spent.pop(done.earliest_rank, ()))
                if sizer is not None:
                    sizer.observe(done.units, done.report.seconds, done.report.rows)
            if watch is not None and not self.inline:
                watch.advance(done.units if done else 0)

        try:
            ended, failure = run_tasks(executor, map(task, specs), window, skip, on_done)
        finally:
            over = True
        if failure is not None:
            raise Failed(failure)
        if watch is not None:
            records = sum(done.report.records for done in ended)
            watch.finish(records if phase.total is None else phase.total)
        return ended

    def close(self) -> None:
        self.functions.clear()
        self._sizers.clear()
        try:
            self.tracker.close()
        finally:
            if isinstance(self._listener, Display):
                self._listener.close()

    def _watch(self, phase: Phase) -> Watch | None:
        if self._listener is None or phase.unit is None:
            return None
        start = Progress(self.run_id, *phase[:3], 0, phase.total, phase.unit, 0.0)
        return Watch(self._listener, start)
