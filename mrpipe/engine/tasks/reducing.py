"""The reduce side of a stage, and the loop that combiners share with it."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, repeat
from types import GeneratorType
from typing import Any, NamedTuple

from mrpipe.engine.failures import Failed, Failure, caught
from mrpipe.engine.memory import ROW_BYTES, SizeEstimator
from mrpipe.engine.shuffle.blocks import BLOCK_ROWS, Block
from mrpipe.engine.shuffle.routing import stable_hashes
from mrpipe.engine.shuffle.rows import Rows, regroup, scatter
from mrpipe.engine.shuffle.spilling import fitting, groups_in
from mrpipe.engine.tasks.report import Output, TaskContext
from mrpipe.engine.tasks.secondary import groups_of_any_size, reduce_any_size
from mrpipe.engine.tasks.summaries import result_of, results_of, shortcut_of
from mrpipe.folds.fold import Fold
from mrpipe.plan.passes import Pass
from mrpipe.plan.sorting import reduce_in_order
from mrpipe.plan.stages import Stage
from mrpipe.plan.validation import yielded
from mrpipe.text import show


class Reduction(NamedTuple):
    """A function from a group to one value. A fold's parts take no key."""

    function: Callable[..., Any]
    keyed: bool
    phase: str
    #: A quicker way to get the values of many groups at once, if there is one.
    at_once: Callable[[list[list[Any]]], list[Any]] | None = None

    @classmethod
    def combining(cls, stage: Stage) -> Reduction:
        if isinstance(stage.reduce, Fold):
            return cls(stage.reduce.summarize, False, "combine")
        assert stage.combine is not None
        return cls(stage.combine, True, "combine")

    @classmethod
    def reducing(cls, stage: Stage, summarized: bool) -> Reduction:
        if shortcut := shortcut_of(stage):
            at_once = partial(results_of, shortcut) if summarized else shortcut.results
            return cls(partial(result_of, shortcut.fold), False, "reduce", at_once)
        if isinstance(stage.reduce, Fold):
            return cls(stage.reduce.complete, False, "reduce")
        assert stage.reduce is not None
        return cls(stage.reduce, True, "reduce")

    def extend(self, results: list[Any], groups: Iterable[tuple[Any, list[Any]]]) -> None:
        """Append each group's value. A failure's order is its position in `results`."""
        function, keyed, phase, _ = self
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
            keys, groups = iter(rows.keys), iter(work.watched(_used_up(rows.values), units))
            estimator, start = SizeEstimator(work.block_io.limit), 0
            try:
                while start < len(rows.keys):
                    results = self._until_full(keys, groups, estimator)
                    done = rows.slice(start, start + len(results))
                    yield Rows(done.orders, done.keys, results, False, rows.base)
                    start += len(results)
            except Failed as failed:
                error, order = failed.failure, rows.base + rows.orders[start + failed.failure.order]
                earliest = Failure(error.error, error.phase, error.key, order)
        if earliest is not None:
            raise Failed(earliest)

    def _until_full(
        self, keys: Iterator[Any], groups: Iterator[list[Any]], estimator: SizeEstimator
    ) -> list[Any]:
        results: list[Any] = []
        while some_keys := list(islice(keys, estimator.stride or BLOCK_ROWS)):
            added = len(some_keys)
            if self.at_once is None:
                self.extend(results, zip(some_keys, groups))
            else:
                self._extend_at_once(results, some_keys, list(islice(groups, added)))
            if estimator.add(added, results[-1], added * ROW_BYTES):
                break
        return results

    def _extend_at_once(self, results: list[Any], keys: list[Any], groups: list[list[Any]]) -> None:
        """If anything goes wrong, the groups are taken one by one to find the key to blame."""
        assert self.at_once is not None
        try:
            found = self.at_once(groups)
        except (Exception, SystemExit):
            found = []
        if len(found) == len(keys) and GeneratorType not in map(type, found):
            results += found
        else:
            self.extend(results, zip(keys, groups))


def reduce_task(
    pass_: Pass,
    work: TaskContext,
    branch: int,
    blocks: Sequence[Block],
    ends: Sequence[int],
    summarized: bool,
) -> None:
    """Reduce one partition, and put the results into the buckets that end at those orders."""
    stage, output = pass_.branches[branch].end, work.new_output()
    if getattr(stage.reduce, "func", None) is reduce_in_order:
        portions = groups_of_any_size(blocks, work.block_io)
        reduction = Reduction(partial(reduce_any_size, *stage.reduce.args), True, "reduce")
    else:
        portions = groups_in(blocks, work.block_io)
        reduction = Reduction.reducing(stage, summarized)
    if work.measures and not stage.combines:
        portions = _measured(portions, output)
    for rows in reduction.over(portions, work, units=1):
        work.put(output, _in_buckets(rows, ends))


def _in_buckets(rows: Rows, ends: Sequence[int]) -> Iterator[tuple[int, Rows]]:
    if rows.base:
        rows = Rows([rows.base + order for order in rows.orders], rows.keys, rows.values)
    start = 0
    while start < len(rows.keys):
        bucket = bisect_right(ends, rows.orders[start])
        stop = bisect_left(rows.orders, ends[bucket], start)
        yield bucket, rows.slice(start, stop)
        start = stop


def reroute_task(
    _: None, work: TaskContext, blocks: Sequence[Block], partitions: int, by_hash: bool
) -> None:
    """Route blocks again: by their stable hash, or else by dealing out keys as they come."""
    numbers: dict[Any, int] = {}
    output = work.new_output()
    for some in fitting(blocks, work.block_io.limit):
        rows = regroup(work.block_io.get(some))
        dealt = (numbers.setdefault(key, len(numbers)) for key in rows.keys)
        places = stable_hashes(rows.keys) if by_hash else dealt
        work.put(output, scatter(rows, places, partitions))


def _used_up(groups: Sequence[Any]) -> Iterable[Any]:
    """Let go of each group once it is reduced, while it is still in the processor's cache."""
    if not isinstance(groups, list):
        return groups
    groups.reverse()
    return map(list.pop, repeat(groups, len(groups)))


def _measured(portions: Iterable[Rows], output: Output) -> Iterator[Rows]:
    for rows in portions:
        sizes = list(map(len, rows.values))
        if (most := max(sizes)) > output.largest[0]:
            output.largest = most, show(rows.keys[sizes.index(most)])
        yield rows
