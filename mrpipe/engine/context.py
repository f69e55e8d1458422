"""What user code can ask of the task it runs in: counters, and a value for each worker."""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections.abc import Callable, Collection
from contextvars import ContextVar
from fractions import Fraction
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


class PerWorker(Generic[T]):
    """What `per_worker` returns. Its copies share a token, and so a value in each thread."""

    def __init__(self, factory: Callable[[], T]) -> None:
        self.factory = factory
        self.token = os.urandom(16).hex()
        _made_here.add(self.token)
        weakref.finalize(self, _forget, self.token)

    def __call__(self) -> T:
        own = _built.get(self.token) or _built.setdefault(self.token, threading.local())
        if not hasattr(own, "value"):
            own.value = self.factory()
        return own.value  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"per_worker({name_of(self.factory)})"


def per_worker(factory: Callable[[], T]) -> PerWorker[T]:
    """A picklable callable that builds `factory()` once in each worker thread or process.

    >>> lock = per_worker(threading.Lock)
    >>> lock() is lock()
    True
    """
    check_function(factory, "factory")
    return PerWorker(factory)


def live_tokens() -> frozenset[str]:
    return frozenset(_made_here)


def keep_only(tokens: Collection[str]) -> None:
    """In a worker: let go of the values whose `per_worker` is gone in the caller."""
    for token in _built.keys() - tokens - _made_here:
        _forget(token)


def _forget(token: str) -> None:
    _made_here.discard(token)
    _built.pop(token, None)
