"""A task is what an executor runs."""

from __future__ import annotations

import decimal
import pickle
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass
from functools import lru_cache
from time import perf_counter

from mrpipe.code.pickled import Pickled, callers_program
from mrpipe.engine import context
from mrpipe.engine.collector import FewFullCollections
from mrpipe.engine.failures import Failed, Failure, Rank, caught
from mrpipe.engine.tasks.report import Report, TaskContext, Tick
from mrpipe.errors import MrpipeError


@dataclass(slots=True)
class Task:
    """A picklable callable that returns a `Report`. It is safe to run again, or twice at once.

    `shared` holds the user's functions, and is the same for a whole stage. `label` names the task's
    input for messages. No failure of the task can rank before `earliest_rank`. `decimals` is the
    caller's `decimal` context, pickled, because its precision is part of the answer.
    """

    function: Callable[..., None]
    shared: Pickled
    arguments: Pickled
    run: str
    phase: str
    label: str
    earliest_rank: Rank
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
            with callers_program(self.shared, self.arguments):
                shared = self.shared.open()
                block_io, room, measures, *arguments = self.arguments.open()
                start = perf_counter()  # Imports are not the task's own work.
                work = TaskContext(block_io, room, measures, self.tick, report)
                if self.shared.data is None:  # The caller's run sees to its collector.
                    self.function(shared, work, *arguments)
                else:
                    with FewFullCollections():
                        self.function(shared, work, *arguments)
        except Failed as failed:
            report.failure = failed.failure
        except (MrpipeError, OSError, ImportError) as error:
            report.failure = caught(error, self.phase, order=self.earliest_rank[1])
        except Exception as error:  # Not foreseen, so its traceback is kept whole.
            report.failure = Failure(error, self.phase, order=self.earliest_rank[1])
        report.seconds = perf_counter() - start
        return report


_decimal_context = lru_cache(1)(pickle.loads)
