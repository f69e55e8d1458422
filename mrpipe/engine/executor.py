"""`Executor`: all that the engine asks of a place to run tasks."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextvars import ContextVar
from typing import Any, Self, TypedDict

from mrpipe.code.pickled import Pickled
from mrpipe.engine.context import in_task
from mrpipe.engine.memory import parse_size
from mrpipe.engine.scheduling.cuts import Cut, growing
from mrpipe.engine.scheduling.interrupts import call_off_main_thread
from mrpipe.engine.tasks.report import Report
from mrpipe.engine.tasks.task import Task
from mrpipe.errors import UsageError
from mrpipe.progress.events import Listener
from mrpipe.stores.option import as_store
from mrpipe.stores.store import Store
from mrpipe.text import show

entered: ContextVar[tuple[Executor, ...]] = ContextVar("mrpipe.executors", default=())
_counting = threading.RLock()


class Options(TypedDict, total=False):
    """What every executor takes."""

    progress: bool | Listener | None
    memory: int | str | None
    store: Store | str | os.PathLike[str] | None


class Executor(ABC):
    """Runs tasks. A subclass needs only `submit`, and `shutdown` if it starts anything.

    Inside `with executor:` it is the default, and the outermost block shuts it down.
    """

    #: How many tasks it runs at once.
    workers: int = 1
    #: Whether tasks run in the caller's process, on its own objects. If not, all is pickled.
    shares_memory: bool = False
    #: Whether a task has ended for certain when `cancel` returns.
    ends_tasks: bool = False
    #: How long a task should take. None sizes tasks without a look at the clock.
    task_seconds: float | None = 0.5

    memory: int | None = None
    store: Store | None = None
    progress: bool | Listener | None = None
    _blocks_open = 0

    def __init__(
        self,
        *,
        progress: bool | Listener | None = None,
        memory: int | str | None = None,
        store: Store | str | os.PathLike[str] | None = None,
    ) -> None:
        if not (progress is None or isinstance(progress, bool) or callable(progress)):
            raise UsageError(f"progress= takes True, False or a function, not {show(progress)}.")
        self.progress = progress
        self.memory = None if memory is None else parse_size(memory)
        self.store = None if store is None else as_store(store)

    @abstractmethod
    def submit(self, task: Task) -> Future[Report]:
        """Start `task()`. An exception on the future means that the executor failed."""

    def wait(self, futures: Collection[Future[Report]]) -> Collection[Future[Report]]:
        """Some of the futures that are done, or none after a moment, so that progress can move."""
        return call_off_main_thread(_any_done, list(futures))

    def cancel(self, futures: Collection[Future[Report]]) -> None:
        """Stop these tasks, as far as it can. Their reports are not wanted."""
        call_off_main_thread(_cancel_each, list(futures))

    def shutdown(self) -> None:  # noqa: B027
        """Stop what it started. Workers start again on the next use."""

    def pack(self, functions: object) -> Pickled:
        """A stage's functions, as its tasks will carry them."""
        return Pickled(functions) if self.shares_memory else Pickled.packed(functions)

    def cut(self, total: int | None) -> Cut:
        """How to cut `total` records into splits. Only tools that study splits change this."""
        return growing

    def __enter__(self) -> Self:
        with _counting:
            self._blocks_open += 1
        entered.set((*entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        stack = entered.get()
        if self in stack:  # A fixture or a generator may leave in another order or context.
            last = len(stack) - 1 - stack[::-1].index(self)
            entered.set(stack[:last] + stack[last + 1 :])
        with _counting:
            self._blocks_open -= 1
            outermost = self._blocks_open == 0
        if outermost and not in_task.get():
            self.shutdown()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A mapper may name the executor in a call of its own. That call runs inline.
        return Inline, ()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.workers})"


def _any_done(futures: list[Future[Report]]) -> Collection[Future[Report]]:
    # `wait` alone would miss a future that a pool has cancelled and dropped.
    return [f for f in futures if f.done()] or wait(futures, 0.2, FIRST_COMPLETED).done


def _cancel_each(futures: list[Future[Report]]) -> None:
    for future in futures:
        future.cancel()


class Inline(Executor):
    """Runs each task at once, in the calling thread. So a phase needs only one task."""

    shares_memory = ends_tasks = True

    def submit(self, task: Task) -> Future[Report]:
        future: Future[Report] = Future()
        future.set_result(task())
        return future

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def worker_count(workers: int | None) -> int:
    """`workers`, or by default the cores that this process may use."""
    if workers is None:
        cores = getattr(os, "sched_getaffinity", None)
        return len(cores(0)) if cores else os.cpu_count() or 1
    if not isinstance(workers, int) or workers < 1:
        raise ValueError(f"The number of workers must be 1 or more, not {show(workers)}.")
    return workers


def check_executor_type(executor: object) -> None:
    if not isinstance(executor, Executor):
        raise UsageError(
            f"{show(executor)} is not an mrpipe executor. Pass one such as Processes(4), with its "
            "parentheses. For a concurrent.futures pool use Pool(pool), or for Dask, Dask(client)."
        )
