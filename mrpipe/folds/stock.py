"""The stock folds, which `mrpipe.folds` exports."""

from __future__ import annotations

import builtins
import functools
import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import chain, compress
from operator import itemgetter, ne
from typing import Any, TypeVar

from mrpipe.code.bound import Bound
from mrpipe.errors import UsageError
from mrpipe.folds import exact
from mrpipe.folds.fold import Fold
from mrpipe.text import name_of, show

V = TypeVar("V")


def _concatenate(lists: list[list[V]]) -> list[V]:
    return list(chain.from_iterable(lists))


def _nans(values: list[Any]) -> Iterable[bool]:
    """Which values have no place in an order: NaN, and a tuple or list that holds one."""
    return (
        map(_holds_nan, values) if isinstance(values[0], (tuple, list)) else map(ne, values, values)
    )


def _holds_nan(value: object) -> bool:
    if isinstance(value, (tuple, list)):
        return any(map(_holds_nan, value))
    return isinstance(value, float) and value != value


def _extreme(pick: Callable[[list[V]], V], values: list[V]) -> V:
    for nan in compress(values, _nans(values)):
        return nan
    return pick(values)


def _frequencies(values: list[V]) -> dict[V, int]:
    counts = Counter(values)
    return dict(counts) if {str, int}.issuperset(map(type, counts)) else _add_counts([counts])


def _add_counts(tallies: Iterable[dict[V, int]]) -> dict[V, int]:
    counts: dict[V, int] = {}
    names: dict[object, V] = {}
    for tally in tallies:
        for value, n in tally.items():
            name = names.setdefault(_one_nan(value), value)
            counts[name] = counts.get(name, 0) + n
    return counts


def _one_nan(value: object) -> object:
    """A dict tells NaNs apart by identity, which pickling loses. So all NaNs count as one."""
    if isinstance(value, tuple):
        return tuple(map(_one_nan, value))
    if isinstance(value, frozenset):
        return frozenset(map(_one_nan, value))
    return math.nan if value != value else value


def _largest(n: int, key: Callable[[V], Any] | None, values: list[V]) -> list[V]:
    ranks: list[Any] = values if key is None else [key(value) for value in values]
    if ranks and any(_nans(ranks)):
        ranks = [(1,) if nan else (0, rank) for rank, nan in zip(ranks, _nans(ranks))]
    return [values[i] for i in heapq.nlargest(n, range(len(values)), key=ranks.__getitem__)]


def _merge_largest(n: int, key: Callable[[V], Any] | None, states: list[list[V]]) -> list[V]:
    return _largest(n, key, _concatenate(states))


def _summarize_each(folds: tuple[Fold[V, Any], ...], values: list[V]) -> tuple[Any, ...]:
    return tuple([fold.summarize(values[:]) for fold in folds])


def _merge_each(folds: tuple[Fold[V, Any], ...], states: list[Any]) -> tuple[Any, ...]:
    return tuple([fold.merge(list(own)) for fold, own in zip(folds, zip(*states))])


def _finish_each(folds: dict[str, Fold[V, Any]], state: tuple[Any, ...]) -> dict[str, Any]:
    return {name: fold.finish(own) for (name, fold), own in zip(folds.items(), state)}


def _total_and_count(values: list[Any]) -> tuple[exact.Total, int]:
    return exact.total(values), len(values)


def _merge_means(states: list[tuple[exact.Total, int]]) -> tuple[exact.Total, int]:
    totals, counts = zip(*states)
    return exact.merge_totals(list(totals)), builtins.sum(counts)


def _mean(state: tuple[exact.Total, int]) -> Any:
    return exact.divide(*state)


_least, _greatest = Bound(_extreme, builtins.min), Bound(_extreme, builtins.max)

count: Fold[Any, int] = Fold(len, builtins.sum, name="folds.count")
sum: Fold[Any, Any] = Fold(exact.total, exact.merge_totals, exact.round_total, name="folds.sum")
mean: Fold[Any, Any] = Fold(_total_and_count, _merge_means, _mean, name="folds.mean")
variance: Fold[Any, Any] = Fold(
    exact.spread, exact.merge_spreads, exact.sample_variance, name="folds.variance"
)
min: Fold[Any, Any] = Fold(_least, _least, name="folds.min")
max: Fold[Any, Any] = Fold(_greatest, _greatest, name="folds.max")
first: Fold[Any, Any] = Fold(itemgetter(0), itemgetter(0), name="folds.first")
last: Fold[Any, Any] = Fold(itemgetter(-1), itemgetter(-1), name="folds.last")
collect: Fold[Any, list[Any]] = Fold(list, _concatenate, name="folds.collect")
distinct: Fold[Any, list[Any]] = Fold(_frequencies, _add_counts, list, name="folds.distinct")
frequencies: Fold[Any, dict[Any, int]] = Fold(_frequencies, _add_counts, name="folds.frequencies")


def top(n: int, key: Callable[[V], Any] | None = None) -> Fold[V, list[V]]:
    """The `n` largest values, largest first. Ties keep input order, and NaN beats every number.

    >>> top(2, key=len)("any key", ["a", "abc", "xy", "ab"])
    ['abc', 'xy']
    """
    if not isinstance(n, int) or n < 0:
        raise UsageError(f"top(n) takes a count of 0 or more, as in folds.top(3), not {show(n)}.")
    name = f"folds.top({n})" if key is None else f"folds.top({n}, key={name_of(key)})"
    return Fold(Bound(_largest, n, key), Bound(_merge_largest, n, key), name=name)


def reduce(operator: Callable[[V, V], V]) -> Fold[V, V]:
    """Join the values, left to right, with an associative `operator`.

    >>> reduce(set.union)("any key", [{1}, {2}])
    {1, 2}
    """
    join = Bound(functools.reduce, operator)
    return Fold(join, join, name=f"folds.reduce({name_of(operator)})")


def together(**folds: Fold[V, Any]) -> Fold[V, dict[str, Any]]:
    """Several folds in one pass, as a dict.

    >>> together(low=min, high=max)("any key", [3, 1, 2])
    {'low': 1, 'high': 3}
    """
    for name, fold in folds.items():
        if not isinstance(fold, Fold):
            raise UsageError(
                f"together() takes folds, and {name}={name_of(fold)} is not one. Use a stock fold "
                "such as folds.sum, or write Fold(summarize, merge)."
            )
    each = tuple(folds.values())
    return Fold(
        Bound(_summarize_each, each),
        Bound(_merge_each, each),
        Bound(_finish_each, folds),
        name=f"folds.together({', '.join(f'{name}={fold}' for name, fold in folds.items())})",
    )
