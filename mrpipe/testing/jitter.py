"""Moving the floats in any value by a rounding error, to see how far a job's answer follows."""

from __future__ import annotations

import io
import math
import pickle
import sys
from collections.abc import Callable
from typing import Any


class Jitter:
    """Moves every float by a few units in its last place, as another order of sums might.

    Odd seeds move floats away from zero and even ones towards it, and equal floats stay equal.
    With `spare_round`, floats such as 50.0 stay put: they are likelier limits than results. Half
    the seeds then take the least of steps, to land on the very float that another order gives.

    >>> 0 < Jitter(1, spare_round=False)({"weight": 0.1})["weight"] - 0.1 < 1e-15
    True
    """

    def __init__(self, seed: int, spare_round: bool) -> None:
        self.seed, self.spare_round = seed, spare_round
        #: The sizes of the least and greatest floats seen that are finite and not zero.
        self.least, self.greatest = math.inf, 0.0

    def __call__(self, value: Any) -> Any:
        if type(value) is float:
            return self._moved(value, sys.float_info.epsilon)
        if type(value) is complex:
            return complex(self(value.real), self(value.imag))
        if type(value) in (int, str):
            return value
        if not _is_float(value):
            return _with_floats(value, self)
        numpy = sys.modules["numpy"]
        unit, cells = float(numpy.finfo(value.dtype).eps), numpy.array(value, subok=True)
        cells.flat = [self._moved(x, unit) for x in numpy.asarray(value).ravel().tolist()]
        return cells if isinstance(value, numpy.ndarray) else cells[()]

    def _moved(self, x: float, unit: float) -> float:
        if not x or not math.isfinite(x):
            return x
        self.least, self.greatest = min(self.least, abs(x)), max(self.greatest, abs(x))
        if self.spare_round and abs(x) < 2**40 and (math.frexp(x)[0] * 2**16).is_integer():
            return x
        die = hash((x, self.seed // 2)) // 7 % 6
        units = die // 3 if self.spare_round and self.seed % 4 < 2 else 1 + die
        moved = x * (1 + (units if self.seed % 2 else -units) * unit)
        return moved if math.isfinite(moved) else x * (1 - units * unit)  # The largest float.


def floats_in(value: Any) -> list[Any]:
    """Its floats, complex numbers and arrays of floats.

    >>> floats_in({"a": [1, 2.5]})
    [2.5]
    """
    found: list[Any] = []
    _with_floats(value, found.append)
    return found


def _is_float(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray | numpy.floating):
        return bool(value.dtype.kind == "f")
    return type(value) in (float, complex)


def _with_floats(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy with each float changed. Pickle already knows the way to them in any object."""
    file = io.BytesIO()
    out = _FloatsAside(file, 4)
    out.aside = []
    try:
        out.dump(value)
        back = _FloatsBack(io.BytesIO(file.getvalue()))
        back.aside = [each if callable(each) else change(each) for each in out.aside]
        return back.load()
    except Exception:
        return value


class _FloatsAside(pickle.Pickler):
    aside: list[Any]

    def persistent_id(self, obj: Any) -> str | None:
        if not (_is_float(obj) or callable(obj)):  # A local class or function would not pickle.
            return None
        self.aside.append(obj)
        return str(len(self.aside) - 1)


class _FloatsBack(pickle.Unpickler):
    aside: list[Any]

    def persistent_load(self, number: str) -> Any:
        return self.aside[int(number)]
