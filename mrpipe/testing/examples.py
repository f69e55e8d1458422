"""Example data in one plain form, and the ways to reorder and shrink it."""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, islice, permutations
from random import Random
from typing import Any

from mrpipe.engine.inputs import as_data, records_of
from mrpipe.errors import UsageError
from mrpipe.io.source import Source
from mrpipe.plan.nodes import Fanout, Plan
from mrpipe.plan.passes import first_node
from mrpipe.plan.stages import Cogroup, Pair

MOST_RECORDS = 100_000

Holder = Callable[[list[Pair]], Any]


@dataclass(frozen=True)
class Example:
    """Records, each with its side's name if the job is a join, and how to hold each side again."""

    rows: list[tuple[Any, Any, Any]]
    holders: dict[Any, Holder]
    joined: bool

    @classmethod
    def of(cls, data: Any, job: object) -> Example:
        joined = takes_sides(getattr(job, "plan", ())) and isinstance(data, Mapping)
        rows = []
        holders = {}
        for name, side in data.items() if joined else [(None, data)]:
            records = islice(records_of(as_data(side)), MOST_RECORDS + 1)
            rows += [(name, key, value) for key, value in records]
            if len(rows) > MOST_RECORDS:
                raise UsageError(
                    f"check runs a job many times, so it takes at most {MOST_RECORDS:,} records. "
                    "Give it a sample, such as source.preview(1000)."
                )
            holders[name] = _holder(side, [key for each, key, _ in rows if each == name])
        return cls(rows, holders, joined)

    @property
    def data(self) -> Any:
        """As the job takes it."""
        sides = {
            name: hold([(key, value) for side, key, value in self.rows if side == name])
            for name, hold in self.holders.items()
        }
        return sides if self.joined else sides[None]

    def reorderings(self, most: int) -> Iterator[Example]:
        """Back to front first, since a shuffle can leave the two records that matter in order."""
        rows, count = self.rows, len(self.rows)
        if count <= 3 or (count == 4 and most > 20):
            orders = [list(order) for order in permutations(rows)][:0:-1]
        else:
            turns = [rows[n:] + rows[:n] for n in (1, count - 1, count // 2)]
            shuffles = [Random(seed).sample(rows, count) for seed in range(most)]
            orders = [rows[::-1], *turns, *shuffles][:most]
        return (replace(self, rows=order) for order in orders)

    def shrunk(self, fails: Callable[[Example], bool], budget: int) -> Example:
        """Drop records while it still fails, in `budget` tries. Large ones count for more.

        >>> example = Example.of({n: n for n in range(99)}, job=None)
        >>> example.shrunk(lambda each: {7, 50} <= each.data.keys(), 200).data
        {7: 7, 50: 50}
        """
        best, size = self, max(len(self.rows) // 2, 1)
        while budget > 0:
            start, before = len(best.rows), len(best.rows)
            while start > 0 and budget > 0:  # From the end, to keep the earliest records.
                stop, start = start, max(start - size, 0)
                budget -= 1 + len(best.rows) * 16 // max(len(self.rows), 1000)
                if fails(smaller := replace(best, rows=best.rows[:start] + best.rows[stop:])):
                    best = smaller
            if size == 1 and len(best.rows) == before:
                break
            size = max(min(size, len(best.rows)) // 2, 1)
        # What is left may need two of its records to go at once, as when they balance each other.
        for rows in islice(_fewer(best.rows), max(budget, 0)):
            if fails(smaller := replace(best, rows=rows)):
                return smaller
        return best


def _holder(data: Any, keys: list[Any]) -> Holder:
    """A plain first step gets the input's own kind of dict, and may use its methods."""
    if isinstance(data, Counter):
        return lambda pairs: Counter(dict(pairs))
    if isinstance(data, defaultdict):
        return partial(defaultdict, data.default_factory)
    if isinstance(data, OrderedDict):
        return OrderedDict
    keyed = isinstance(data, Source) and len(set(keys)) == len(keys)
    return dict if keyed or isinstance(data, Mapping) else list


def _fewer(rows: list[Any]) -> Iterator[list[Any]]:
    if len(rows) <= 8:
        for size in range(1, min(len(rows) - 1, 4)):
            yield from map(list, combinations(rows, size))


def takes_sides(plan: Plan) -> bool:
    """Whether this plan takes `{name: data}`."""
    first = first_node(plan)
    if isinstance(first, Fanout):
        return bool(first.parts) and all(takes_sides(branch) for _, branch in first.parts)
    return isinstance(first, Cogroup)
