"""Sums, means and variances that round once, however the values are split.

A running total is an int, or a tuple of terms whose exact sum is that of the values so far. Values
that are neither ints nor floats are added with `+`, into a last term of their own. So it never
matters when an int is added, and the engine adds ints up as they are emitted.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from typing import Any

Total = int | tuple[Any, ...]
# The count, the mean, the sum of squared deviations, and the type to round the result to.
Spread = tuple[int, Any, Any, type | None]

_FLOATS = frozenset({float})
_FEW = 4  # So few floats are no longer than their residuals would be.


def total(values: list[Any]) -> Total:
    if type(values[0]) is int:
        try:
            whole = sum(values)
        except (OverflowError, TypeError):
            return _terms(values)
        if type(whole) is int:
            return whole
    return _terms(values)


def merge_totals(totals: list[Any]) -> Total:
    if type(totals[0]) is int:
        try:
            return sum(totals)
        except TypeError:  # A later total has terms.
            pass
    return _terms([term for each in totals for term in (each if type(each) is tuple else (each,))])


def divide(state: Total, count: int) -> Any:
    """The total over `count`, rounded once."""
    if isinstance(state, int):
        return _quotient(state, count)
    if not isinstance(state[-1], int | float):
        return round_total(state) / count
    if strays := [term for term in state if isinstance(term, float) and not math.isfinite(term)]:
        return _stray_sum(strays)
    numerators, denominator = _over_one_denominator(state)
    return _quotient(sum(numerators), denominator * count)


def round_total(state: Total) -> Any:
    if isinstance(state, int):
        return state
    if not isinstance(state[-1], int | float):
        numbers = round_total(_terms(list(state[:-1])))
        return numbers + state[-1] if isinstance(numbers, float) or numbers else state[-1]
    if isinstance(state[0], float):
        try:
            if math.isfinite(rounded := math.fsum(state)):
                return rounded
        except (OverflowError, ValueError):
            pass
    return divide(state, 1)


def _terms(values: list[Any]) -> Total:
    """Few terms with the same sum: an int, some floats and one other, each only if needed."""
    kinds = set(map(type, values))
    if kinds == _FLOATS:
        return tuple(values) if len(values) <= _FEW else _residuals(0, values)
    if any(hasattr(kind, "dtype") for kind in kinds):
        values = list(map(_countable, values))
    whole = sum(value for value in values if isinstance(value, int))
    floats = [float(value) for value in values if isinstance(value, float)]
    others = [value for value in values if not isinstance(value, int | float)]
    numbers = _residuals(whole, floats) if floats else (whole,)
    return (*numbers, _add_all(others)) if others else numbers if floats else whole


def _countable(value: Any) -> Any:
    """NumPy's `+` takes booleans for a logical or, and lets small integers wrap round."""
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    if kind in ("b", "i", "u") and not hasattr(value, "__len__"):
        return int(value)
    return value + 0 if kind == "b" else value


def _add_all(values: list[Any]) -> Any:
    if any(type(value) is not Counter for value in values):
        return reduce(operator.add, values)
    # Their `+` copies all keys each time, and drops a count that is not above zero just then.
    tally: Counter[Any] = Counter()
    for value in values:
        tally.update(value)
    return tally


def _residuals(whole: int, floats: list[float]) -> tuple[Any, ...]:
    try:
        terms = [math.fsum(floats)]
        if math.isfinite(terms[0]):
            rest = [*floats, -terms[0]]
            while residual := math.fsum(rest):
                terms.append(residual)
                rest.append(-residual)
            return (whole, *terms) if whole else tuple(terms)
    except (OverflowError, ValueError):
        pass
    if strays := [value for value in floats if not math.isfinite(value)]:
        return (_stray_sum(strays),)
    # Only a partial sum overflowed. An int can hold the whole parts.
    return _residuals(whole + sum(map(int, floats)), [math.modf(value)[0] for value in floats])


def _stray_sum(strays: list[float]) -> float:
    """The sum of infinities and NaNs, with one NaN for all: its sign would show the order."""
    result = sum(strays)
    return math.nan if math.isnan(result) else result


def _over_one_denominator(values: Sequence[Any]) -> tuple[list[int], int]:
    ratios = [
        (int(value), 1) if hasattr(value, "__index__") else value.as_integer_ratio()
        for value in values
    ]
    common = math.lcm(*{denominator for _, denominator in ratios})
    return [numerator * (common // denominator) for numerator, denominator in ratios], common


def _quotient(numerator: int, denominator: int) -> float:
    try:
        return numerator / denominator
    except OverflowError:
        return math.inf if numerator > 0 else -math.inf


def spread(values: list[Any]) -> Spread:
    count = len(values)
    kinds = set(map(type, values))
    if not all(hasattr(k, "as_integer_ratio") or hasattr(k, "denominator") for k in kinds):
        return _pooled([(1, value, value * 0, None) for value in values])
    kind = _widest(kinds)
    try:
        numerators, denominator = _over_one_denominator(values)
    except (OverflowError, ValueError):
        return count, None, None, kind  # An infinity or a NaN.
    first, second = sum(numerators), sum(map(operator.mul, numerators, numerators))
    squares = Fraction(count * second - first * first, count * denominator * denominator)
    return count, Fraction(first, count * denominator), squares, kind


def merge_spreads(spreads: list[Spread]) -> Spread:
    if any(mean is None for _, mean, _, _ in spreads):
        return sum(each[0] for each in spreads), None, None, _widest({s[3] for s in spreads})
    return _pooled(spreads)


def _pooled(spreads: list[Spread]) -> Spread:
    """Chan's formula: exact on fractions, and stable on arrays."""
    count = sum(n for n, _, _, _ in spreads)
    mean = reduce(operator.add, (m * n for n, m, _, _ in spreads)) / count
    squares = reduce(operator.add, (s + (m - mean) ** 2 * n for n, m, s, _ in spreads))
    return count, mean, squares, _widest({kind for _, _, _, kind in spreads})


def _widest(kinds: set[Any]) -> type | None:
    """The type of a variance of these: ints give way to any other, and floats to none."""
    if None in kinds:
        return None
    others = {kind for kind in kinds if not hasattr(kind, "__index__")}
    return int if not others else others.pop() if others in ({Decimal}, {Fraction}) else float


def sample_variance(state: Spread) -> Any:
    count, _, squares, kind = state
    if count == 1:
        return None
    if squares is None:
        return Decimal("NaN") if kind is Decimal else math.nan
    variance = squares / (count - 1)
    if kind is Decimal:
        return Decimal(variance.numerator) / variance.denominator
    return _quotient(*variance.as_integer_ratio()) if kind in (int, float) else variance
