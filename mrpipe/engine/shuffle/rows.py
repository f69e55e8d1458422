"""Rows in columns, and the three things that the shuffle does to them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import itemgetter, lt
from typing import Any, NamedTuple

from mrpipe.engine.collector import CollectorPaused


class Rows(NamedTuple):
    """Rows by rising order, which is `base + orders[i]`. If `grouped`, each value is a list."""

    orders: Sequence[int]
    keys: Sequence[Any]
    values: Sequence[Any]
    grouped: bool = False
    base: int = 0

    def slice(self, start: int, stop: int) -> Rows:
        if start <= 0 and stop >= len(self.keys):
            return self
        orders, keys, values, grouped, base = self
        return Rows(orders[start:stop], keys[start:stop], values[start:stop], grouped, base)


def columns(records: Sequence[Sequence[Any]]) -> tuple[list[Any], list[Any]]:
    """The keys and the values of the records.

    >>> columns([("a", 1), ("b", 2)])
    (['a', 'b'], [1, 2])
    """
    return list(map(itemgetter(0), records)), list(map(itemgetter(1), records))


def scatter(rows: Rows, numbers: Iterable[int], count: int) -> Iterator[tuple[int, Rows]]:
    """Send each row to one of `count` places, by its number. Empty places are left out."""
    picks: list[list[int]] = [[] for _ in range(count)]
    for index, number in enumerate(numbers):
        picks[number % count].append(index)
    return ((place, _select(rows, picked)) for place, picked in enumerate(picks) if picked)


def regroup(pieces: Iterable[Rows]) -> Rows:
    """One row for each key, with its values in the order of the pieces. It takes their lists."""
    groups: dict[Any, list[Any]] = {}
    firsts: list[int] = []
    find = groups.get
    with CollectorPaused():
        for orders, keys, values, grouped, base in pieces:
            for order, key, value in zip(orders, keys, values):
                group = find(key)
                if group is None:
                    groups[key] = value if grouped else [value]
                    firsts.append(base + order)
                elif grouped:
                    group += value
                else:
                    group.append(value)
        return _in_order(Rows(firsts, list(groups), list(groups.values()), True))


def interleave(pieces: Iterable[Rows]) -> Rows:
    """All the rows of a reduce phase's pieces, by rising order."""
    orders: list[int] = []
    keys: list[Any] = []
    values: list[Any] = []
    with CollectorPaused():
        for rows in pieces:
            orders += rows.orders
            keys += rows.keys
            values += rows.values
        return _in_order(Rows(orders, keys, values))


def _in_order(rows: Rows) -> Rows:
    orders = rows.orders
    if all(map(lt, orders, islice(orders, 1, None))):
        return rows
    return _select(rows, sorted(range(len(orders)), key=orders.__getitem__))


def _select(rows: Rows, picked: list[int]) -> Rows:
    if len(picked) == 1:
        return rows.slice(picked[0], picked[0] + 1)
    pick = itemgetter(*picked)
    orders, keys, values, grouped, base = rows
    if type(orders) is range:
        return Rows(picked, pick(keys), pick(values), grouped, base + orders.start)
    return Rows(pick(orders), pick(keys), pick(values), grouped, base)
