"""More correct jobs, many of them with sorts, joins, batches and side inputs."""

import logging
import math
import re
import statistics
import time
import zlib
from collections import OrderedDict
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

from mrpipe import (
    Fold,
    concat,
    fanout,
    folds,
    iterate,
    join,
    map_batches,
    map_values,
    mapper,
    mapreducer,
    sample,
    sort_by,
    take,
    using,
)
from tests.testing.bugs import ANY_ORDER, LINES, MARKS, numbered, together, total, words
from tests.testing.lawful import FLOAT_SUM, WEIGHTS
from tests.testing.more_bugs import CITIES, ORDERS, moments


def pooled(states):
    count = sum(n for n, _, _ in states)
    middle = sum(n * m for n, m, _ in states) / count
    return count, middle, sum(s + n * (m - middle) ** 2 for n, m, s in states)


def log_sum(_, logs):
    top = max(logs)
    return top + math.log(sum(math.exp(x - top) for x in logs))


def doubled_in_place(values):
    values[:] = [2 * value for value in values]
    return values


def gaps_between(_, visits):
    return [b["at"] - a["at"] for a, b in pairwise(visits)]


PATTERNS = {}
RECENT = OrderedDict()
CALLS = 0


def count_matches(request):
    pattern, text = request
    if pattern not in PATTERNS:
        PATTERNS[pattern] = re.compile(pattern)
    return len(PATTERNS[pattern].findall(text))


def recent_checksum(line):
    RECENT[line] = RECENT.pop(line, None) or zlib.crc32(line.encode())
    if len(RECENT) > 2:
        RECENT.popitem(last=False)
    return RECENT[line]


def chatty(key, line):
    global CALLS
    CALLS += 1
    began = time.perf_counter()
    print(f"{key} \N{RIGHTWARDS ARROW} {line}")
    logging.getLogger(__name__).debug("call %d took %f", CALLS, time.perf_counter() - began)
    yield key, len(line)


def spread_rank(page, state):
    rank, links = state
    yield page, (0.0, links)
    for link in links:
        yield link, (rank / len(links), ())


def add_ranks(_, parts):
    return sum(rank for rank, _ in parts), sum((links for _, links in parts), ())


def errors_only(key, line):
    if line.startswith("ERROR"):
        print("found", key)
        yield key, line


def as_shares(whole):
    return map_values(lambda weight: weight / whole["all"])


LINKS = {"a": (0.25, ("b", "c", "d")), "b": (0.25, ("a", "c")), "c": (0.25, ("a",)),
         "d": (0.25, ("a", "b", "c"))}  # fmt: skip
BY_PARITY = mapreducer(lambda n, weight: [(n % 2, weight)], total, total)

# fmt: off
MORE_LAWFUL = {
    "a batch function that reuses its own list": (map_batches(doubled_in_place, 3), MARKS),
    "a left join on a field": (
        join(CITIES, on="city", how="left"), {**ORDERS, 2: {"city": None, "n": 3}}, ANY_ORDER),
    "a join with a lazy float total": (join(WEIGHTS | BY_PARITY), {0: "even", 1: "odd"}),
    "a top three with its ties broken": (
        mapreducer(words, folds.sum) | sort_by(lambda word, n: (-n, word)) | take(3), LINES,
        ANY_ORDER),
    "a ranking of float totals that tie but for rounding": (
        BY_PARITY | sort_by(lambda _, x: x) | take(1), numbered(0.1, 0.3, 0.2, 0.2, 0.3, 0.1)),
    "a bad record past a take": (map_values(int) | take(2), numbered("1", "2", "x")),
    "gaps between sorted visits": (
        mapreducer(together, gaps_between, order_by="at"),
        numbered({"at": 9}, {"at": 2}, {"at": 5}), ANY_ORDER),
    "shares of a float total from a side input": (
        using(as_shares, whole=FLOAT_SUM), WEIGHTS,
        {"holds": lambda d, r: not d or math.isclose(sum(r.values()), 1)}),
    "a sample of text keys": (sample(0.5, seed=3), dict.fromkeys("abcdefgh", 1), ANY_ORDER),
    "inputs that are put end to end": (
        mapreducer(words, folds.sum), concat(LINES, LINES | map_values(str.upper))),
    "a pooled variance of large, near floats": (
        mapreducer(together, Fold(moments, pooled, lambda s: s[2] / s[0])),
        numbered(1e9 + 0.1, 1e9 + 0.2, 1e9 + 0.4, 1e9 + 0.7),
        {"model": lambda d: {"all": statistics.pvariance(d.values())}}),
    **{f"a pooled variance of {count} times {x}": (
        mapreducer(together, Fold(moments, pooled, lambda s: s[2] / s[0])), numbered(*[x] * count),
        {"model": lambda d: {"all": statistics.pvariance(d.values())}})
       for x, count in [(0.1, 3), (0.1, 4), (3.3, 5)]},
    "a sum of logarithms": (
        mapreducer(together, log_sum, log_sum), numbered(-1000.5, -0.7, -0.69, -745.2, -3.0)),
    "a float total that is printed to the cent": (
        FLOAT_SUM | map_values("{:.2f}".format), numbered(0.1, 0.2, 0.305, 0.7, 1.1)),
    "ranks that flow for ten rounds": (
        iterate(mapreducer(spread_rank, add_ranks, add_ranks), 10), LINKS),
    "exact money and fractions": (
        fanout(money=map_values(Decimal) | FLOAT_SUM, exact=map_values(Fraction) | FLOAT_SUM),
        numbered("0.10", "0.2", "-0.30", "1e3"), ANY_ORDER),
    "compiled patterns kept by their text": (
        map_values(count_matches), numbered(("o", "to do"), ("t", "to do"), ("o", "or"))),
    "a cache that drops its oldest entry": (map_values(recent_checksum), LINES),
    "a mapper that counts, times, logs and prints": (mapper(chatty), LINES),
    "times with their zone": (
        map_values(lambda t: datetime.fromtimestamp(t, UTC).isoformat()), numbered(0, 1.7e9)),
    "a search that would print and emit, and finds nothing": (mapper(errors_only), LINES),
}
# fmt: on
