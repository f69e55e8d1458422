"""A fresh process with a chosen hash seed, which holds a job and runs trials of it.

Trials do not run in the caller. Its hash seed is random, its copy of the job may remember earlier
runs, and its data must not be changed.
"""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from mrpipe.engine import context
from mrpipe.engine.failures import caught
from mrpipe.errors import WorkerError
from mrpipe.executors.surroundings import Surroundings
from mrpipe.executors.worker import Worker
from mrpipe.jobs import AnyJob
from mrpipe.pickling import loads
from mrpipe.testing.clock import LEAP, Clock
from mrpipe.testing.memory import Memory
from mrpipe.testing.slate import Slate
from mrpipe.testing.transport import carry
from mrpipe.testing.trials import Outcome, Trial, perform
from mrpipe.text import show


class Loaded(NamedTuple):
    """What a witness says of a job: why it did not load, or else what `Slate` saw in it."""

    problem: str = ""
    hashes: bool = False
    streams: bool = False


class Witness:
    """The caller's side. `at_home` are the steps that cannot travel, and so run here."""

    def __init__(self, seed: int, around: Surroundings, later: bool = False) -> None:
        self.seed = seed
        self.at_home: Sequence[Callable[..., Any]] = ()
        self._worker = Worker({**around.environment, "PYTHONHASHSEED": str(seed)})
        self._due = 1  # It says when it has started.
        self._first: tuple[Surroundings, bool] | None = around, later

    def start_loading(self, job: bytes, at_home: Sequence[Callable[..., Any]]) -> None:
        """Hand it a job without waiting, so that several can import at once."""
        self.at_home = at_home
        if self._first is not None:
            around, later = self._first
            self._first = None
            self._post(_Request(_settle, (later,)), around)
        self._post(_Request(_load, (job,)))

    def loaded(self) -> Loaded:
        return self._reply()  # type: ignore[no-any-return]

    def run(self, trial: Trial, data: bytes) -> Outcome:
        """A step that stays here stops the trial, which then starts again with its result."""
        results: list[bytes] = []
        while True:
            self._post(_Request(_run, (trial, data, results)))
            if isinstance(reply := self._reply(), Outcome):
                return reply
            number, arguments = reply
            try:
                results.append(carry(self.at_home[number](*loads(arguments))))
            except Exception as error:
                return Outcome(failure=caught(error, "map"))

    def close(self) -> None:
        self._worker.close()

    def _post(self, request: _Request, around: Surroundings | None = None) -> None:
        self._due += 1
        with suppress(OSError):  # The reply will say that it has died.
            self._worker.pipe.send_bytes(pickle.dumps((request, "", set(), around)))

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
    shared: None = None

    def __call__(self) -> Any:
        return self.function(*self.arguments)


@dataclass(frozen=True)
class AtHome:
    """Stands in the witness's job for a step that has to run in the caller."""

    number: int
    name: str

    def __call__(self, *arguments: Any) -> Any:
        if not _here.results:
            raise _Wanted(self.number, carry(arguments))
        return loads(_here.results.pop(0))

    def __repr__(self) -> str:
        return self.name


class _Wanted(BaseException):
    pass


class _Here:
    """The witness's side. There is one, and it stays empty in the caller."""

    clock: Clock
    job: AnyJob
    memory: Memory
    results: list[bytes]
    loading = later = False


_here = _Here()


def importing_for_check() -> bool:
    """Whether this is a witness that is importing the job's module."""
    return _here.loading


def _settle(later: bool) -> None:
    _here.later, _here.clock = later, Clock(LEAP * later)
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115  (A job runs many times.)


def _load(job: bytes) -> Loaded:
    _here.loading = True
    try:
        _here.job = loads(job)
    except BaseException as error:
        return Loaded(show(error))
    finally:
        _here.loading = False
    slate = Slate(_here.job)
    _here.memory = Memory(_here.job, slate)
    return Loaded("", slate.hashes, slate.streams)


def _run(trial: Trial, data: bytes, results: list[bytes]) -> Outcome | tuple[Any, ...]:
    def attempt(trial: Trial) -> Outcome:
        _here.results = results[:]
        _here.clock.ahead = LEAP * (trial.later or _here.later)
        _here.loading = True  # The data's classes may be in a module that the job's are not.
        try:
            given = loads(data)
        except Exception as error:
            return Outcome(broken=("unpicklable", f"The input cannot be unpickled: {show(error)}."))
        finally:
            _here.loading = False
        return perform(trial, _here.job, given)

    inside = context.in_task.set(True)  # A job that the job calls starts no workers.
    try:
        return _here.memory.run(trial, attempt)
    except _Wanted as wanted:
        return wanted.args
    finally:
        context.in_task.reset(inside)
