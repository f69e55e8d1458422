"""A record as an export's row, made only of the plain types that the format holds."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from mrpipe.text import show

# A subclass is written as its base type. `datetime` precedes `date`, of which it is one.
_BASES: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes.__bytes__,
    Decimal: Decimal,
    datetime: lambda moment: datetime.combine(moment.date(), moment.timetz()),
    date: lambda day: date.fromordinal(day.toordinal()),
    time: lambda clock: datetime.combine(date.min, clock).timetz(),
    timedelta: lambda span: timedelta(span.days, span.seconds, span.microseconds),
    list: list,
    tuple: list,
    Mapping: dict,
}


class Holds(NamedTuple):
    """What a format can hold, beside `None`."""

    types: set[type]
    nan: bool = True
    empty_dicts: bool = True


def row(key: Any, value: Any, holds: Holds) -> dict[str, Any]:
    """The columns `key` and `value`, or `key` and a dict's fields. Else `ValueError`.

    >>> row((1, 2), {"n": 3}, Holds({str, int, list}))
    {'key': [1, 2], 'n': 3}
    """
    if not isinstance(value, (dict, Mapping)):
        return {"key": _plain(key, holds), "value": _plain(value, holds)}
    if "key" in value:
        raise ValueError("its value has a field named 'key', which is the key's own column")
    return {"key": _plain(key, holds), **_fields(value, holds)}


def _fields(value: Mapping[Any, Any], holds: Holds) -> dict[str, Any]:
    fields = {}
    for name, item in value.items():
        if type(name) is not str or not name.isascii():
            if not isinstance(name, str):
                raise ValueError(f"the field name {show(name)} is not a string")
            name = _plain(name, holds)
        fields[name] = _plain(item, holds)
    return fields


def _plain(value: Any, holds: Holds) -> Any:
    kind = type(value)
    if value is None:
        return None
    if kind not in holds.types:
        base = _base(value)
        if type(base) not in holds.types:
            raise ValueError(f"the format has no {kind.__name__}, such as {show(value)}")
        value, kind = base, type(base)
    if kind is str and not value.isascii():
        value.encode()  # A lone surrogate raises.
    elif kind is float and not holds.nan and not math.isfinite(value):
        raise ValueError(f"the format has no {value}")
    elif kind is list:
        return [_plain(item, holds) for item in value]
    elif kind is dict:
        if not value and not holds.empty_dicts:
            raise ValueError("the format has no empty dict")
        return _fields(value, holds)
    return value


def _base(value: Any) -> Any:
    """An equal value of a builtin type, or the value itself if there is none."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic | numpy.ndarray) and value.dtype.kind in "biufUO":
        return value.tolist()
    for base, convert in _BASES.items():
        if isinstance(value, base):
            plain = convert(value)
            # pandas' times have nanoseconds, and NaT is a datetime.
            return value if isinstance(value, datetime | timedelta) and plain != value else plain
    return value
