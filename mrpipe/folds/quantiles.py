"""Quantiles: exact ones from all the values, and approximate ones from counts of rounded values."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import partial
from itertools import accumulate, pairwise, repeat
from numbers import Real
from operator import add, and_, ne, rshift
from types import NoneType
from typing import Any

from mrpipe.errors import UsageError
from mrpipe.folds.fold import results_without
from mrpipe.folds.values import are_long, concatenate, has_no_rank, numbers_in, types_in

# A float keeps its sign, its exponent and 7 of its 52 other bits, so it shrinks by under 0.8%.
_DROPPED_BITS = 45


def numbers(values: list[Any]) -> list[Any]:
    return list(numbers_in(values)[0])


def quantile(q: float, values: list[Any]) -> Any:
    """The quantile of numbers in any order.

    >>> quantile(0.25, [4, 1, 2, 3])
    1.75
    """
    plain = set(map(type, values)) <= {int, float}
    if any(map(ne, values, values) if plain else map(has_no_rank, values)):
        return next(filter(has_no_rank, values))
    return _interpolate(q, len(values), sorted(values).__getitem__) if values else None


def quantile_of_each(q: float, groups: list[list[Any]]) -> list[Any]:
    values = concatenate(groups)
    kinds = types_in([values])
    if NoneType in kinds:
        return results_without(None, None, partial(quantile_of_each, q), groups)
    if kinds <= {int, float} and not any(map(ne, values, values)):
        return [_interpolate(q, len(group), sorted(group).__getitem__) for group in groups]
    return [quantile(q, numbers(group)) for group in groups]


def _interpolate(q: float, count: int, value_at: Callable[[int], Any]) -> Any:
    """Go part of the way from one sorted value to the next, with `numpy.quantile`'s arithmetic."""
    position = (count - 1) * q
    below = int(position)
    share: Any = position - below
    low = value_at(below)
    high = value_at(below + 1) if share else low
    if type(low) is int and type(high) is int:
        low, high = float(low), float(high)
    elif type(low) is not float or type(high) is not float:
        if isinstance(low, Decimal | Fraction) or isinstance(high, Decimal | Fraction):
            kind = Decimal if Decimal in (type(low), type(high)) else Fraction
            low, high, share = kind(low), kind(high), (count - 1) * kind(str(q)) - below
        elif _is_number(low):
            low, high = float(low), float(high)
    if low == high:
        return low
    gap = high - low
    if isinstance(gap, float) and math.isinf(gap):
        return low * (1 - share) + high * share
    return low + gap * share if share < 0.5 else high - gap * (1 - share)


def _is_number(value: object) -> bool:
    """NumPy takes a duration for a real number, and does not take a boolean for one."""
    name = type(value).__name__
    return name in ("bool", "bool_") or (isinstance(value, Real) and name != "timedelta64")


def count_buckets(values: list[Any]) -> dict[int, int]:
    """How many values fall in each bucket. As in DDSketch, a bucket's width is relative."""
    return dict(Counter(map(rshift, _bits(numbers_in(values)[0]), repeat(_DROPPED_BITS))))


def _bits(values: list[Any]) -> memoryview:
    try:
        return memoryview(array("d", values)).cast("B").cast("Q")
    except (TypeError, OverflowError) as error:
        raise UsageError(
            f"folds.approx_quantile takes numbers that fit a float ({error}). Convert each value, "
            "as in .of(timedelta.total_seconds), or use folds.quantile."
        ) from None


def bucket_quantile_of_each(q: float, groups: list[list[Any]]) -> list[Any]:
    """For short groups, it is quicker to round all values at once and sort each group."""
    kinds = types_in(groups)
    if NoneType in kinds:
        return results_without(None, None, partial(bucket_quantile_of_each, q), groups)
    if are_long(groups) or not kinds <= {int, float}:
        return [bucket_quantile(q, count_buckets(group)) for group in groups]
    kept = array("Q", map(and_, _bits(concatenate(groups)), repeat(-1 << _DROPPED_BITS)))
    rounded = list(map(add, array("d", kept.tobytes()), repeat(0.0)))
    edges = pairwise(accumulate(map(len, groups), initial=0))
    found = quantile_of_each(q, [rounded[start:stop] for start, stop in edges])
    return [each if each == each else math.nan for each in found]


def bucket_quantile(q: float, buckets: dict[int, int]) -> float | None:
    """The quantile of the values, each rounded to the end of its bucket that is nearer to zero.

    >>> bucket_quantile(0.5, count_buckets([1.0, 1001.0, 5000.0]))
    1000.0
    """
    bits = array("Q", [bucket << _DROPPED_BITS for bucket in buckets])
    values = array("d", bits.tobytes())
    if any(map(math.isnan, values)):
        return math.nan
    if not values:
        return None
    ordered, counts = zip(*sorted(zip(values, buckets.values())))
    ends = list(accumulate(counts))
    # Adding zero turns -0.0 into 0.0.
    return float(_interpolate(q, ends[-1], lambda rank: ordered[bisect_right(ends, rank)] + 0.0))
