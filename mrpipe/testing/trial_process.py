"""A fresh process with a chosen hash seed, which holds a job and runs trials of it.

Trials do not run in the caller. Its hash seed is random, its copy of the job may remember earlier
runs, and its data must not be changed.
"""

from __future__ import annotations

import decimal
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from mrpipe.code.pickling import loads
from mrpipe.engine import context
from mrpipe.engine.failures import caught
from mrpipe.errors import WorkerError
from mrpipe.executors.delivery import Delivery
from mrpipe.executors.environment import CallerEnvironment
from mrpipe.executors.processes.worker import Worker
from mrpipe.jobs.job import AnyJob
from mrpipe.testing.clock import LEAP, the_clock
from mrpipe.testing.resetting import Resetter
from mrpipe.testing.saved_state import SavedState
from mrpipe.testing.transport import dumps_whole
from mrpipe.testing.trial_session import run_trial
from mrpipe.testing.trials import Outcome, Trial
from mrpipe.text import show


class PackedJob(NamedTuple):
    """A job's pickle. `caller_steps` are those that it leaves out, which run in the caller."""

    data: bytes
    by_value: bool
    caller_steps: Sequence[Callable[..., Any]]


class Loaded(NamedTuple):
    """Why a job did not load, or else what `SavedState` saw in it."""

    problem: str = ""
    uses_hashes: bool = False
    holds_iterator: bool = False


class TrialProcess:
    """The caller's side. With `later`, the process's clock is always years ahead."""

    def __init__(self, seed: int, around: CallerEnvironment, later: bool = False) -> None:
        self.seed, self._around, self._later = seed, around, later
        self._worker = Worker({**around.environment, "PYTHONHASHSEED": str(seed)})
        self._due = 1  # It says when it has started.

    def start_loading(self, job: PackedJob) -> None:
        """Hand it a job without waiting, so that several can import at once."""
        self._job = job
        self._post(_Request(_load, (job.data, self._later, decimal.getcontext())), self._around)

    def loaded(self) -> Loaded:
        return self._reply()  # type: ignore[no-any-return]

    def pack(self, data: Any) -> bytes:
        """An input for `run`. Its classes must arrive in the same way as the job's."""
        return dumps_whole(data, self._job.by_value)

    def run(self, trial: Trial, data: bytes) -> Outcome:
        """A step that stays here stops the trial, which then starts again with its result."""
        results: list[bytes] = []
        while True:
            self._post(_Request(_run, (trial, data, results)))
            if isinstance(reply := self._reply(), Outcome):
                return reply
            number, arguments = reply
            try:
                results.append(dumps_whole(self._job.caller_steps[number](*loads(arguments))))
            except Exception as error:
                return Outcome(failure=caught(error, "map"))

    def close(self) -> None:
        self._worker.close()

    def _post(self, request: _Request, around: CallerEnvironment | None = None) -> None:
        self._due += 1
        with suppress(OSError):  # The reply will say that it has died.
            self._worker.pipe.send_bytes(pickle.dumps((Delivery(cast(Any, request)), (), around)))

    def _reply(self) -> Any:
        try:
            while self._due:
                reply = self._worker.pipe.recv_bytes()
                self._due -= 1
        except (EOFError, OSError):
            raise WorkerError(
                f"The process in which check runs the job ended with {self._worker.close(1)}. Look "
                "in the job, and in what its module does on import, for an exit or a crash."
            ) from None
        if isinstance(answer := pickle.loads(reply), KeyboardInterrupt):
            raise answer
        return answer


@dataclass
class _Request:
    """What a worker takes for a task."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __call__(self) -> Any:
        return self.function(*self.arguments)


@dataclass(frozen=True)
class CallerStep:
    """Stands in a packed job for a step that has to run in the caller."""

    number: int
    name: str

    def __call__(self, *arguments: Any) -> Any:
        if not _here.results:
            raise _CallerNeeded(self.number, dumps_whole(arguments))
        return loads(_here.results.pop(0))

    def __repr__(self) -> str:
        return self.name


class _CallerNeeded(BaseException):
    pass


class _Here:
    """The fresh process's side. There is one, and it stays empty in the caller."""

    job: AnyJob
    resetter: Resetter
    results: list[bytes]
    loading = later = False


_here = _Here()


def importing_for_check() -> bool:
    """Whether this is a trial process that is importing the job's module."""
    return _here.loading


def _unpickled(data: bytes) -> Any:
    """A job or an input, either of which may import the user's modules."""
    _here.loading = True
    try:
        return loads(data)
    finally:
        _here.loading = False


def _load(job: bytes, later: bool, decimals: decimal.Context) -> Loaded:
    decimal.setcontext(decimals)
    _here.later, the_clock().ahead = later, LEAP * later
    # A job runs many times, so what it prints is dropped.
    nowhere = open(os.devnull, "w", encoding="utf-8", errors="backslashreplace")  # noqa: SIM115
    sys.stdout = sys.stderr = nowhere
    try:
        _here.job = _unpickled(job)
    except BaseException as error:
        return Loaded(show(error))
    saved = SavedState(_here.job)
    _here.resetter = Resetter(_here.job, saved)
    return Loaded("", saved.uses_hashes, saved.holds_iterator)


def _run(trial: Trial, data: bytes, results: list[bytes]) -> Outcome | tuple[Any, ...]:
    def attempt(trial: Trial) -> Outcome:
        _here.results = results[:]
        the_clock().ahead = LEAP * (trial.later or _here.later)
        try:
            given = _unpickled(data)
        except Exception as error:
            return Outcome(broken=("unpicklable", f"The input cannot be unpickled: {show(error)}."))
        return run_trial(trial, _here.job, given)

    inside = context.in_task.set(True)  # A job that the job calls starts no workers.
    try:
        return _here.resetter.run(trial, attempt)
    except _CallerNeeded as needed:
        return needed.args
    finally:
        context.in_task.reset(inside)
