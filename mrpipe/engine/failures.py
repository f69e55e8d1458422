"""An exception on its way from a task to the caller, with the place where it was raised."""

from __future__ import annotations

import os
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Any

from mrpipe.code.pickled import Pickled
from mrpipe.code.pickling import dumps, loads
from mrpipe.code.users_code import PACKAGE_FOLDER
from mrpipe.errors import TaskError
from mrpipe.text import printable, printable_lines, show

# Failures are compared by phase, then by place in the input. A pass reads, maps and writes each
# record in turn, so those three rank alike.
Rank = tuple[int, int]
PHASES = {"read": 0, "map": 0, "write": 0, "combine": 1, "shuffle": 2, "reduce": 3}

_PACKAGE = PACKAGE_FOLDER + os.sep


@dataclass(frozen=True)
class Failure:
    """An exception, and where it was raised.

    `key`, `value` and `origin` are tuples of one item, or empty where there is none, since None is
    a key and a value like any other.
    """

    error: BaseException
    phase: str
    key: tuple[Any, ...] = ()
    order: int = 0
    step: int | None = None  # The position of the stage in its pass. None stands for the reader.
    value: tuple[Any, ...] = ()  # That of a skipped record.
    split: Pickled | None = None  # The part of a file that was being read.
    origin: tuple[Any, ...] = ()  # The key that the record had in that file.
    worker_traceback: str = ""

    @property
    def rank(self) -> Rank:
        return PHASES[self.phase], self.order

    def explained(self, stage: str, locate: bool = True) -> BaseException:
        """The exception, with notes that say where it came from. To `locate` reads the file."""
        parts = [stage, f"{self.phase} phase", *(f"key {show(key)}" for key in self.key)]
        where = ", ".join(parts)
        if locate and self.split is not None and self.origin:
            with suppress(OSError, ValueError):  # The file has changed. This error matters more.
                where += f" ({printable(self.split.open().locate(*self.origin))})"
        return self.noted(where)

    def noted(self, where: str) -> BaseException:
        """The exception, with each note once, however often one object is raised."""
        for note in (where and f"mrpipe: in {where}", self.worker_traceback):
            if note and note not in getattr(self.error, "__notes__", ()):
                add_note(self.error, note)
        return self.error

    def __reduce__(self) -> tuple[Any, ...]:
        error = self.error
        text = printable_lines("".join(traceback.format_exception(error)).rstrip())
        stand_in = TaskError(type(error).__name__, _message(error), text)
        parts = error, error.__cause__, self.key, self.value, self.origin
        plain = {"phase": self.phase, "order": self.order, "step": self.step, "split": self.split}
        plain["worker_traceback"] = self.worker_traceback or f"Worker's {text}"
        return _arrive, (list(map(_packed, parts)), stand_in, plain)


class Failed(BaseException):
    """Ends a task, and then its run. It is no Exception, so that users' handlers let it pass."""

    #: In the caller: which input of its phase the task read, and the name of the failing stage.
    input = 0
    title = "the input"

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def caught(error: BaseException, phase: str, *key: Any, order: int = 0) -> Failure:
    """The failure for an exception out of user code. An interrupt passes through."""
    if isinstance(error, Failed) and isinstance(error, Exception):  # That of a lazy earlier step.
        return replace(error.failure, order=order)
    if isinstance(error, KeyboardInterrupt | Failed):
        raise error
    return Failure(raisable(error), phase, key, order)


def raisable(error: BaseException) -> BaseException:
    """`error`, but not StopIteration, which would quietly end any loop around the job."""
    if not isinstance(without_engine(error), StopIteration):
        return error
    loud = RuntimeError("A function raised StopIteration.")
    loud.__cause__ = error
    return loud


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


def _unpacked(data: bytes) -> Any:
    try:
        return loads(data)
    except Exception:
        return None


def _arrive(packed: list[bytes], stand_in: TaskError, plain: dict[str, Any]) -> Failure:
    error, cause, key, value, origin = map(_unpacked, packed)
    if type(error).__name__ != stand_in.type_name or not _says(error, stand_in.message):
        error = stand_in
    if cause is not None:
        BaseException.__setattr__(error, "__cause__", cause)
    return Failure(error, key=key or (), value=value or (), origin=origin or (), **plain)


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
