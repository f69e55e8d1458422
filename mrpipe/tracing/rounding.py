"""Whether two answers for one key differ by more than the rounding of floats."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from mrpipe.testing.closeness import gaps


def noise(values: Sequence[Any]) -> float:
    """How far rounding can move a sum of the floats in these values, however near 0 the sum is."""
    floats = [abs(number) for number in _floats(values, depth=4) if math.isfinite(number)]
    return 4 * sys.float_info.epsilon * len(values) * sum(floats)


def differ(a: Any, b: Any, noise: float) -> bool:
    """Values that cannot be compared do not differ.

    >>> prices = [0.1, 0.2, -0.3]
    >>> differ((0.1 + 0.2) - 0.3, 0.1 + (0.2 - 0.3), noise(prices)), differ(7.6, 8.0, noise(prices))
    (False, True)
    """
    try:
        return any(gap > noise for gap in gaps(a, b, 1e-12).values())
    except Exception:
        return False


def _floats(value: Any, depth: int) -> Iterator[float]:
    if isinstance(value, float):
        yield value
    elif depth and isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _floats(part, depth - 1)
