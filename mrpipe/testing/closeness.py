"""Where two values differ, and by how much, allowing for float rounding, NaN and arrays."""

from __future__ import annotations

import math
import sys
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from datetime import date
from decimal import Decimal
from enum import Enum
from numbers import Number
from types import FunctionType
from typing import Any

from mrpipe.code.introspection import fields_of, is_cached
from mrpipe.code.users_code import has_pickle_hooks, is_users

Path = tuple[Any, ...]
Gaps = dict[Path, float]

_Children = list[tuple[Any, Any, Any]]


def gaps(a: Any, b: Any, tolerance: float) -> Gaps:
    """Each place where they differ: by a distance if they hold floats there, or else by infinity.

    >>> gaps([0.1 + 0.2, math.nan, 1.0, "a"], [0.3, math.nan, 1.5, "b"], 1e-13)
    {(2,): 0.5, (3,): inf}
    """
    return {path: gap for path, gap, _, _ in differences(a, b, tolerance)}


def differences(a: Any, b: Any, tolerance: float) -> Iterator[tuple[Path, float, Any, Any]]:
    """Those places in order, each with its gap and what the two values hold there."""
    if isinstance(a, BaseException) and type(a) is type(b):  # Two runs that fail alike agree.
        return
    pending: _Children = [((), a, b)]
    seen = {}
    while pending:
        path, a, b = pending.pop()
        if a is b or (id(a), id(b)) in seen:
            continue
        if isinstance(a, Number) and isinstance(b, Number):
            if gap := _distance(a, b, tolerance):
                yield path, gap, a, b
        elif (children := _children(a, b, tolerance)) is None:
            yield path, math.inf, a, b
        elif children:
            seen[id(a), id(b)] = a, b
            pending += [(path if at is ... else (*path, at), x, y) for at, x, y in children[::-1]]


def _equal(a: Any, b: Any) -> bool:
    try:
        return bool(a == b)
    except Exception:
        return False


def _distance(a: Any, b: Any, tolerance: float) -> float:
    if _equal(a, b) or not (_equal(a, a) or _equal(b, b)):
        return 0
    if not (coarseness := max(_coarseness(a), _coarseness(b))):
        return math.inf
    try:
        if not type(a) is type(b) is Decimal:
            a, b = complex(a), complex(b)
        gap, size = float(abs(a - b)), float(max(abs(a), abs(b)))
    except (ArithmeticError, TypeError, ValueError):
        return math.inf
    if not math.isfinite(gap):
        return math.inf
    if tolerance and gap < sys.float_info.min:  # Floats this small have lost their digits.
        return 0
    # A half-precision float is coarse, but not so coarse that any two are close.
    return 0 if gap <= min(tolerance * coarseness, 0.01) * size else gap


def _coarseness(number: Any) -> float:
    """Its rounding error as a multiple of a float's, or 0 if it is exact."""
    if isinstance(number, float | complex):
        return 1
    if isinstance(number, Decimal):
        return 1e-9
    if getattr(getattr(number, "dtype", None), "kind", "") in ("f", "c"):
        return float(sys.modules["numpy"].finfo(number.dtype).eps) / sys.float_info.epsilon
    return 0


def _children(a: Any, b: Any, tolerance: float) -> _Children | None:
    """The parts that are left to compare, or None if the two differ as wholes.

    Each comes after its key or index. That is `...` for the same value in another form.
    """
    numpy = sys.modules.get("numpy")
    if numpy and (isinstance(a, numpy.ndarray) or isinstance(b, numpy.ndarray)):
        return _cells(numpy, a, b)
    if isinstance(a, OrderedDict) and isinstance(b, OrderedDict) and list(a) != list(b):
        return [(..., list(a.items()), list(b.items()))]
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        if a.keys() == b.keys():
            return [(key, value, b[key]) for key, value in a.items()]
        return [] if _equal(a, b) else _matched(list(a.items()), list(b.items()), tolerance)
    if isinstance(a, Set) and isinstance(b, Set):
        return _matched([x for x in a if x not in b], [y for y in b if y not in a], tolerance)
    for kind in (list, tuple, deque):
        if isinstance(a, kind) and isinstance(b, kind):
            return list(zip(range(len(a)), a, b)) if len(a) == len(b) else None
    if type(a).__module__.partition(".")[0] not in ("pandas", "scipy") and _equal(a, b):
        return []
    if type(a) is not type(b) or isinstance(a, str | bytes | type | date | Enum):
        return None
    if numpy and isinstance(a, numpy.bool_ | numpy.datetime64):
        return None
    return [(..., _parts(a), _parts(b))]


def _cells(numpy: Any, a: Any, b: Any) -> _Children | None:
    try:
        if numpy.ma.isMaskedArray(a) or numpy.ma.isMaskedArray(b):
            return [(..., a.tolist(), b.tolist())]
        a, b = numpy.asarray(a), numpy.asarray(b)
        if a.shape != b.shape:
            return None
        if a.dtype == object or b.dtype == object or a.dtype.names:
            return [(..., a.tolist(), b.tolist())]
        unequal = numpy.argwhere((a != b) & ((a == a) | (b == b)))
    except (AttributeError, TypeError, ValueError):
        return None
    return [(at[0] if len(at) == 1 else at, a[at], b[at]) for at in map(tuple, unequal.tolist())]


def _matched(left: list[Any], right: list[Any], tolerance: float) -> _Children | None:
    """Members that a set or dict cannot find in the other, such as NaN, may still pair off."""
    if len(left) != len(right):
        return None
    for x in left:
        place = next((i for i, y in enumerate(right) if not gaps(x, y, tolerance)), None)
        if place is None:
            return None
        del right[place]
    return []


def _parts(value: Any) -> Any:
    """What to compare in place of an object that has no `==`, or whose `==` allows no rounding."""
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    if library == "pandas" and hasattr(value, "axes"):
        return {"labels": [list(axis) for axis in value.axes], ...: value.to_numpy()}
    if library == "pyarrow" and hasattr(value, "to_pylist"):
        return value.to_pylist()
    if library == "scipy" and hasattr(value, "toarray"):
        return value.toarray()
    if isinstance(value, FunctionType):
        return value.__code__.co_code, value.__code__.co_consts, value.__defaults__
    if is_users(kind.__module__):
        with suppress(TypeError):
            if fields := dict(_compared(value)):
                return fields
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # Such as a lock, which has no value to compare.
        return None
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]


def _compared(value: Any) -> Iterator[tuple[str, Any]]:
    kind: Any = type(value)
    declared = getattr(kind, "__dataclass_fields__", {})
    # With no `==` to ask, a private field that the class leaves out of its pickle is a cache.
    private = kind.__eq__ is not object.__eq__ or not has_pickle_hooks(kind)
    for name, field in fields_of(value).items():
        wanted = declared[name].compare if name in declared else not is_cached(value, name)
        if wanted and (private or name[0] != "_"):
            yield name, field
