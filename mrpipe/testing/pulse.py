"""Which call of a user's function is running, where a watchdog can read it."""

from __future__ import annotations

import signal
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import process_time
from typing import Any

SIZE = 2048
_NUMBER = struct.Struct("Q")


class Stuck(BaseException):
    """Ends a call that has run for too long. Users' handlers let it pass."""


class Pulse:
    """The number and place of the running call, in memory that two processes may share."""

    def __init__(self, memory: Any) -> None:
        self._memory, self._calls, self._where = memory, 0, ""
        self._seen, self._since = 0, 0.0

    def call(self, where: str, function: Callable[..., Any], *arguments: Any) -> Any:
        if where is not self._where:
            self._where = where
            struct.pack_into(f"{SIZE - 8}s", self._memory, 8, where.encode(errors="replace"))
        self.beat()
        try:
            return function(*arguments)
        finally:
            _NUMBER.pack_into(self._memory, 0, 0)

    def beat(self) -> None:
        """Another call begins."""
        self._calls += 1
        _NUMBER.pack_into(self._memory, 0, self._calls)

    @property
    def where(self) -> str:
        return bytes(self._memory[8:]).rstrip(b"\0").decode(errors="replace")

    def age(self, now: float) -> float:
        """For how long the watchdog, which asks again and again, has seen this same call."""
        [number] = _NUMBER.unpack_from(self._memory)
        if number != self._seen or not number:
            self._seen, self._since = number, now
        return now - self._since

    @contextmanager
    def interrupting(self, seconds: float | None) -> Iterator[None]:
        """Raise `Stuck` in a call that computes for so long. One at a breakpoint may wait."""
        in_main = threading.current_thread() is threading.main_thread()
        if seconds is None or not (in_main and hasattr(signal, "setitimer")):
            yield
            return

        def look(*_: object) -> None:
            if self.age(process_time()) > seconds:
                raise Stuck

        handler = signal.signal(signal.SIGVTALRM, look)
        timer = signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0.05)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
            signal.signal(signal.SIGVTALRM, handler)
