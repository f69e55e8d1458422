"""A clock that can jump, for the checker's own processes. It is never installed in the caller."""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Callable
from datetime import UTC, date, datetime
from functools import cache, wraps
from typing import Any

# Eleven years and some, so that every field of a date and time moves, the weekday too.
LEAP = ((4056 * 24 + 7) * 60 + 13) * 60 + 17


class Clock:
    """Takes over `time` and `datetime.now`, which then run `ahead` by so many seconds."""

    def __init__(self) -> None:
        self.ahead = 0
        for name in ("time", "monotonic", "perf_counter"):
            setattr(time, name, self._shifted(getattr(time, name), 1))
            setattr(time, f"{name}_ns", self._shifted(getattr(time, f"{name}_ns"), 10**9))
        for name in ("localtime", "gmtime", "ctime"):
            setattr(time, name, _defaulting(getattr(time, name), 0, time.time))
        time.asctime = _defaulting(time.asctime, 0, time.localtime)
        time.strftime = _defaulting(time.strftime, 1, time.localtime)
        # A subclass in its place would change the type of every date, and how it pickles.
        for cls, method in (datetime, now), (datetime, utcnow), (date, today):
            gc.get_referents(vars(cls))[0][method.__name__] = classmethod(method)
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()

    def _shifted(self, read: Callable[[], Any], unit: int) -> Callable[[], Any]:
        return _Unbound(wraps(read)(lambda: read() + self.ahead * unit))


@cache
def the_clock() -> Clock:
    """This process's clock, which the first call installs."""
    return Clock()


def _defaulting(function: Callable[..., Any], place: int, present: Callable[[], Any]) -> Any:
    @wraps(function)
    def call(*arguments: Any) -> Any:
        if arguments[place:] in ((), (None,)):
            arguments = (*arguments[:place], present())
        return function(*arguments)

    return _Unbound(call)


class _Unbound:
    """Like the builtin that it stands for, it pickles by name and does not bind as a method."""

    def __init__(self, function: Callable[..., Any]) -> None:
        wraps(function)(self)
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    def __reduce__(self) -> str:
        return self._function.__name__


def now(cls: type[datetime], tz: Any = None) -> datetime:
    return cls.fromtimestamp(time.time(), tz)


def today(cls: type[date]) -> date:
    return cls.fromtimestamp(time.time())


def utcnow(cls: type[datetime]) -> datetime:
    return cls.now(UTC).replace(tzinfo=None)
