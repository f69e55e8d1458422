"""What user code can ask of the task it runs in: counters, and a value for each worker."""

from __future__ import annotations

import math
import os
import sys
import threading
import weakref
from collections.abc import Awaitable, Callable, Collection
from contextvars import ContextVar
from fractions import Fraction
from inspect import isawaitable, iscoroutinefunction
from typing import Any, Generic, TypeVar

from mrpipe.errors import UsageError
from mrpipe.plan.validation import check_function
from mrpipe.text import name_of, show

T = TypeVar("T")

Counters = dict[str, Any]

counters: ContextVar[Counters | None] = ContextVar("mrpipe.counters", default=None)
in_task: ContextVar[bool] = ContextVar("mrpipe.in_task", default=False)


def increment(name: str, by: float = 1) -> None:
    """Add to a counter of the current run. Outside a run it does nothing.

    >>> from mrpipe import map_values
    >>> map_values(lambda n: increment("seen", n)).run({"a": 2, "b": 3}).counters
    {'seen': 5}
    """
    if not isinstance(name, str):
        raise UsageError(f"A counter's name is a string, not {show(name)}.")
    if type(by) is not int and not (hasattr(by, "__float__") and math.isfinite(by)):
        raise UsageError(f"A counter goes up by a finite number, not by {show(by)}.")
    if (tally := counters.get()) is not None:
        # Fractions add exactly, so the total does not show how tasks were cut.
        amount = by.__index__() if hasattr(by, "__index__") else Fraction(float(by))
        name = str.__str__(name)  # Not its subclass, which a report could not carry.
        tally[name] = tally.get(name, 0) + amount


def add_counters(total: Counters, more: Counters) -> None:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount


def finish_counters(total: Counters) -> Counters:
    return {name: n if isinstance(n, int) else float(n) for name, n in sorted(total.items())}


_built: dict[str, threading.local] = {}
_made_here: set[str] = set()
_SECONDS_TO_CLOSE = 5


class PerWorker(Generic[T]):
    """What `per_worker` returns. Its copies share a token, and so a value in each thread."""

    def __init__(self, factory: Callable[[], T], close: Callable[[T], object] | None) -> None:
        self.factory, self.close = factory, close
        self.token = os.urandom(16).hex()
        _made_here.add(self.token)
        weakref.finalize(self, _drop, self.token).atexit = False

    def __call__(self) -> T:
        own = _built.get(self.token) or _built.setdefault(self.token, threading.local())
        if not hasattr(own, "value"):
            own.value = self.factory()
            if self.close is not None:
                own.closer = _Closer(self.close, own.value)
        return own.value  # type: ignore[no-any-return]

    def __fingerprint__(self) -> object:
        """What it builds counts, and its token does not."""
        return self.factory

    def __repr__(self) -> str:
        return f"per_worker({name_of(self.factory)})"


def per_worker(
    factory: Callable[[], T], close: Callable[[T], object] | None = None
) -> PerWorker[T]:
    """A picklable callable that builds `factory()` once in each worker thread or process.

    `close(value)` is called when that worker ends, or when nothing refers to the callable any more.

    >>> lock = per_worker(threading.Lock)
    >>> lock() is lock()
    True
    """
    check_function(factory, "factory")
    if close is not None and not iscoroutinefunction(close):
        check_function(close, "close= of per_worker", "value")
    return PerWorker(factory, close)


def live_tokens() -> frozenset[str]:
    return frozenset(_made_here)


def keep_only(tokens: Collection[str]) -> None:
    """In a worker: let go of the values whose `per_worker` is gone in the caller."""
    for token in _built.keys() - tokens - _made_here:
        forget(token)


def forget(token: str) -> None:
    """Close and drop this process's values of one `per_worker`. Its next call builds anew."""
    _built.pop(token, None)


def end_worker() -> None:
    """Close this thread's values that have a `close`, for a worker whose thread lives on."""
    for own in list(_built.values()):
        if hasattr(own, "closer"):
            del own.value, own.closer


def _drop(token: str) -> None:
    _made_here.discard(token)
    forget(token)


class _Closer:
    """Closes a value when it is itself dropped, which a thread that ends does with its locals."""

    def __init__(self, close: Callable[[Any], object], value: object) -> None:
        loop = sys.modules["asyncio"]._get_running_loop() if "asyncio" in sys.modules else None
        closing = weakref.finalize(self, _close, close, value, os.getpid(), loop)
        # Other threads end before the process does, and some values close only in their own thread.
        closing.atexit = loop is not None or threading.current_thread() is threading.main_thread()
        if (library := sys.modules.get("multiprocessing")) and library.parent_process():
            library.util.Finalize(None, closing, exitpriority=0)  # Its processes skip `atexit`.


def _close(close: Callable[[Any], object], value: object, pid: int, loop: Any) -> None:
    # A forked child has only a copy of the value.
    if pid == os.getpid() and isawaitable(closing := close(value)):
        _finish(closing, loop)


def _finish(closing: Awaitable[object], loop: Any) -> None:
    """Await it on the event loop where the value was built, or else on a new one."""
    import asyncio

    async def wait() -> None:
        await closing

    if loop is None or not loop.is_running():
        asyncio.run(wait())
    elif asyncio._get_running_loop() == loop:
        loop.create_task(wait())
    else:
        asyncio.run_coroutine_threadsafe(wait(), loop).result(_SECONDS_TO_CLOSE)
