"""`sample` goes by the key and the seed alone."""

import os
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from ipaddress import ip_address
from itertools import combinations
from pathlib import PurePosixPath
from uuid import UUID

import numpy as np
import pytest

from mrpipe import InvalidKeyError, UsageError, sample
from tests.generated import AWKWARD_KEYS, Box, LikeOne

NOON = datetime(2020, 1, 1, 12, tzinfo=UTC)
KEYS = [
    *AWKWARD_KEYS, LikeOne(), NOON, NOON.astimezone(timezone(timedelta(hours=3))), time(3),
    datetime(2020, 2, 29), np.datetime64("2020-02-29"), timedelta(1), np.timedelta64(1, "D"),
    UUID(int=7), PurePosixPath("a/b"), ip_address("127.0.0.1"), 1 + 0j, 2j, np.int8(-1),
    np.float32(0.5), np.bool_(True), np.str_("red"), Decimal("inf"), 10**5000, range(3), int, len,
]  # fmt: skip


def draws(key):
    """For each of some seeds, whether the key is kept."""
    return "".join(str(len(sample(0.5, seed)({key: 0}))) for seed in range(24))


def test_equal_keys_are_kept_together():
    drawn = [(key, draws(key)) for key in KEYS]
    for (a, of_a), (b, of_b) in combinations(drawn, 2):
        assert of_a == of_b or {a} != {b}, (a, b)


def test_other_processes_keep_the_same_keys():
    code = f"from {__name__} import *; print(*map(draws, KEYS))"
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.split() == list(map(draws, KEYS))


def test_every_release_keeps_the_same_keys():
    keys = [7, "a", ("a.txt", 80), 0.5, None, b"a", date(2020, 2, 29)]
    assert [int(draws(key), 2) for key in keys] == [
        15741208,
        3994452,
        2446670,
        8374032,
        946924,
        6037566,
        6063676,
    ]


@pytest.mark.parametrize(
    "key",
    [
        int, str, Box, lambda n: ("logs/a.txt", 64 * n), lambda n: Fraction(n, 7),
        lambda n: UUID(int=n), lambda n: PurePosixPath(str(n)), ip_address,
        lambda n: NOON + timedelta(n), lambda n: np.datetime64(n, "ns"),
    ],
)  # fmt: skip
def test_samples_are_nested_and_as_even_as_coin_tosses(key):
    data = {key(n): n for n in range(2000)}
    tenth, half, other = (set(sample(*a)(data).values()) for a in [(0.1,), (0.5,), (0.5, 1)])
    assert tenth < half and 150 < len(tenth) < 250 and 900 < len(half) < 1100
    for unrelated in other, {n + 1 for n in half}, set(range(0, 2000, 2)):
        assert 420 < len(half & unrelated) < 580
    assert (sample(0)(data), sample(1)(data)) == ({}, data)


def test_bad_arguments_and_keys_are_refused():
    for arguments in (10,), (-0.1,), (float("nan"),), ("0.1",), (0.1, "a"):
        with pytest.raises(UsageError):
            sample(*arguments)
    with pytest.raises(InvalidKeyError):
        sample(0.5)({object(): 1})
