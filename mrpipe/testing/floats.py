"""Finding and changing the floats in any value."""

from __future__ import annotations

import io
import math
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

#: Takes a float, and the relative size of the last place of its type.
Change = Callable[[float, float], float]


def nudged(seed: int, x: float, last_place: float) -> float:
    """`x` moved by up to three last places, as rounding might. Equal floats stay equal."""
    moved = x * (1 + (hash((x, seed)) // 11 % 7 - 3) * last_place)
    return moved if math.isfinite(moved) else x


def tamed(x: float, _: float) -> float:
    """`x` moved far from where floats overflow or underflow. Floats keep their order.

    >>> tamed(2.5, 0), 1e9 < tamed(1e200, 0) < tamed(1e300, 0) < 1e14
    (2.5, True)
    """
    edge = min(max(abs(x), 1e-9), 1e9)
    return math.copysign(edge * (abs(x) / edge) ** (1 / 64), x)


def floats_in(value: Any) -> list[float]:
    """Its floats that are finite and not zero.

    >>> floats_in({"a": [1, 2.5, 0.0]})
    [2.5]
    """
    found: list[float] = []
    with_floats(lambda x, _: found.append(x) or x, value)  # type: ignore[func-returns-value]
    return found


def with_floats(change: Change, value: Any) -> Any:
    """A copy with those floats changed. Pickle already knows the way to them in any object."""
    out = _FloatsAside(file := io.BytesIO(), 4)
    out.aside = []
    with suppress(Exception):
        out.dump(value)
        back = _FloatsBack(io.BytesIO(file.getvalue()))
        back.aside = [each if callable(each) else _changed(change, each) for each in out.aside]
        return back.load()
    return value


def _changed(change: Change, value: Any, last_place: float = sys.float_info.epsilon) -> Any:
    if type(value) is float:
        return change(value, last_place) if value and math.isfinite(value) else value
    if type(value) is complex:
        return complex(_changed(change, value.real), _changed(change, value.imag))
    numpy = sys.modules["numpy"]
    last_place, cells = float(numpy.finfo(value.dtype).eps), numpy.array(value, subok=True)
    cells.flat = [_changed(change, x, last_place) for x in numpy.asarray(value).ravel().tolist()]
    return cells if isinstance(value, numpy.ndarray) else cells[()]


class _FloatsAside(pickle.Pickler):
    aside: list[Any]

    def persistent_id(self, obj: Any) -> int | None:
        numpy = sys.modules.get("numpy")
        cells = numpy and isinstance(obj, numpy.ndarray | numpy.floating) and obj.dtype.kind == "f"
        if not (cells or type(obj) in (float, complex) or callable(obj)):  # A lambda has no pickle.
            return None
        self.aside.append(obj)
        return len(self.aside) - 1


class _FloatsBack(pickle.Unpickler):
    aside: list[Any]

    def persistent_load(self, number: int) -> Any:
        return self.aside[number]
