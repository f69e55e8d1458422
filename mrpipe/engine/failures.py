"""An exception on its way from a task to the caller, with the place where it was raised."""

from __future__ import annotations

import os
import traceback
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Any

from mrpipe.errors import TaskError
from mrpipe.pickling import dumps, loads
from mrpipe.text import printable, show

# Failures are compared by phase, then by place in the input. Reading is part of mapping.
Rank = tuple[int, int]
PHASES = {"read": 0, "map": 0, "combine": 1, "shuffle": 2, "reduce": 3, "write": 4}

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


@dataclass(frozen=True)
class Failure:
    """`key` holds the key, if there is one: None is a key like any other."""

    error: BaseException
    phase: str
    key: tuple[Any, ...] = ()
    order: int = 0
    place: str = ""
    worker_traceback: str = ""

    @property
    def rank(self) -> Rank:
        return PHASES[self.phase], self.order

    def explained(self, stage: str) -> BaseException:
        """The exception, with notes that say where it came from."""
        parts = [stage, f"{self.phase} phase", *(f"key {show(key)}" for key in self.key)]
        where = ", ".join(parts) + (f" ({printable(self.place)})" if self.place else "")
        for note in (f"mrpipe: in {where}", self.worker_traceback):
            if note and note not in getattr(self.error, "__notes__", ()):
                add_note(self.error, note)
        return self.error

    def __reduce__(self) -> tuple[Any, ...]:
        error = self.error
        text = "".join(traceback.format_exception(error)).rstrip()
        text = "\n".join(map(printable, text.split("\n")))
        stand_in = TaskError(type(error).__name__, _message(error), text)
        fields = (self.phase, self.order, self.place, self.worker_traceback or f"Worker's {text}")
        return _arrive, (_packed(error), stand_in, _packed(self.key), *fields)


class Failed(BaseException):
    """Ends a task. It is no Exception, so that a reader's or mapper's handlers let it pass."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def caught(error: BaseException, phase: str, *key: Any, order: int = 0) -> Failure:
    """The failure for an exception out of user code. An interrupt passes through."""
    if isinstance(error, KeyboardInterrupt | Failed):
        raise error
    error = without_engine(error)
    if isinstance(error, StopIteration):
        # As it is, it would quietly end any loop around the job.
        cause, error = error, RuntimeError(f"A function raised StopIteration in the {phase} phase.")
        error.__cause__ = cause
    return Failure(error, phase, key, order)


def located(failure: Failure, split: Any) -> Failure:
    try:
        return replace(failure, place=split.locate(*failure.key) if failure.key else str(split))
    except (OSError, ValueError):  # The file has changed. The first error matters more.
        return failure


def add_note(error: BaseException, note: str) -> None:
    try:
        error.add_note(note)
    except AttributeError:  # A frozen dataclass.
        vars(error)["__notes__"] = [note]


def without_engine(error: BaseException) -> BaseException:
    """`error`, its traceback starting at the user's first frame."""
    frames: TracebackType | None = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        frames = frames.tb_next
    return error.with_traceback(frames)


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return show(error)


def _packed(value: object) -> bytes:
    try:
        return dumps(value)
    except Exception:
        return b""


def _unpacked(data: bytes, default: Any) -> Any:
    try:
        return loads(data)
    except Exception:
        return default


def _arrive(packed: bytes, stand_in: TaskError, key: bytes, phase: str, *rest: Any) -> Failure:
    error = _unpacked(packed, None)
    if type(error).__name__ != stand_in.type_name or not _says(error, stand_in.message):
        error = stand_in
    return Failure(error, phase, _unpacked(key, ()), *rest)


def _says(error: BaseException, message: str) -> bool:
    """Whether the copy has the original's message, as far as pickling can be blamed.

    Unpickling calls the constructor with `args`, so one that builds its message builds it twice.
    Such a copy gets its message back. A builtin constructor is trusted: its message may differ by
    an address or the order of a set.
    """
    if _message(error) == message or not hasattr(type(error).__init__, "__code__"):
        return True
    error.args = (message,)
    return _message(error) == message
