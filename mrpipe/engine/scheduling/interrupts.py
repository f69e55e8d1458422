"""Calling code that Ctrl-C must not cut short.

Ctrl-C can strike just after a future or a pool has taken one of its locks, and leave it held. The
thread that comes for that lock next would wait for ever. But it strikes only the main thread.

On Python 3.14 even `with lock:` is not safe from it. So mrpipe's own locks are all re-entrant, and
the main thread gets past one that it has left held.
"""

from __future__ import annotations

import _thread
import threading
from collections.abc import Callable
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


def call_off_main_thread(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, off the main thread. Ctrl-C ends the wait, and the call runs on."""
    if threading.current_thread() is not threading.main_thread():
        return function(*arguments)
    outcomes: SimpleQueue[list[T] | BaseException] = SimpleQueue()
    context = copy_context()

    def call() -> None:
        try:
            outcomes.put([context.run(function, *arguments)])
        except BaseException as error:
            outcomes.put(error)

    def start() -> None:
        # A bare thread would do, but those that a pool starts from one become daemons.
        try:
            threading.Thread(target=call, name="mrpipe-call", daemon=False).start()
        except RuntimeError as error:
            outcomes.put(error)

    _thread.start_new_thread(start, ())  # `Thread.start` takes such a lock too.
    if isinstance(outcome := outcomes.get(), BaseException):
        raise outcome
    return outcome[0]
