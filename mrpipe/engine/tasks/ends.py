"""What takes the records at the end of a branch: the map side of a shuffle, or plain blocks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

from mrpipe import folds
from mrpipe.engine.failures import Failed, Failure, caught
from mrpipe.engine.memory import VALUE_BYTES, SizeEstimator
from mrpipe.engine.shuffle.blocks import BLOCK_ROWS
from mrpipe.engine.shuffle.rows import Rows, columns
from mrpipe.engine.tasks.emitter import Emitter, unreadable
from mrpipe.engine.tasks.folding import Keeping, Totals, folding
from mrpipe.engine.tasks.grouping import Combining, Dropping, Gatherer, Grouping
from mrpipe.engine.tasks.map_side import MapSide, Tally
from mrpipe.engine.tasks.reducing import Reduction
from mrpipe.engine.tasks.report import TaskContext
from mrpipe.engine.tasks.summaries import same_steps, shortcut_of
from mrpipe.errors import InvalidKeyError
from mrpipe.plan.keys import are_plain, check_key
from mrpipe.plan.stages import Pair, Stage


class End(ABC):
    """The last part of a branch. It is given the records of each split in one go, or in several."""

    #: A combiner's failure, with the number of its split. It waits until all has been mapped.
    failure: tuple[int, Failure] | None = None

    @abstractmethod
    def take(self, records: Iterable[Pair]) -> None:
        """Use up these records."""

    @abstractmethod
    def end_split(self) -> None:
        """The records so far complete a split."""

    @abstractmethod
    def finish(self) -> None:
        """Write all that is held."""

    def close(self) -> None:  # noqa: B027
        """The task has ended, well or badly."""


class Shuffling(End):
    """Runs a stage's mapper, and gathers its pairs in the way that suits its reducer."""

    def __init__(self, stage: Stage, emitter: Emitter, work: TaskContext, partitions: int) -> None:
        self.side = MapSide(emitter, work, partitions)
        self.gatherer = _gatherer_for(stage, self.side)
        self.pairs = Tally()
        self._splits = 0

    def take(self, records: Iterable[Pair]) -> None:
        pairs = self.side.emitter.pairs(records)
        if self.side.work.measures:
            pairs = self.pairs.of(pairs)
        try:
            self.gatherer = self.gatherer.gather(pairs)
        except Failed as failed:
            self._put_off(failed)
            self.gatherer.gather(pairs)

    def end_split(self) -> None:
        try:
            self.gatherer.end_split()
        except Failed as failed:
            self._put_off(failed)
        self._splits += 1

    def finish(self) -> None:
        self.gatherer.flush()
        self.side.report_largest()

    def close(self) -> None:
        self.gatherer.close()

    def _put_off(self, failed: Failed) -> None:
        if failed.failure.phase != "combine":
            raise failed
        self.failure = self._splits, replace(failed.failure, step=self.side.emitter.step)
        self.close()
        self.gatherer = Dropping(self.side)


def _gatherer_for(stage: Stage, side: MapSide) -> Gatherer:
    shortcut = shortcut_of(stage)
    if shortcut is None:
        return Combining(side, Reduction.combining(stage)) if stage.combines else Grouping(side)
    if (ones := same_steps(stage.reduce, folds.count)) or same_steps(stage.reduce, folds.sum):
        return Totals(side, shortcut, ones)
    if shortcut.keep and not shortcut.select:
        return Keeping(side, shortcut.keep)
    if shortcut.select or shortcut.is_exact or shortcut.shrinks:
        return folding(side, shortcut)
    return Grouping(side)


class Storing(End):
    """Puts the records in blocks, in order. `step` is the one that gave them, if there is one."""

    def __init__(self, work: TaskContext, step: int | None) -> None:
        self.work, self.step = work, step
        self.output = work.new_output()
        self.estimator = SizeEstimator(work.block_io.limit)
        self._keys: list[Any] = []
        self._values: list[Any] = []

    def take(self, records: Iterable[Pair]) -> None:
        records, estimator = iter(records), self.estimator
        while chunk := self._next_chunk(records, estimator.stride or BLOCK_ROWS):
            full = estimator.add(len(chunk), chunk[-1], len(chunk) * VALUE_BYTES)
            if full or len(self._keys) >= 16 * BLOCK_ROWS:
                self.finish()

    def end_split(self) -> None:
        self.output.split_ends.append(self.output.rows + len(self._keys))

    def finish(self) -> None:
        if count := len(self._keys):
            rows = Rows(range(count), self._keys, self._values)
            self._keys, self._values, self.estimator.weight = [], [], 0
            self.output.rows += count
            self.work.put(self.output, [(0, rows)])

    def _next_chunk(self, records: Iterable[Pair], size: int) -> list[Pair]:
        chunk: list[Pair] = []
        try:
            chunk += islice(records, size)
        except Exception as error:
            raise unreadable(error) from None
        finally:  # A bad key comes before the failure of a later record.
            keys, values = columns(chunk)
            self._check(keys)
        self._keys += keys
        self._values += values
        return chunk

    def _check(self, keys: list[Any]) -> None:
        for key in () if are_plain(keys) else keys:
            try:
                check_key(key)
            except InvalidKeyError as error:
                raise Failed(replace(caught(error, "map", key), step=self.step)) from None
