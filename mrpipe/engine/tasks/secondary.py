"""`order_by=` for a key whose values do not fit in memory. They are sorted on the task's disk."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from mrpipe.engine.shuffle.blocks import Block, BlockIO
from mrpipe.engine.shuffle.local_sort import Portion, settled, sorted_runs
from mrpipe.engine.shuffle.rows import Rows, regroup
from mrpipe.engine.shuffle.runs import merged
from mrpipe.engine.shuffle.spilling import Scratch, fitting, portions_by_key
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
    for portion, own in portions_by_key(blocks, block_io):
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
    if not isinstance(group, LargeGroup):
        return reduce_in_order(order_by, reduce, key, group)

    def portions() -> Iterator[Portion]:
        for values, size in group.pieces():
            yield Rows(ranks_of(order_by, values), values, values), size

    with closing(Scratch()) as scratch:
        ordered = _sorted(portions, scratch.block_io(group.block_io.limit))
        return reduce_sorted(reduce, key, chain.from_iterable(rows.values for rows in ordered))


def _sorted(portions: Callable[[], Iterator[Portion]], block_io: BlockIO) -> Iterator[Rows]:
    with suppress(Incomparable):
        return merged(sorted_runs(portions(), block_io, False), block_io, False)
    try:
        return settled(portions(), block_io, False, None)
    except Incomparable as found:
        raise found.error("values") from None
