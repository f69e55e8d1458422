"""The quantiles and the approximate counts, against NumPy and against exact answers."""

import math
import pickle
import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrpipe import UsageError, folds
from tests.folds.test_folds import moderate, one_key, travelled
from tests.generated import exactly


def in_pieces(fold, values, size):
    starts = range(0, len(values), size)
    return fold.merge([travelled(fold.summarize(values[at : at + size])) for at in starts])


@given(st.lists(moderate | st.integers(-999, 999), min_size=1), st.floats(0, 1))
def test_a_quantile_is_numpys(values, q):
    assert folds.quantile(q)("k", values) == np.quantile(np.array(values, float), q)


@pytest.mark.parametrize("q", [0, 0.01, 0.5, 0.999, 1])
def test_an_approximate_quantile_is_within_one_percent_in_a_small_state(q):
    rng, fold = random.Random(0), folds.approx_quantile(q)
    values = [rng.choice([-1, 1, 1]) * rng.lognormvariate(0, 2) for _ in range(50_000)]
    state = in_pieces(fold, values, 7000)
    assert fold.finish(state) == fold("k", values)
    assert fold.finish(state) == pytest.approx(np.quantile(values, q), rel=0.01)
    doublings = {(value < 0, math.frexp(value)[1]) for value in values}
    assert len(state) <= 128 * len(doublings) < len(values) / 5


@pytest.mark.parametrize("count", [4096, 4097, 20_000, 170_000])
def test_an_approximate_count_is_within_two_percent_and_the_same_for_every_split(count):
    fold = folds.approx_distinct
    values = [n if n % 2 else f"user {n}" for n in range(count)]
    values += values[:3000]
    state = in_pieces(fold, values, count // 7)
    assert fold.finish(state) == pytest.approx(count, rel=0.02)
    assert fold.shortcut.results([values[::-1], [1, 1.0]]) == [fold.finish(state), 1]
    assert len(pickle.dumps(state)) < 66_000


def test_an_approximate_count_is_the_same_in_every_process(executor):
    values = [(f"user {n}", None) for n in range(6000)]
    assert one_key(folds.approx_distinct, values, executor) == folds.approx_distinct("k", values)


def test_an_approximate_count_takes_equal_values_as_one():
    noon = datetime(2026, 1, 1, 12, tzinfo=UTC)
    alike = [
        [1, 1.0, True, Decimal(1), np.int8(1), 1 + 0j],
        [0.5, Fraction(1, 2), Decimal("0.50"), np.float32(0.5)],
        [math.nan, float("nan"), np.float32("nan")],
        [noon, noon.astimezone(timezone(timedelta(hours=2)))],
        [("a", 2), ("a", 2.0)],
        ["1", np.str_("1")],
    ]
    values = [value for group in alike for value in group]
    assert folds.approx_distinct.finish(in_pieces(folds.approx_distinct, values, 1)) == len(alike)


@pytest.mark.parametrize(
    ("fold", "values", "expected"),
    [
        (folds.median, [4, 1, 3, 2] * 10, 2.5),
        (folds.median, [3, 1, 2] * 11, 2.0),
        (folds.median, [Decimal("0.1"), Decimal("0.2")] * 20, Decimal("0.15")),
        (folds.median, [timedelta(1), timedelta(2)] * 20, timedelta(1.5)),
        (folds.quantile(0.1), [1.0] * 40 + [math.nan], math.nan),
        (folds.count_distinct, [1, 1.0, None, "1"] * 10, 3),
        (folds.bottom(3, key=len), ["ccc", "b", "a", "dd"] * 10, ["b", "a", "b"]),
        (folds.bottom(2), [math.nan] * 40 + [5], [5, math.nan]),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_statistic_has_the_right_value(fold, values, expected, executor):
    assert exactly(one_key(fold, values, executor)) == exactly(expected)


@pytest.mark.parametrize(
    ("fold", "value", "fix"),
    [
        (folds.approx_quantile(0.5), timedelta(1), "use folds.quantile"),
        (folds.approx_quantile(0.5), 10**400, "use folds.quantile"),
        (folds.approx_distinct, range(3), "use folds.count_distinct"),
    ],
    ids=["timedelta", "huge", "range"],
)
def test_a_value_that_cannot_be_approximated_is_refused_with_the_exact_fold(fold, value, fix):
    with pytest.raises(UsageError, match=fix):
        fold("k", [value])
