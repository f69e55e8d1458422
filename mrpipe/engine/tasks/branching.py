"""Giving the records of one read to several branches.

Each branch takes a batch of records in turn, which is much quicker than one record at a time. Yet
failures and skipped records must come out as if each record had gone to every branch before the
next was read. So they are noted with the record's position in the batch, and sorted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from operator import length_hint
from typing import Any

from mrpipe.engine.failures import Failed, Failure
from mrpipe.engine.memory import SizeEstimator
from mrpipe.engine.tasks.emitter import Emitter, unreadable
from mrpipe.engine.tasks.skipping import Skipper
from mrpipe.plan.stages import Pair

Take = Callable[[Iterable[Pair]], None]

_BATCH_BYTES = 2**25
_SHARED = -1  # The place of the reader and the shared steps, before all the branches.


class Brancher:
    """`first_emitter` is the first shared step that can change a key, if there is one."""

    def __init__(
        self,
        branches: Sequence[Take],
        skipper: Skipper,
        first_emitter: Emitter | None,
        limit: int | None,
    ) -> None:
        self.branches, self.skipper, self.first_emitter = branches, skipper, first_emitter
        self._estimator = SizeEstimator(min(limit or _BATCH_BYTES, _BATCH_BYTES))
        self._batch: list[Pair] = []
        self._origins: list[Any] = []
        self._unread: Iterator[Pair] = iter(())
        self._branch = _SHARED
        self._skipped: list[tuple[int, int, Failure]] = []
        self._shared_origin = skipper.origin
        skipper.origin, skipper.on_skip = self._origin, self._on_skip

    def take(self, records: Iterable[Pair]) -> None:
        """Give all these records to every branch."""
        records = iter(records) if self.first_emitter is None else self._noting_origins(records)
        while self._take_batch(records):
            self._estimator.add(len(self._batch), self._batch[-1])

    def _take_batch(self, records: Iterator[Pair]) -> bool:
        self._branch, self._batch = _SHARED, []
        self._origins.clear()
        failed = self._fill(records)
        stop = len(self._batch), _SHARED
        for number, take in enumerate(self.branches):
            self._branch, self._unread = number, iter(self._batch)
            try:
                take(self._unread)
            except Failed as error:  # Later branches matter only up to this record.
                failed, stop = error, (self._position(), self._branch)
                del self._batch[stop[0] :]
        self._charge_skipped(stop)
        if failed is not None:
            raise failed
        return bool(self._batch)

    def _fill(self, records: Iterator[Pair]) -> Failed | None:
        try:
            self._batch += islice(records, self._estimator.stride)
        except Failed as failed:
            return failed
        except Exception as error:
            return unreadable(error)
        return None

    def _charge_skipped(self, stop: tuple[int, int]) -> None:
        """A record that several branches skip is charged only for the first of them."""
        skipped, self._skipped = sorted(self._skipped, key=lambda each: each[:2]), []
        charged: dict[int, int] = {}
        for position, branch, failure in skipped:
            first = branch == _SHARED or charged.setdefault(position, branch) == branch
            if first and (position, branch) <= stop:
                self.skipper.charge(failure)

    def _position(self) -> int:
        if self._branch == _SHARED:
            return len(self._batch)
        return max(len(self._batch) - length_hint(self._unread) - 1, 0)

    def _on_skip(self, failure: Failure) -> None:
        self._skipped.append((self._position(), self._branch, failure))
        if self._branch == _SHARED and len(self._skipped) > self.skipper.allowed:
            raise Failed(failure)  # Do not read on through a file of nothing but bad lines.

    def _origin(self, step: int, key: Any) -> tuple[Any, ...]:
        if self._branch == _SHARED:
            return self._shared_origin(step, key)
        position = self._position()
        return (self._origins[position] if self._origins else self._batch[position][0],)

    def _noting_origins(self, records: Iterable[Pair]) -> Iterator[Pair]:
        emitter, origins = self.first_emitter, self._origins
        assert emitter is not None
        for record in records:
            origins.append(emitter.key)
            yield record
