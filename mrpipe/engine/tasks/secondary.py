"""`order_by=` for a key whose values do not fit in memory. They are sorted on the task's disk."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import Any

from mrpipe.engine.shuffle.blocks import Block, BlockIO
from mrpipe.engine.shuffle.rows import Rows, regroup
from mrpipe.engine.shuffle.runs import (
    Run,
    blocks_of,
    bytes_per_row,
    merged,
    next_merges,
    sorted_rows,
)
from mrpipe.engine.shuffle.spilling import Scratch, _by_key, _portions, fitting
from mrpipe.plan.ranks import Incomparable, ranks_of
from mrpipe.plan.sorting import reduce_in_order, reduce_sorted
from mrpipe.plan.stages import Reduce


@dataclass
class LargeGroup:
    """The `count` values of one key, which are still in blocks."""

    key: Any
    blocks: Sequence[Block]
    block_io: BlockIO
    count: int = 0

    def __len__(self) -> int:
        return self.count

    def pieces(self) -> Iterator[tuple[list[Any], float]]:
        """Consecutive lists of the values, each with the bytes that one of them takes."""
        for some in fitting(self.blocks, self.block_io.limit):
            rows = regroup(self.block_io.get(some))
            size = sum(block.weight for block in some) / sum(map(len, rows.values))
            yield from ((own, size) for key, own in zip(rows.keys, rows.values) if key == self.key)


def groups_of_any_size(blocks: Sequence[Block], block_io: BlockIO) -> Iterator[Rows]:
    """As `groups_in`, but a group that is over the memory limit is a `LargeGroup`."""
    for portion, own in _portions(blocks, block_io, regroup, _by_key):
        if len(pieces := list(fitting(portion, own.limit))) == 1:
            yield regroup(own.get(portion))
            continue
        groups: dict[Any, LargeGroup] = {}
        orders: list[int] = []
        for rows in (regroup(own.get(some)) for some in pieces):
            for order, key, count in zip(rows.orders, rows.keys, map(len, rows.values)):
                if key not in groups:
                    groups[key] = LargeGroup(key, portion, own)
                    orders.append(rows.base + order)
                groups[key].count += count
        yield Rows(orders, list(groups), list(groups.values()), True)


def reduce_any_size(
    order_by: Callable[[Any], Any], reduce: Reduce, key: Any, group: list[Any] | LargeGroup
) -> Any:
    """As `reduce_in_order`, also for a `LargeGroup`."""
    if isinstance(group, LargeGroup):
        with closing(Scratch()) as scratch:
            block_io = scratch.block_io(group.block_io.limit)
            if runs := _sorted_runs(order_by, group, block_io):
                values = (rows.values for rows in merged(runs, block_io, False))
                return reduce_sorted(reduce, key, chain.from_iterable(values))
        # Some comparison has failed, and it takes all the values to say which are to blame.
        group = [value for values, _ in group.pieces() for value in values]
    return reduce_in_order(order_by, reduce, key, group)


def _sorted_runs(order_by: Callable[[Any], Any], group: LargeGroup, block_io: BlockIO) -> list[Run]:
    """Runs that can be read in one merge that cannot fail, or none if a comparison fails."""

    def run_of(values: list[Any], size: float) -> Run:
        rows = Rows(ranks_of(order_by, values), [None] * len(values), values)
        return blocks_of(sorted_rows(rows, False), size, block_io, 0)

    def as_one(runs: Sequence[Run]) -> Run:
        size, pieces = bytes_per_row(runs), merged(runs, block_io, False)
        return [block for rows in pieces for block in blocks_of(rows, size, block_io, 0)]

    try:
        runs = [run_of(*piece) for piece in group.pieces()]
        while groups := next_merges(runs, block_io.limit):
            runs = [as_one(each) if len(each) > 1 else each[0] for each in groups]
    except Incomparable:
        return []
    return runs
