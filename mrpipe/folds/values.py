"""What several stock folds ask about their values."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from itertools import chain
from types import NoneType
from typing import Any, TypeVar

from mrpipe.errors import UsageError
from mrpipe.text import show

V = TypeVar("V")

# Types whose values have no parts, are never NaN, and equal their pickled copies.
SIMPLE = frozenset({str, int, bool, bytes, NoneType, date, datetime, time, timedelta})
_TEXT = (str, bytes, bytearray)


def concatenate(lists: Iterable[Iterable[V]]) -> list[V]:
    return list(chain.from_iterable(lists))


def types_in(groups: Iterable[Iterable[Any]]) -> set[type]:
    """The types of the values of all groups."""
    return set(map(type, chain.from_iterable(groups)))


def numbers_in(values: list[Any]) -> tuple[list[Any], set[type]]:
    """The values other than `None`, and their types. Text is refused.

    >>> numbers_in([1, None, 2])
    ([1, 2], {<class 'int'>})
    """
    types = set(map(type, values))
    if NoneType in types:
        types.remove(NoneType)
        values = [value for value in values if value is not None]
    if not types <= {int, float} and any(issubclass(each, _TEXT) for each in types):
        text = next(value for value in values if isinstance(value, _TEXT))
        raise UsageError(
            f"This fold takes numbers, and {show(text)} is text. Give the column a type, as in "
            'read_csv(path, {"price": float}), or convert each value, as in folds.sum.of(float). '
            'To join text, write folds.collect.then("".join).'
        )
    return values, types


def is_nan(value: Any) -> bool:
    """Whether the value differs from itself, as every kind of NaN and `pandas.NaT` do."""
    try:
        return bool(value != value)
    except ArithmeticError:  # Decimal's signalling NaN refuses to be compared.
        return True
    except (TypeError, ValueError):  # The answer was pandas.NA or an array.
        return False


def has_no_rank(value: Any) -> bool:
    """Whether it is a NaN or `pandas.NA`."""
    return is_nan(value) or type(value).__name__ == "NAType"


def are_long(groups: list[list[Any]]) -> bool:
    """Whether the groups are so long that a few calls for each cost next to nothing."""
    return sum(map(len, groups)) > 100 * len(groups)


def compared_fields(value: Any) -> list[Any]:
    """The values of the fields by which a dataclass is compared."""
    return [getattr(value, field.name) for field in dataclasses.fields(value) if field.compare]
