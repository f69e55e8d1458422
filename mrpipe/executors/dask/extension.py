"""What mrpipe keeps on a Dask worker: each caller's functions and blocks.

Blocks lie in the worker's own `data`, so that Dask spills them to disk as it does its results.
That mapping belongs to the worker's event loop, and tasks reach it through there.
"""

from __future__ import annotations

import asyncio
import pickle
import sys
from collections import deque
from collections.abc import Collection, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from secrets import randbits
from time import monotonic
from typing import Any, TypeVar

from mrpipe.code.pickled import Parcel
from mrpipe.engine import context
from mrpipe.engine.failures import Failure
from mrpipe.engine.scheduling.runner import Abandoned
from mrpipe.engine.tasks.task import Report, Task
from mrpipe.errors import LostBlockError
from mrpipe.executors.environment import Surroundings

T = TypeVar("T")

NAME = "mrpipe"  # Of the worker's extension, and of its handler.
STARTED = "mrpipe-started"
_SECONDS_BETWEEN_SWEEPS = 5


@dataclass
class _Guest:
    """What one Dask client has here."""

    parcels: dict[str, Parcel] = field(default_factory=dict)
    shelves: dict[str, set[int]] = field(default_factory=dict)
    per_worker: frozenset[str] = frozenset()


class Resident:
    def __init__(self, worker: Any) -> None:
        self.worker = worker
        self.guests: dict[str, _Guest] = {}
        self.adopted: Surroundings | None = None
        self._dropped: deque[str] = deque(maxlen=1000)  # A cancelled task may come later.
        self._sweeping: asyncio.Task[None] | None = None
        worker.extensions[NAME], worker.handlers[NAME] = self, self.answer

    def guest(self, client: str) -> _Guest:
        guest = self.guests.setdefault(client, _Guest())
        if self._sweeping is None or self._sweeping.done():
            self._sweeping = asyncio.create_task(self._sweep())
        return guest

    def receive(self, client: str, packed: bytes) -> None:
        parcel, per_worker = pickle.loads(packed)
        guest = self.guest(client)
        if parcel.token not in self._dropped and parcel.token not in guest.parcels:
            guest.parcels[parcel.token], guest.per_worker = parcel, per_worker
            self._keep_wanted_values()

    async def put(self, client: str, shelf: str, data: bytes) -> int:
        if shelf in self._dropped:
            raise LostBlockError("The run is over, and takes no more blocks.")
        number = randbits(63)
        self.worker.data[NAME, number] = data
        self.guest(client).shelves.setdefault(shelf, set()).add(number)
        return number

    def read(self, numbers: Sequence[int]) -> list[bytes] | None:
        """Those blocks, or None if any is gone."""
        try:
            return [self.worker.data[NAME, number] for number in numbers]
        except (KeyError, FileNotFoundError):
            return None

    def answer(self, numbers: Sequence[int], delete: bool = False) -> Any:
        """The handler, for other workers and the caller."""
        from distributed.protocol import to_serialize

        if delete:
            return self._delete(numbers)
        blocks = self.read(numbers)
        return None if blocks is None else {"data": to_serialize(b"".join(blocks))}

    def drop(self, client: str, tokens: Collection[str]) -> None:
        """Let go of these parcels and shelves."""
        guest = self.guests.get(client, _Guest())
        self._dropped.extend(tokens)
        for token in tokens:
            guest.parcels.pop(token, None)
            self._delete(guest.shelves.pop(token, ()))

    def _keep_wanted_values(self) -> None:
        context.keep_only({token for guest in self.guests.values() for token in guest.per_worker})

    def _delete(self, numbers: Collection[int]) -> None:
        for number in numbers:
            with suppress(KeyError):
                del self.worker.data[NAME, number]

    async def _sweep(self) -> None:
        """A caller that was killed cannot clean up, so ask the scheduler who has left."""
        while self.guests:
            await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)
            for client in list(self.guests):
                with suppress(OSError, RuntimeError):  # The worker is closing.
                    events = await self.worker.scheduler.events(topic=client)
                    if events and events[-1][1].get("action") == "remove-client":
                        self.drop(client, list(self.guests[client].shelves))
                        del self.guests[client]
                        self._keep_wanted_values()


def resident(worker: Any) -> Resident:
    return worker.extensions.get(NAME) or Resident(worker)


def on_loop(worker: Any, work: Coroutine[Any, Any, T]) -> T:
    """From a task's thread."""
    return asyncio.run_coroutine_threadsafe(work, worker.loop.asyncio_loop).result()


# The caller runs these on the workers' event loops, with `Client.run`.


def receive(client: str, packed: bytes, dask_worker: Any) -> tuple[int, int]:
    """Take a stage's functions. Returns the version of Python, which must be the caller's."""
    resident(dask_worker).receive(client, packed)
    return sys.version_info[:2]


async def hold(client: str, shelf: str, data: bytes, dask_worker: Any) -> int:
    return await resident(dask_worker).put(client, shelf, data)


def drop(client: str, tokens: Collection[str], dask_worker: Any) -> None:
    resident(dask_worker).drop(client, tokens)


async def wait_for_end(keys: Collection[str], seconds: float, dask_worker: Any) -> None:
    deadline = monotonic() + seconds
    while any(key in dask_worker.state.tasks for key in keys) and monotonic() < deadline:
        await asyncio.sleep(0.01)


@dataclass
class Errand:
    """A task, without its functions unless they are in `packed`. Unpickling it runs it.

    So the scheduler sees only `pickle.loads` and bytes: it can mistake no data for a task or a
    key, and needs nothing installed.
    """

    task: Task
    surroundings: Surroundings | None
    client: str
    key: str
    packed: bytes | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        bare = replace(self.task, shared=Parcel())
        return _run, (self.task.shared.token, vars(replace(self, task=bare)))


def _run(token: str, fields: dict[str, Any]) -> bytes | None:
    """The pickled report, or None if the task has to be sent again, with its functions."""
    from distributed import get_worker

    worker, errand = get_worker(), Errand(**fields)
    home, task = on_loop(worker, _prepared(worker, errand)), errand.task
    try:
        task.shared = home.guests[errand.client].parcels[token]
    except KeyError:
        return None
    if errand.surroundings is not None and errand.surroundings != home.adopted:
        errand.surroundings.adopt()
        home.adopted = errand.surroundings
    state = worker.state.tasks[errand.key]

    def give_up(_: int) -> None:
        if state.state == "cancelled":
            raise Abandoned

    task.tick = give_up
    try:
        report = task()
    except Abandoned:
        return None
    except KeyboardInterrupt as interrupt:  # From user code. It would close the worker.
        report = Report(failure=Failure(interrupt, task.phase, order=task.floor[1]))
    return pickle.dumps(report, protocol=5)


async def _prepared(worker: Any, errand: Errand) -> Resident:
    if errand.packed is not None:
        resident(worker).receive(errand.client, errand.packed)
    # The scheduler must hear of this before the task can crash, or another would get the blame.
    worker.log_event(worker.address, {STARTED: errand.key})
    deadline = monotonic() + 0.1
    while worker.batched_stream.buffer and monotonic() < deadline:
        await asyncio.sleep(0.001)
    return resident(worker)
