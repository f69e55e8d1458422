"""The caller's connection to a Dask cluster, and what it has left on the workers.

Its coroutines run on the client's own event loop.
"""

from __future__ import annotations

import asyncio
import decimal
import os
import pickle
import sys
import threading
import warnings
from collections.abc import Awaitable, Callable, Collection, Coroutine
from concurrent.futures import CancelledError, Future, wait
from contextlib import ExitStack, suppress
from functools import partial
from time import monotonic
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, finalize

from distributed import KilledWorker

from mrpipe.engine import context
from mrpipe.engine.parcels import Parcel
from mrpipe.engine.tasks import Report, Task
from mrpipe.errors import WorkerError
from mrpipe.executors.cluster import residents
from mrpipe.executors.cluster.residents import Errand
from mrpipe.executors.surroundings import Observer
from mrpipe.text import printable, show

T = TypeVar("T")

_SECONDS_OF_GRACE = 1  # For workers to stop a task or clean up, before the caller moves on.


class Link:
    """`started` holds what is to be stopped with it. With `observer`, workers follow the caller."""

    def __init__(self, client: Any, started: ExitStack, observer: Observer | None) -> None:
        self.client, self.pid = client, os.getpid()
        self.threads = self.memory = 0
        self.empty_since: float | None = None
        self._loop = client.loop.asyncio_loop
        self._started, self._observer = started, observer
        self._generation = observer.look().generation if observer else 0
        self._tokens: set[str] = set()
        self._parcels: dict[str, tuple[bytes, Future[None]]] = {}
        self._errands: WeakKeyDictionary[Future[Report], Errand] = WeakKeyDictionary()
        self._busy: set[Future[Any]] = set()
        self._lock = threading.Lock()
        self._closed = False

    @property
    def alive(self) -> bool:
        return self.client.status == "running" and self.pid == os.getpid() and not self._closed

    def refresh(self) -> None:
        """Before a run: replace workers that hold modules which the caller has since reloaded."""
        with self._lock:
            if self._observer and self._generation < (now := self._observer.look().generation):
                self.client.restart_workers(list(self.client.nthreads()))
                self._generation = now
        self.empty_since = None
        self.measure()

    def measure(self) -> None:
        workers = self.call(self._workers())
        self.threads = sum(worker["nthreads"] for worker in workers)
        self.memory = sum(worker["memory_limit"] or 0 for worker in workers)
        self.empty_since = None if workers else self.empty_since or monotonic()

    def submit(self, task: Task) -> Future[Report]:
        errand = Errand(task, decimal.getcontext().copy(), self.client.id, _key(task))
        future = self._start(self._run(errand, *self._share(task.shared)))
        self._errands[future] = errand
        return future

    def cancel(self, futures: Collection[Future[Report]]) -> None:
        """A thread cannot be killed, but a task looks between records whether it is wanted."""
        if keys := [self._errands[f].key for f in futures if f.cancel() and f in self._errands]:
            run = partial(self.client.run, asynchronous=True, on_error="ignore")
            self.tidy(partial(run, residents.wait_for_end, keys, _SECONDS_OF_GRACE))

    def own(self, token: str) -> str:
        """Note that workers keep something under this token, until `drop` or `close`."""
        self._tokens.add(token)
        return token

    async def drop(self, tokens: Collection[str]) -> None:
        for token in tokens:
            self._parcels.pop(token, None)
        await self.on_workers(residents.drop, tokens)
        self._tokens.difference_update(tokens)

    async def on_workers(
        self, function: Callable[..., Any], *arguments: Any, workers: list[str] | None = None
    ) -> dict[str, Any]:
        """Each worker's answer, or its exception."""
        run = partial(self.client.run, workers=workers, on_error="return", asynchronous=True)
        return dict(await run(function, self.client.id, *arguments))

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        future = self._start(work)
        try:
            while not wait([future], 0.2).done and not future.cancelled() and self.alive:
                pass
            return future.result(0)
        except (CancelledError, OSError) as error:
            raise self.broken() from error
        finally:
            future.cancel()

    def soon(self, chore: Callable[[], Awaitable[Any]]) -> Future[None] | None:
        """Clean up in the background. On a cluster that is gone there is nothing to clean."""

        async def quietly() -> None:
            with suppress(Exception):
                await chore()

        with suppress(WorkerError):
            return self._start(quietly())
        return None

    def tidy(self, chore: Callable[[], Awaitable[Any]]) -> None:
        if future := self.soon(chore):
            wait([future], _SECONDS_OF_GRACE)

    def broken(self) -> WorkerError:
        if self._closed:
            return WorkerError("The executor was shut down while a job was running on it.")
        return WorkerError(
            "The connection to the Dask scheduler is closed, or the scheduler cancelled the job. "
            "See that the cluster is up and the client open, and run the job again."
        )

    def close(self) -> None:
        if self.pid != os.getpid():  # A forked child owns none of this.
            return
        if threading.current_thread().name == "IO loop":  # Collected there. It must not block.
            return threading.Thread(target=self.close).start()
        with self._started:
            if self._tokens:
                self.tidy(partial(self.drop, list(self._tokens)))
            self._closed = True
            for future in list(self._busy):
                future.cancel()

    def _start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        if not self.alive or self._loop.is_closed():
            work.close()
            raise self.broken()
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        self._busy.add(future)
        future.add_done_callback(self._busy.discard)
        return future

    async def _workers(self) -> list[dict[str, Any]]:
        return list((await self.client.scheduler.identity())["workers"].values())

    def _share(self, parcel: Parcel) -> tuple[bytes, Future[None]]:
        """Send a stage's functions to every worker once, and free them when the caller does."""
        with self._lock:
            if (token := parcel.token) not in self._parcels:
                surroundings = self._observer.look() if self._observer else None
                packed = pickle.dumps((parcel, surroundings, context.live_tokens()), protocol=5)
                self._parcels[self.own(token)] = packed, self._start(self._send(packed))
                finalize(parcel, self.soon, partial(self.drop, [token])).atexit = False
            return self._parcels[token]

    async def _send(self, packed: bytes) -> None:
        answers = await self.on_workers(residents.receive, packed)
        for address, answer in answers.items():
            # A worker that has just died is passed over. Its successor will ask.
            if not isinstance(answer, OSError) and answer != sys.version_info[:2]:
                cause = show(answer) if isinstance(answer, Exception) else "another Python"
                raise WorkerError(
                    f"The Dask worker {address} cannot run this job ({cause}). Every worker needs "
                    f"the caller's mrpipe, on Python {sys.version_info[0]}.{sys.version_info[1]}."
                )

    async def _run(self, errand: Errand, packed: bytes, shared: Future[None]) -> Report:
        # One worker that is too busy to answer must not hold up the others.
        sending = _heeded(asyncio.wrap_future(shared))
        if (await asyncio.wait([sending], timeout=5))[0]:
            sending.result()
        while (answer := await self._attempt(errand)) is None:
            errand.key, errand.packed = _key(errand.task), packed
        report: Report = pickle.loads(answer)
        return report

    async def _attempt(self, errand: Errand) -> bytes | None:
        """The pickled report, or None if the task never began and has to be sent again."""
        future = self._submit(errand.key, pickle.dumps(errand, protocol=5))
        try:
            # If a worker dies just as its result is fetched, the scheduler dials it for half a
            # minute, though the task has long run again. So after a while, ask a second time.
            for patience in 2, None:
                await future.exception()
                # Never cancelled, for Dask shares one request among gathers. Releasing ends it.
                gathering = _heeded(self.client.gather([future], errors="skip", asynchronous=True))
                if (await asyncio.wait([gathering], timeout=patience))[0]:
                    break
            answers: list[bytes | None] = gathering.result()
            if answers:
                return answers[0]
            error = await future.exception()
        except OSError as lost:
            raise self.broken() from lost
        finally:
            future.release()
        if isinstance(error, KilledWorker):
            # Dask gives up on the tasks that only waited on the dying worker, too.
            events = await self.client.scheduler.events(topic=error.last_worker.address)
            begun = {each.get(residents.STARTED) for _, each in events if isinstance(each, dict)}
            if begun - {None} and errand.key not in begun:
                return None
            raise WorkerError(
                f"A Dask worker died each time it ran "
                f"{printable(errand.task.label)}. Look there for a crash in native code, a call "
                "of os._exit, or a record that takes more memory than a worker has."
            )
        raise error or self.broken()

    def _submit(self, key: str, errand: bytes) -> Any:
        # With no `fifo_timeout`, tasks run in the order given.
        submit = partial(self.client.submit, pickle.loads, errand, key=key, fifo_timeout=0)
        if len(errand) < 2**20:
            return submit()
        with warnings.catch_warnings():  # Dask advises against input that comes from the caller.
            warnings.filterwarnings("ignore", "Sending large graph")
            return submit()


def _key(task: Task) -> str:
    """Unique, so that Dask merges no two tasks."""
    return f"mrpipe-{task.phase}-{os.urandom(16).hex()}"


def _heeded(work: Awaitable[T]) -> asyncio.Future[T]:
    """A future whose exception asyncio will not log if nobody is left waiting for it."""
    future = asyncio.ensure_future(work)
    future.add_done_callback(lambda done: done.cancelled() or done.exception())
    return future
