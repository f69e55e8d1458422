"""Threads that take tasks from one queue, for `Threaded` and `Processes`.

They are daemons, unlike those of `concurrent.futures`, so that neither Ctrl-C nor the end of a
script waits for a task that nobody wants.
"""

from __future__ import annotations

import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from mrpipe.engine.executor import Executor
from mrpipe.engine.tasks import Report
from mrpipe.errors import WorkerError

_starting = threading.Lock()


class Hand(ABC):
    """What one thread does with a task. `future` is that of the task that it has now."""

    future: Future[Report] | None = None

    @abstractmethod
    def run(self, item: Any) -> Report: ...

    def prepare(self) -> None:  # noqa: B027
        """On its own thread, before the first task."""

    def interrupt(self) -> bool:
        """From another thread: end the current task, and say whether that is possible."""
        return False

    def leave(self) -> None:  # noqa: B027
        """On its own thread, after the last task."""


class Crew:
    def __init__(self, hands: Sequence[Hand]) -> None:
        self.hands = hands
        self.pid = os.getpid()
        self.closed = False
        self._queue: SimpleQueue[tuple[Future[Report], Any] | None] = SimpleQueue()
        self._threads = [
            threading.Thread(target=self._serve, args=(hand,), name="mrpipe-worker", daemon=True)
            for hand in hands
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, item: Any) -> Future[Report]:
        future: Future[Report] = Future()
        self._queue.put((future, item))
        return future

    def close(self) -> None:
        if self.pid != os.getpid():  # A forked child has none of the threads.
            return
        self.closed = True
        for _ in self._threads:
            self._queue.put(None)
        ending = [
            t for hand, t in zip(self.hands, self._threads) if hand.interrupt() or not hand.future
        ]
        if threading.current_thread() not in self._threads:
            for thread in ending:
                thread.join()

    def _serve(self, hand: Hand) -> None:
        try:
            hand.prepare()
            while self._serve_one(hand):
                pass
        finally:
            hand.leave()

    def _serve_one(self, hand: Hand) -> bool:
        if (entry := self._queue.get()) is None:
            return False
        future, item = entry
        hand.future = future
        if future.set_running_or_notify_cancel():
            try:
                if self.closed:
                    raise WorkerError("The executor was shut down while a job was running on it.")
                report = hand.run(item)
            except BaseException as error:
                hand.future = None
                future.set_exception(error)
            else:
                hand.future = None
                future.set_result(report)
        hand.future = None
        return True


class Crewed(Executor):
    """An executor whose crew starts on first use, and ends at the latest when it is dropped."""

    _crew: Crew | None = None

    @abstractmethod
    def _hand(self) -> Hand: ...

    def _enqueue(self, item: Any) -> Future[Report]:
        with _starting:
            if self._crew is None or self._crew.pid != os.getpid():
                self._crew = Crew([self._hand() for _ in range(self.workers)])
                self._finalizer = weakref.finalize(self, self._crew.close)
            return self._crew.submit(item)

    def shutdown(self) -> None:
        with _starting:
            crew, self._crew = self._crew, None
            finalizer = self._finalizer if crew else None
        if finalizer is not None:
            finalizer()
