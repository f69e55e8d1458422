"""What user code can ask of the task it runs in: counters, and a value for each worker."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from contextvars import ContextVar
from fractions import Fraction
from inspect import iscoroutinefunction
from typing import Any, Generic, TypeVar

from mrpipe.code.users_code import package_of
from mrpipe.engine.worker_values import lease, new_token, values_of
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


class PerWorker(Generic[T]):
    """What `per_worker` returns. Its copies share a token, and so a value in each thread.

    A stored class may hold one by this module and name, with only `factory` and `token` set.
    """

    close: Callable[[T], object] | None = None
    #: The package that made it. That counts as the user's own, even if it is installed.
    package = "__main__"

    def __init__(
        self, factory: Callable[[], T], close: Callable[[T], object] | None, package: str
    ) -> None:
        self.factory, self.close, self.package = factory, close, package
        self.token = new_token(self)

    def __call__(self) -> T:
        current = lease.get()
        if current is None or (held := getattr(current.held, self.token, None)) is None:
            moment = None if current is None else current.moment
            held = values_of(self.token).current(self.factory, self.close, self._state, moment)
            if current is not None:
                setattr(current.held, self.token, held)
        return held.value  # type: ignore[no-any-return]

    def _state(self) -> str:
        from mrpipe.code.fingerprint import visible_state

        return visible_state(self.factory, {self.package})

    def __fingerprint__(self) -> object:
        """What it builds counts, and its token does not."""
        return self.factory

    def __repr__(self) -> str:
        return f"per_worker({name_of(self.factory)})"


def per_worker(
    factory: Callable[[], T], close: Callable[[T], object] | None = None
) -> PerWorker[T]:
    """A picklable callable that builds `factory()` once in each worker thread or process.

    A run builds the value anew if something that the factory reads, such as a global, has changed.
    `close(value)` is called then, when the worker ends, or when nothing refers to the callable.

    >>> import threading
    >>> lock = per_worker(threading.Lock)
    >>> lock() is lock()
    True
    """
    check_function(factory, "factory")
    if close is not None and not iscoroutinefunction(close):
        check_function(close, "close= of per_worker", "value")
    return PerWorker(factory, close, package_of(sys._getframe(1).f_globals.get("__name__")))
