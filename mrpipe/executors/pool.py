"""`Pool`: any `concurrent.futures` executor."""

from __future__ import annotations

from concurrent import futures
from typing import Unpack

from mrpipe.code.pickled import Pickled
from mrpipe.engine.executor import Executor, Options, for_workers, worker_count
from mrpipe.engine.scheduling.interrupts import call_off_main_thread
from mrpipe.engine.tasks.report import Report
from mrpipe.engine.tasks.task import Task
from mrpipe.errors import UsageError, WorkerError
from mrpipe.text import show


class Pool(Executor):
    """Runs on your pool, and leaves it open. Functions go with each task, and nothing is retried.

    >>> from mrpipe import map_values
    >>> with futures.ThreadPoolExecutor(2) as threads:
    ...     map_values(abs)({"a": -1}, executor=Pool(threads))
    {'a': 1}
    """

    def __init__(self, pool: futures.Executor, **options: Unpack[Options]) -> None:
        if not callable(getattr(pool, "submit", None)):
            raise UsageError(
                f"Pool takes a concurrent.futures.Executor, not {show(pool)}. For worker processes "
                "use Processes(workers)."
            )
        super().__init__(**options)
        self.pool = pool
        # The interface has no way to ask. A wrong guess costs only speed.
        self.workers = worker_count(getattr(pool, "_max_workers", None))

    def pack(self, functions: object) -> Pickled:
        if isinstance(self.pool, futures.ProcessPoolExecutor):
            return for_workers(functions, local=True)
        return super().pack(functions)

    def submit(self, task: Task) -> futures.Future[Report]:
        try:
            return call_off_main_thread(self.pool.submit, task)
        except RuntimeError as error:
            raise WorkerError(f"The pool takes no more tasks ({error}). Make a new one.") from error

    def __repr__(self) -> str:
        return f"Pool({type(self.pool).__name__})"
