"""The reduce side of a stage, and the loop that combiners share with it."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, repeat
from types import GeneratorType
from typing import Any, NamedTuple

from mrpipe.engine.failures import Failed, Failure, caught
from mrpipe.engine.memory import ROW_BYTES, SizeEstimator
from mrpipe.engine.shuffle.blocks import Block
from mrpipe.engine.shuffle.routing import stable_hashes
from mrpipe.engine.shuffle.rows import Rows, regroup, scatter
from mrpipe.engine.shuffle.spilling import fitting, groups_in
from mrpipe.engine.tasks.report import TaskContext
from mrpipe.folds.fold import Fold
from mrpipe.plan.stages import Stage
from mrpipe.plan.validation import yielded
from mrpipe.text import show


class Reduction(NamedTuple):
    """A function from a group to one value. A fold's parts take no key."""

    function: Callable[..., Any]
    keyed: bool
    phase: str

    @classmethod
    def combining(cls, stage: Stage) -> Reduction:
        if isinstance(stage.reduce, Fold):
            return cls(stage.reduce.summarize, False, "combine")
        assert stage.combine is not None
        return cls(stage.combine, True, "combine")

    @classmethod
    def reducing(cls, stage: Stage) -> Reduction:
        if isinstance(stage.reduce, Fold):
            return cls(stage.reduce.complete, False, "reduce")
        assert stage.reduce is not None
        return cls(stage.reduce, True, "reduce")

    def extend(self, results: list[Any], groups: Iterable[tuple[Any, list[Any]]]) -> None:
        """Append each group's value. A failure's order is its position in `results`."""
        function, keyed, phase = self
        key = None
        try:
            for key, values in groups:
                result = function(key, values) if keyed else function(values)
                if type(result) is GeneratorType:
                    raise yielded(f"{phase}r")
                results.append(result)
        except BaseException as error:
            raise Failed(caught(error, phase, key, order=len(results))) from None

    def over(self, portions: Iterable[Rows], work: TaskContext, units: int) -> Iterator[Rows]:
        """Each group's value. Any portion may hold the earliest failure, so all are tried."""
        earliest: Failure | None = None
        for rows in portions:
            if earliest is not None:
                rows = rows.slice(0, bisect_left(rows.orders, earliest.order - rows.base))
            groups = iter(work.watched(zip(rows.keys, _used_up(rows.values)), units))
            estimator, start = SizeEstimator(work.block_io.limit), 0
            try:
                while start < len(rows.keys):
                    results = self._until_full(groups, estimator)
                    done = rows.slice(start, start + len(results))
                    yield Rows(done.orders, done.keys, results, False, rows.base)
                    start += len(results)
            except Failed as failed:
                error, order = failed.failure, rows.base + rows.orders[start + failed.failure.order]
                earliest = Failure(error.error, error.phase, error.key, order)
        if earliest is not None:
            raise Failed(earliest)

    def _until_full(
        self, groups: Iterator[tuple[Any, list[Any]]], estimator: SizeEstimator
    ) -> list[Any]:
        results: list[Any] = []
        while True:
            before = len(results)
            self.extend(results, islice(groups, estimator.stride))
            added = len(results) - before
            if added != estimator.stride or estimator.add(added, results[-1], added * ROW_BYTES):
                return results


def reduce_task(
    stage: Stage, work: TaskContext, blocks: Sequence[Block], ends: Sequence[int]
) -> None:
    """Reduce one partition, and drop the results into the buckets that end at those orders."""
    portions = groups_in(blocks, work.block_io)
    if work.measures and not stage.combines:
        portions = _measured(portions, work)
    for rows in Reduction.reducing(stage).over(portions, work, units=1):
        if rows.base:
            rows = Rows([rows.base + order for order in rows.orders], rows.keys, rows.values)
        start = 0
        while start < len(rows.keys):
            bucket = bisect_right(ends, rows.orders[start])
            stop = bisect_left(rows.orders, ends[bucket], start)
            work.put(bucket, rows.slice(start, stop))
            start = stop


def reroute_task(
    _: None, work: TaskContext, blocks: Sequence[Block], partitions: int, by_hash: bool
) -> None:
    """Route blocks again: by their stable hash, or else by dealing out keys as they come."""
    numbers: dict[Any, int] = {}
    for some in fitting(blocks, work.block_io.limit):
        rows = regroup(work.block_io.get(some))
        dealt = (numbers.setdefault(key, len(numbers)) for key in rows.keys)
        places = stable_hashes(rows.keys) if by_hash else dealt
        for place, piece in scatter(rows, places, partitions):
            work.put(place, piece)


def _used_up(groups: Sequence[Any]) -> Iterable[Any]:
    """Let go of each group once it is reduced, while it is still in the processor's cache."""
    if not isinstance(groups, list):
        return groups
    groups.reverse()
    return map(list.pop, repeat(groups, len(groups)))


def _measured(portions: Iterable[Rows], work: TaskContext) -> Iterator[Rows]:
    for rows in portions:
        sizes = list(map(len, rows.values))
        if (most := max(sizes)) > work.report.largest[0]:
            work.report.largest = most, show(rows.keys[sizes.index(most)])
        yield rows
