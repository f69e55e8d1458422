"""Rows as Arrow tables that hold the same values.

Left alone, Arrow reads `True` among floats as 1.0, a naive time among zoned ones as UTC, and a
string among bytes as bytes. So a column's kind is found and checked here first.

A kind is `None` (no value yet), a type, `Zoned`, `Digits`, `Exact`, `[kind]` or `{name: kind}`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from operator import attrgetter
from types import NoneType
from typing import Any, NamedTuple, TypeAlias

from mrpipe.errors import UsageError
from mrpipe.extras import require
from mrpipe.text import printable, show

Kind: TypeAlias = Any


class Zoned:
    """The kind of datetimes that have a time zone. Arrow holds them in UTC."""


class Digits(NamedTuple):
    """The kind of decimals: how many digits they need on each side of the point."""

    whole: int
    fraction: int


class Exact(NamedTuple):
    """The kind of a batch's column that only its own Arrow type can hold, such as a map."""

    type: Any


_ARROW_NAMES = {
    None: "null",
    bool: "bool",
    int: "int64",
    float: "float64",
    str: "string",
    bytes: "binary",
    date: "date32",
    datetime: "timestamp[us]",
    time: "time64[us]",
    timedelta: "duration[us]",
}
_MOST_DIGITS = 38
_INT_DIGITS = Digits(19, 0)
_MOST_SPARSE_CELLS = 2**25


def distinct_names(names: Iterable[str], argument: str) -> tuple[str, ...]:
    """The column names that a user gave as `argument`."""
    found = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else ()
    if not found or not all(isinstance(n, str) for n in found) or len(set(found)) < len(found):
        raise UsageError(f"{argument}= takes one or more distinct names, not {show(names)}.")
    return found


def kind_of(values: Sequence[Any]) -> Kind:
    """The kind of the first value that is not `None`, widened for the others where it can be.

    >>> kind_of([{"a": None}, {"a": 1, "b": ["x"]}, {"a": 0.5}])
    {'a': <class 'float'>, 'b': [<class 'str'>]}
    """
    first = next((value for value in values if value is not None), None)
    kind = type(first)
    if kind is dict:
        rows = [value for value in values if type(value) is dict]
        return {name: kind_of(column) for name, column in _columns(rows).items()}
    if kind is list:
        return [kind_of([item for value in values if type(value) is list for item in value])]
    types = set(map(type, values)) if kind in (int, Decimal) else set()
    if Decimal in types:
        finite = [value for value in values if type(value) is Decimal and value.is_finite()]
        whole = max((value.adjusted() + 1 for value in finite), default=0)
        fraction = max((-int(value.as_tuple().exponent) for value in finite), default=0)
        digits = Digits(max(whole, 1), max(fraction, 0))
        return widen(digits, int) if int in types else digits
    if float in types:
        return float
    if isinstance(first, datetime) and first.tzinfo:
        return Zoned
    return None if first is None else kind


def _columns(rows: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    """Each field's values, in time that follows the rows' size even if they share no field."""
    names = dict.fromkeys(chain.from_iterable(rows))
    if len(rows) * len(names) <= 2 * sum(map(len, rows)):
        return {name: [row.get(name) for row in rows] for name in names}
    columns = defaultdict(list)
    for name, value in chain.from_iterable(map(dict.items, rows)):
        columns[name].append(value)
    return columns


def _refuse_sparse(rows: Sequence[dict[str, Any] | None], fields: int) -> None:
    cells = len(rows) * fields
    if cells > _MOST_SPARSE_CELLS and cells > 100 * sum(map(len, filter(None, rows))):
        raise ValueError(f"they have {fields:,} field names, and nearly all cells would be null")


def widen(a: Kind, b: Kind) -> Kind:
    """The kind of one column followed by another.

    >>> widen({"x": int}, {"x": float, "y": None})
    {'x': <class 'float'>, 'y': None}
    """
    if isinstance(a, dict) and isinstance(b, dict):
        return {name: widen(a.get(name), b.get(name)) for name in a | b}
    if isinstance(a, list) and isinstance(b, list):
        return [widen(a[0], b[0])]
    if isinstance(a, Exact) or isinstance(b, Exact):
        return a if isinstance(a, Exact) else b
    if isinstance(a, Digits) or isinstance(b, Digits):
        digits = [_INT_DIGITS if kind is int else kind for kind in (a, b)]
        if all(isinstance(kind, Digits) for kind in digits):
            return Digits(*map(max, *digits))
    return b if a is None or (a, b) == (int, float) else a


def _check(values: Sequence[Any], kind: Kind) -> None:
    """Raise `ValueError` unless a column of this kind holds all the values as they are."""
    found = Decimal if isinstance(kind, Digits) else datetime if kind is Zoned else kind or NoneType
    found = type(kind) if isinstance(kind, dict | list) else found
    allowed = {NoneType, found, int} if found in (float, Decimal) else {NoneType, found}
    if strays := set(map(type, values)) - allowed:
        stray = next(value for value in values if type(value) in strays)
        raise ValueError(f"{show(stray)} is among values of type {found.__name__}")
    if found is Decimal and any(type(n) is int and not -(2**63) <= n < 2**63 for n in values):
        raise OverflowError  # As it is where no decimal stands beside it.
    if found not in (dict, list, datetime, time):
        return
    present = [value for value in values if value is not None]
    if found is list:
        _check(list(chain.from_iterable(present)), kind[0])
    elif found is dict:
        _refuse_sparse(values, len(kind))
        for name, inner in kind.items():
            _check([row.get(name) for row in present], inner)
    elif set(map(bool, map(attrgetter("tzinfo"), present))) - {kind is Zoned}:
        raise ValueError("only a column of datetimes can have time zones, and then all need one")


def arrow_type(kind: Kind) -> Any:
    """The Arrow type of a kind.

    >>> arrow_type([int])
    ListType(list<item: int64>)
    """
    pa = require("pyarrow", "tables")
    if isinstance(kind, dict):
        return pa.struct([(name, arrow_type(inner)) for name, inner in kind.items()])
    if isinstance(kind, list):
        return pa.list_(arrow_type(kind[0]))
    if isinstance(kind, Digits):
        fraction = min(kind.fraction, _MOST_DIGITS)
        return pa.decimal128(min(kind.whole + fraction, _MOST_DIGITS), fraction)
    if isinstance(kind, Exact):
        return kind.type
    if kind is Zoned:
        return pa.timestamp("us", "UTC")
    if kind not in _ARROW_NAMES:
        raise ValueError(f"Arrow has no type for a {kind.__name__}")
    return pa.type_for_alias(_ARROW_NAMES[kind])


def flat_kind(given: Any) -> Kind:
    """The kind of an Arrow type's values, if the type alone tells it. Otherwise it is `None`."""
    types = require("pyarrow", "tables").types
    if types.is_timestamp(given):
        return Zoned if given.tz else datetime
    tests = {
        bool: types.is_boolean(given),
        int: types.is_integer(given),
        float: types.is_float32(given) or types.is_float64(given),
        str: types.is_string(given) or types.is_large_string(given),
        bytes: types.is_binary(given),
        date: types.is_date32(given),
        time: types.is_time(given),
        timedelta: types.is_duration(given),
    }
    return next((kind for kind, passes in tests.items() if passes), None)


def cells(column: Any) -> list[Any]:
    """An Arrow column's values. Arrow's own `to_pylist` gives pandas periods as bare integers."""
    kind = column.type
    if "pandas.period" not in str(kind):
        return column.to_pylist()  # type: ignore[no-any-return]
    if require("pyarrow", "tables").types.is_dictionary(kind):
        return [cell for chunk in column.chunks for cell in cells(chunk.dictionary_decode())]
    if not hasattr(kind, "freq"):
        raise ValueError("a pandas Period is inside a list, a struct or a map")
    period, ordinals = require("pandas", "tables").Period, column.to_pylist()
    known = {n: period(ordinal=n, freq=kind.freq) for n in set(ordinals) - {None}}
    return list(map(known.get, ordinals))


def array(name: str, values: Sequence[Any], kind: Kind, check: bool = True) -> Any:
    """The column `name` as an Arrow array, or `ValueError`."""
    try:
        if isinstance(kind, Exact):
            return _unchanged(values, kind.type)
        if check:
            _check(values, kind)
        return require("pyarrow", "tables").array(values, arrow_type(kind))
    except (ValueError, TypeError, OverflowError) as error:
        cause = "a number is past 64 bits" if isinstance(error, OverflowError) else str(error)
        raise ValueError(f"in column {show(name)}, {printable(cause)}") from None


def _unchanged(values: Sequence[Any], given: Any) -> Any:
    """The values as an array of this Arrow type, or `ValueError` if that would change one."""
    with suppress(ValueError, TypeError, OverflowError):
        found = require("pyarrow", "tables").array(values, given)
        if found.to_pylist() == list(values):
            return found
    raise ValueError(f"a value does not fit the type {given}, which another batch has")


def table(rows: Sequence[dict[str, Any]], kinds: dict[str, Kind]) -> Any:
    """An Arrow table, or `ValueError`. A field that a row or a nested dict lacks is null.

    >>> table([{"n": 1}, {"n": None}], {"n": int}).to_pydict()
    {'n': [1, None]}
    """
    pa = require("pyarrow", "tables")
    if not kinds:
        return pa.table({"": pa.nulls(len(rows))}).select([])
    _refuse_sparse(rows, len(kinds))
    return pa.table(
        {name: array(name, [row.get(name) for row in rows], kind) for name, kind in kinds.items()}
    )


def present(arrow_table: Any, as_: str | None) -> Any:
    """The table as `.batches(as_)` gives it."""
    if as_ != "pandas":
        return arrow_table
    pd, types = require("pandas", "tables"), require("pyarrow", "tables").types

    def dtype(arrow_type: Any) -> Any:
        # NumPy's types would turn whole numbers into floats in a column that has a null.
        if types.is_integer(arrow_type):
            return pd.api.types.pandas_dtype(str(arrow_type).replace("u", "U").replace("i", "I"))
        if types.is_boolean(arrow_type):
            return pd.BooleanDtype()
        return pd.ArrowDtype(arrow_type) if types.is_nested(arrow_type) else None

    return arrow_table.to_pandas(types_mapper=dtype, ignore_metadata=True, use_threads=False)
