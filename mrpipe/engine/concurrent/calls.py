"""Making calls on the event loop: within the limits, with retries, and recording each answer."""

from __future__ import annotations

import asyncio
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from inspect import isawaitable, iscoroutinefunction
from queue import Empty, SimpleQueue
from random import Random
from typing import Any, NamedTuple

from aiolimiter import AsyncLimiter
from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception_type,
    stop_after_attempt,
    wait_exponential,
)

from mrpipe.engine import context
from mrpipe.engine.cache.opened import Files, listen
from mrpipe.engine.concurrent.answers import Answers, Recorded
from mrpipe.engine.concurrent.options import CallOptions
from mrpipe.engine.concurrent.reading import FilesOfStep, FilesRead
from mrpipe.engine.concurrent.threads import CallThreads, event_loop
from mrpipe.engine.failures import add_note
from mrpipe.engine.worker_values import Lease, lease, new_moment
from mrpipe.plan.batches import WrongResults, results_of
from mrpipe.text import counted

_SECONDS_TO_CANCEL = 0.5
_LONGEST_PAUSE = 60
_backoff = wait_exponential(multiplier=0.5, max=_LONGEST_PAUSE)
_jitter = Random()  # Not the global generator, which the user may have seeded.


class Raised(NamedTuple):
    """Stands in the place of a result."""

    error: BaseException
    skippable: bool = False


@dataclass(slots=True)
class Call:
    """The values for one call, and then a result for each. Calls are numbered in input order."""

    number: int
    values: list[Any] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)  # Empty if answers are not recorded.
    results: dict[int, Any] = field(default_factory=dict)  # By the position of the value.
    counters: context.Counters = field(default_factory=dict)
    #: Set by the reading thread, once the event loop has handed the call back.
    done: bool = False


class Limits:
    """What all the calls of one function share in one run."""

    def __init__(self, concurrency: int, rate: float | None) -> None:
        self.slots = asyncio.Semaphore(concurrency)
        self.rate = None if rate is None else _limiter(rate)
        self.threads = CallThreads()


def _limiter(rate: float) -> AsyncLimiter:
    """One that lets no more than `rate` calls begin within any second.

    A limiter allows a full bucket at once, on top of its rate. So the bucket holds one call, or at
    a high rate the few that fall between two ticks of the loop's clock.
    """
    bucket = max(1, int(rate / 200))
    return AsyncLimiter(bucket, bucket / (rate - bucket + 1))


class _NotCalled(BaseException):
    """Ends a call that is no longer wanted. It is no Exception, so it is not tried again."""


class _NotRecorded(BaseException):
    """Its cause kept an answer from being recorded. Asking again would only pay again."""


class Caller:
    """Makes the calls of one step, and puts each in `ended` when it has all its results.

    `skip` values may fail. The public methods are for the reading thread. The rest run on the loop.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        options: CallOptions,
        limits: Limits,
        answers: Answers | None,
        files: FilesOfStep | None,
        skip: int,
    ) -> None:
        self.ended: SimpleQueue[Call] = SimpleQueue()
        #: The run will fail at this call or before it, so later ones are not begun.
        self.last: float = math.inf
        self._function, self._options, self._limits = function, options, limits
        self._answers, self._skips_left, self._narrows = answers, skip, skip > 0
        self._is_async = any(map(iscoroutinefunction, (function, type(function).__call__)))
        self._files, self._latest_failure = files, -1
        self._tasks: set[asyncio.Task[Any]] = set()
        self._in_flight: set[object] = set()
        self._stopped: SimpleQueue[None] = SimpleQueue()
        self._loop, self._context = event_loop(), copy_context()
        self._lease = Lease(new_moment())
        if not context.in_task.get():
            self._context.run(lease.set, self._lease)
        self._context.run(context.in_task.set, True)

    def submit(self, call: Call) -> None:
        self._loop.call_soon_threadsafe(self._begin, call, range(len(call.values)))

    def stop(self, interrupted: bool) -> None:
        """Begin no more calls. Those in flight are cancelled, unless their answers can be kept."""
        self.last = -1
        self._loop.call_soon_threadsafe(self._cancel, interrupted or self._answers is None)

    def close(self, interrupted: bool) -> None:
        """Stop, and wait until no call is left. Ctrl-C cuts that short."""
        if sys.is_finalizing() or asyncio._get_running_loop() is self._loop:
            return self.stop(interrupted=True)  # The loop cannot run while this thread waits.
        try:
            self.stop(interrupted)
            cancels = interrupted or self._answers is None
            self._stopped.get(timeout=_SECONDS_TO_CANCEL if cancels else None)
        except Empty:  # A call ignores its cancellation, or keeps the loop busy.
            pass
        except KeyboardInterrupt:
            self.stop(interrupted=True)
            raise

    def _cancel(self, in_flight_too: bool) -> None:
        for task in self._tasks if in_flight_too else self._tasks - self._in_flight:
            task.cancel()
        self._forget(None)

    def _begin(self, call: Call, places: Sequence[int]) -> None:
        task = self._loop.create_task(self._settle(call, places), context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._forget)

    def _forget(self, task: Any) -> None:
        self._tasks.discard(task)
        if self.last < 0 and not self._tasks:
            if self._answers is not None:
                self._answers.close()
            self._lease.end()
            self._stopped.put(None)

    async def _settle(self, call: Call, places: Sequence[int]) -> None:
        """Get the results for the values at these places of the call."""
        try:
            results = await self._with_retries(call, places)
        except (_NotCalled, asyncio.CancelledError):
            return
        except _NotRecorded as error:
            results = self._failed(call, places, Raised(error.args[0]))
        except BaseException as error:
            skippable = isinstance(error, Exception) and not isinstance(error, WrongResults)
            if len(places) > 1 and skippable and self._narrows:
                for place in places:  # So that only the values which fail alone are skipped.
                    self._begin(call, [place])
                return
            self._describe(error, len(places))
            results = self._failed(call, places, Raised(error, skippable))
        call.results.update(zip(places, results))
        if len(call.results) == len(call.values):
            self.ended.put(call)

    def _describe(self, error: BaseException, values: int) -> None:
        facts = [f"took a batch of {values:,} values, from the record named below"] * (values > 1)
        if self._options.retries and isinstance(error, Exception):
            facts.append(f"was tried {counted(self._options.retries + 1, 'time')}")
        note = f"mrpipe: the call {' and '.join(facts)}"
        if facts and note not in getattr(error, "__notes__", ()):
            add_note(error, note)

    def _failed(self, call: Call, places: Sequence[int], raised: Raised) -> list[Any]:
        self._latest_failure = max(self._latest_failure, call.number)
        self._skips_left -= len(places)
        if not raised.skippable or self._skips_left < 0:
            self.last = min(self.last, self._latest_failure if raised.skippable else call.number)
        return [raised] * len(places)

    async def _with_retries(self, call: Call, places: Sequence[int]) -> list[Any]:
        if not self._options.retries:
            return await self._attempt(call, places)
        retrying = AsyncRetrying(
            stop=stop_after_attempt(self._options.retries + 1),
            retry=retry_if_exception_type(Exception),
            wait=self._pause,
            reraise=True,
        )
        return await retrying(self._attempt, call, places)

    def _pause(self, state: RetryCallState) -> float:
        if self.last < 0 or state.outcome is None:
            return 0
        return _backoff(state) * _jitter.uniform(0.5, 1) + _retry_after(state.outcome.exception())

    async def _attempt(self, call: Call, places: Sequence[int]) -> list[Any]:
        """Its slot is held until the answer is recorded, so a crash loses only calls in flight."""
        limits, task = self._limits, asyncio.current_task()
        on_thread: list[asyncio.Future[Any]] = []
        await limits.slots.acquire()
        try:
            if limits.rate is not None and call.number <= self.last:
                await limits.rate.acquire()
            if call.number > self.last:
                raise _NotCalled
            self._in_flight.add(task)
            context.counters.set(counters := context.Counters())
            values = [call.values[place] for place in places]
            listen(read := FilesRead(self._files, values) if self._files else None)
            results = await self._called(values, on_thread)
            context.add_counters(call.counters, counters)
            listen(None)
            return self._recorded(call, places, results, read.files() if read else {})
        finally:
            self._in_flight.discard(task)
            if on_thread and not on_thread[0].done():
                self._release_later(on_thread[0])
            else:
                limits.slots.release()

    async def _called(self, values: list[Any], on_thread: list[asyncio.Future[Any]]) -> list[Any]:
        function, batch, seconds = self._function, self._options.batch, self._options.timeout
        count, argument = len(values), values if batch else values[0]
        try:
            async with asyncio.timeout(seconds) as clock:
                if self._is_async:
                    output = function(argument)
                else:
                    plain = partial(copy_context().run, self._called_plainly, argument)
                    on_thread.append(self._limits.threads.start(plain))
                    output = await asyncio.shield(on_thread[0])
                if isawaitable(output):
                    output = await output
        except TimeoutError:
            if not clock.expired():
                raise
            raise TimeoutError(f"The call did not end within timeout={seconds:g} s.") from None
        except asyncio.CancelledError as error:
            if self.last < 0:
                raise
            raise RuntimeError("Something that the call waited for was cancelled.") from error
        return results_of(function, output, count) if batch else [output]

    def _called_plainly(self, argument: Any) -> Any:
        """On a thread. A generator of a batch's results does its work only as it is read."""
        output = self._function(argument)
        return list(output) if self._options.batch and isinstance(output, Iterator) else output

    def _recorded(
        self, call: Call, places: Sequence[int], results: list[Any], files: Files
    ) -> list[Any]:
        if self._answers is None:
            return results
        try:
            results = list(map(Recorded.of, results))
            self._answers.add({call.digests[at]: each for at, each in zip(places, results)}, files)
        except Exception as error:
            raise _NotRecorded(error) from None
        return results

    def _release_later(self, running: asyncio.Future[Any]) -> None:
        """A thread cannot be cancelled. It keeps its slot until it ends, or is taken to hang."""
        held = [self._limits.slots]

        def release(*_: object) -> None:
            if running.done():
                running.exception()  # Or asyncio would log that nobody looked at it.
            if held:
                held.pop().release()

        running.add_done_callback(release)
        self._loop.call_later(max(10, 10 * (self._options.timeout or 0)), release)


def _retry_after(error: object) -> float:
    """The seconds that a server asked for, where the usual HTTP clients put its headers.

    >>> from urllib.error import HTTPError
    >>> _retry_after(HTTPError("", 429, "", {"Retry-After": "2"}, None)), _retry_after(OSError())
    (2.0, 0)
    """
    for holder in (error, getattr(error, "response", None)):
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            return max(0, min(float(holder.headers["Retry-After"]), _LONGEST_PAUSE))  # type: ignore[union-attr]
    return 0
