"""The sample variance: exact and rounded once for numbers, and numerically stable for arrays."""

from __future__ import annotations

import math
import operator
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from types import NoneType
from typing import Any

from mrpipe.folds.exact import countable, over_one_denominator, quotient
from mrpipe.folds.fold import results_without
from mrpipe.folds.values import concatenate, numbers_in, types_in

# The count, the mean, the sum of squared deviations, and the type to round the result to. The mean
# is None after an infinity or a NaN. The type is None for inexact values, such as arrays.
Spread = tuple[int, Any, Any, type | None]
# One spread for the exact numbers and one for the other values, each only if there are any.
State = list[Spread]


def is_exact(values: list[Any]) -> bool:
    return all(map(_is_ratio, set(map(type, values)) - {NoneType}))


def _is_ratio(kind: type) -> bool:
    return hasattr(kind, "as_integer_ratio") or hasattr(kind, "denominator")


def summarize(values: list[Any]) -> State:
    values, kinds = numbers_in(values)
    if all(map(_is_ratio, kinds)):
        return [_of_ratios(values, _widest(kinds))] if values else []
    values = list(map(countable, values))
    others = [(1, value, value * 0, None) for value in values if not _is_ratio(type(value))]
    return merge([summarize([value for value in values if _is_ratio(type(value))]), [*others]])


def merge(states: list[State]) -> State:
    spreads = concatenate(states)
    exact = [spread for spread in spreads if spread[3] is not None]
    others = [spread for spread in spreads if spread[3] is None]
    return [_pooled(alike) for alike in (exact, others) if alike]


def sample_variance(state: State) -> Any:
    if sum(spread[0] for spread in state) < 2:
        return None
    count, _, squares, kind = _pooled(state) if len(state) > 1 else state[0]
    if squares is None:
        return Decimal("NaN") if kind is Decimal else math.nan
    variance = squares / (count - 1)
    if kind is Decimal:
        return Decimal(variance.numerator) / variance.denominator
    return quotient(*variance.as_integer_ratio()) if kind in (int, float) else variance


def variance_of_each(groups: list[list[Any]]) -> list[Any]:
    kinds = types_in(groups)
    if NoneType in kinds:
        return results_without(None, None, variance_of_each, groups)
    if kinds <= {int, float}:
        try:
            ratios = [(group, 1) for group in groups]
            if float in kinds:
                ratios = list(map(over_one_denominator, groups))
            return [
                quotient(_squares(numerators), n * (n - 1) * denominator * denominator)
                if (n := len(numerators)) > 1
                else None
                for numerators, denominator in ratios
            ]
        except (OverflowError, ValueError):  # An infinity or a NaN.
            pass
    return [sample_variance(summarize(group)) for group in groups]


def _squares(numbers: list[int]) -> int:
    """The sum of squared deviations from the mean, times the count."""
    squares: int = sum(map(operator.mul, numbers, numbers))
    return len(numbers) * squares - sum(numbers) ** 2


def _of_ratios(values: list[Any], kind: type | None) -> Spread:
    count = len(values)
    try:
        numerators, denominator = over_one_denominator(values)
    except (OverflowError, ValueError):  # An infinity or a NaN.
        return count, None, None, kind
    squares = Fraction(_squares(numerators), count * denominator * denominator)
    return count, Fraction(sum(numerators), count * denominator), squares, kind


def _pooled(spreads: list[Spread]) -> Spread:
    """Chan's formula, which is exact on fractions and stable on arrays."""
    count = sum(n for n, _, _, _ in spreads)
    kind = _widest({kind for _, _, _, kind in spreads})
    if any(mean is None for _, mean, _, _ in spreads):
        return count, None, None, kind
    mean = reduce(operator.add, [m * n for n, m, _, _ in spreads]) / count
    squares = reduce(operator.add, [s + (m - mean) ** 2 * n for n, m, s, _ in spreads])
    return count, mean, squares, kind


def _widest(kinds: set[Any]) -> type | None:
    """The type of the variance: Decimal or Fraction if only ints are beside it, or else float."""
    if None in kinds:
        return None
    others = {kind for kind in kinds if not hasattr(kind, "__index__")}
    return int if not others else others.pop() if others in ({Decimal}, {Fraction}) else float
