"""Hypothesis strategies for valid but awkward inputs.

Hypothesis is imported only when one is made, since workers import this module to unpickle keys.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from fractions import Fraction
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from mrpipe.errors import UsageError
from mrpipe.text import show

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

V = TypeVar("V")


class Point(NamedTuple):
    x: Any
    y: Any


@dataclass(frozen=True)
class Label:
    name: Any


class Suit(Enum):
    HEARTS = 1
    SPADES = 2


class Level(IntEnum):
    LOW = 1


class Colour(StrEnum):
    RED = "red"


def spellings() -> list[list[Any]]:
    """Families of keys. Those of one family are equal, and differ in type, `repr` or pickle."""
    noon = datetime(2000, 1, 1, 12, tzinfo=UTC)
    one: list[Any] = [1, 1.0, True, Level.LOW, 1 + 0j]
    half, red = [0.5, Fraction(1, 2)], ["red", Colour.RED]
    with suppress(ImportError):
        import numpy

        one += [numpy.int64(1), numpy.float32(1), numpy.True_]
        half += [numpy.float64(0.5)]
        red += [numpy.str_("red")]
    return [
        one,
        half,
        red,
        # No NumPy integer may equal a Decimal here: comparing the two raises.
        [0, 0.0, -0.0, False, Decimal(0)],
        [0.25, Decimal("0.25"), Decimal("0.250"), Fraction(1, 4)],
        [2**70, 2.0**70],
        [("red", None), Point("red", None), (Colour.RED, None)],
        [frozenset([0, 8, "red"]), frozenset([8, 0.0, Colour.RED])],
        [Label(1), Label(1.0)],
        [noon, noon.astimezone(timezone(timedelta(hours=2)))],
        *([key] for key in (None, "", "1", b"red", -1, -2, (), float("inf"), date(2000, 1, 1))),
        *([suit] for suit in Suit),
    ]


@cache
def keys() -> SearchStrategy[Any]:
    """Valid keys that are mixed, unorderable, nested, and often equal but of different types.

    >>> from hypothesis import given, settings
    >>> @settings(database=None)
    ... @given(keys())
    ... def test_a_key_is_found_again(key):
    ...     assert key in {key}
    >>> test_a_key_is_found_again()
    """
    from hypothesis import strategies as st

    families = spellings()
    any_of = st.sampled_from([key for family in families for key in family])
    # The second and later spellings of a few families, so that equal keys meet in small inputs.
    clashing = st.sampled_from([key for family in families[:3] for key in family[1:]])
    atoms = st.one_of(any_of, clashing, st.integers(), st.text(max_size=3))

    def nested(inner: SearchStrategy[Any]) -> SearchStrategy[Any]:
        return st.one_of(
            st.lists(inner, max_size=3).map(tuple),
            st.frozensets(inner, max_size=3),
            st.builds(Point, inner, inner),
            st.builds(Label, inner),
        )

    deep = nested(st.one_of(any_of, nested(any_of)))
    return st.integers(0, 4).flatmap(lambda n: deep if n == 4 else atoms)


def datasets(
    values: SearchStrategy[V], *, min_size: int = 0, max_size: int = 30
) -> SearchStrategy[dict[Any, V]]:
    """Dicts from `keys()` to `values`, to give to `check` or to `@given`.

    >>> from hypothesis import given, settings, strategies as st
    >>> @settings(database=None)
    ... @given(datasets(st.integers(), max_size=3))
    ... def test_there_are_few_records(data):
    ...     assert len(data) <= 3
    >>> test_there_are_few_records()
    """
    from hypothesis import strategies as st

    if not isinstance(values, st.SearchStrategy):
        raise UsageError(
            f"datasets takes a strategy for the values, such as st.text(), not {show(values)}."
        )
    return st.dictionaries(keys(), values, min_size=min_size, max_size=max_size)
