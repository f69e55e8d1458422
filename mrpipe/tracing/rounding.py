"""Whether two answers for one key differ by more than the rounding of floats."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from mrpipe.testing.closeness import differences, gaps
from mrpipe.testing.floats import nudged, with_floats

_NUDGES, _SAFETY = 8, 16


def noise(values: Sequence[Any]) -> float:
    """How far rounding can move a sum of the floats in these values, however near 0 the sum is."""
    floats = [abs(number) for number in _floats(values, depth=4) if math.isfinite(number)]
    return 4 * sys.float_info.epsilon * len(values) * sum(floats)


def measured_noise(reduce: Callable[[Any], Any], values: list[Any], result: Any) -> float:
    """How far rounding can move this result, judged by moving the last places of its values."""
    moves = [0.0]
    for seed in range(_NUDGES):
        with suppress(Exception):
            moves += gaps(result, reduce(with_floats(partial(nudged, seed), values)), 0).values()
    return _SAFETY * max(filter(math.isfinite, moves))


def difference(a: Any, b: Any, noise: float) -> tuple[Any, Any] | None:
    """The first parts of the two that differ. Values that cannot be compared do not differ.

    >>> rounding = noise([0.1, 0.2, -0.3])
    >>> difference([(0.1 + 0.2) - 0.3, 7.6], [0.1 + (0.2 - 0.3), 8.0], rounding)
    (7.6, 8.0)
    """
    try:
        return next(((x, y) for _, gap, x, y in differences(a, b, 1e-12) if gap > noise), None)
    except Exception:
        return None


def _floats(value: Any, depth: int) -> Iterator[float]:
    if isinstance(value, float):
        yield value
    elif depth and isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _floats(part, depth - 1)
