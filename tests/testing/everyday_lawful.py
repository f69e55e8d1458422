"""Correct jobs that do what everyday data work does."""

import cmath
import contextvars
import csv
import decimal
import enum
import functools
import hashlib
import heapq
import io
import ipaddress
import math
import random
import sqlite3
import statistics
import uuid
import warnings
from collections import Counter, defaultdict, namedtuple
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import PurePosixPath

from mrpipe import (
    Fold,
    cogroup,
    fanout,
    folds,
    iterate,
    join,
    map_batches,
    map_concurrent,
    map_values,
    mapper,
    mapreducer,
    per_worker,
    sort_by,
    take,
    using,
)
from tests.testing.bugs import ANY_ORDER, LINES, MARKS, numbered, same, together, total, words
from tests.testing.lawful import FLOAT_SUM, WEIGHTS

Grade = enum.Enum("Grade", "PASS FAIL")
Span = namedtuple("Span", "first last")
CURRENT = contextvars.ContextVar("current")
BUFFER = per_worker(io.StringIO)


@dataclass(frozen=True)
class Document:
    text: str

    @functools.cached_property
    def terms(self):
        return frozenset(self.text.split())


def compensated(values):
    running = error = 0.0
    for value in values:
        step = running + (value - error)
        running, error = step, (step - running) - (value - error)
    return running


def as_csv(row):
    BUFFER().seek(0)
    BUFFER().truncate()
    csv.writer(BUFFER()).writerow(row)
    return BUFFER().getvalue()


def connect():
    database = sqlite3.connect(":memory:")
    database.executescript("create table rates(n, rate); insert into rates values (50, 1.5)")
    return database


DATABASE = per_worker(connect)


def rate_of(mark):
    return DATABASE().execute("select rate from rates where n = ?", (mark,)).fetchone()


def with_context(mark):
    CURRENT.set(mark)
    return CURRENT.get() + 1


def to_three_digits(text):
    with decimal.localcontext(prec=3):
        return decimal.Decimal(text) / 7


def deprecated(mark):
    warnings.warn("marks are deprecated", DeprecationWarning, stacklevel=1)
    return mark


def drawn(_, entries):
    return heapq.nsmallest(2, (entry for some in entries for entry in some))


def nested_counts(_, tables):
    merged = defaultdict(Counter)
    for table in tables:
        for letter, counts in table.items():
            merged[letter].update(counts)
    return merged


def widest(_, spans):
    return Span(min(s.first for s in spans), max(s.last for s in spans))


def standardised(stats):
    middle, variance = stats["all"]["mean"], stats["all"]["variance"]
    return map_values(lambda x: (x - middle) / math.sqrt(variance or 1))


def product(_, values):
    return math.prod(values)


def newton(x):
    return (x + 2 / x) / 2


async def shouted(lines):
    return [line.upper() for line in lines]


STATS = mapreducer(together, folds.together(mean=folds.mean, variance=folds.variance))

# fmt: off
EVERYDAY_LAWFUL = {
    "a compensated sum": (
        mapreducer(together, Fold(compensated, compensated)), numbered(1e8, 0.1, -1e8, 0.3, 1e-3),
        {"model": lambda d: {"all": math.fsum(d.values())}}),
    "a buffer on each worker": (map_values(as_csv), numbered(["a", 1], ["b,c", 2])),
    "a database on each worker": (map_values(rate_of), MARKS),
    "a context variable that is set before it is read": (map_values(with_context), MARKS),
    "a local decimal context": (map_values(to_three_digits) | FLOAT_SUM, numbered("1", "22", "3")),
    "a mapper that warns": (map_values(deprecated), MARKS),
    "a cached property of the input": (
        map_values(lambda d: sorted(d.terms)), numbered(*map(Document, LINES.values()))),
    "a draw by priorities that are seeded from the key": (
        mapreducer(lambda k, m: [("all", [(random.Random(k).random(), m)])], drawn, drawn), MARKS,
        ANY_ORDER),
    "counters in a defaultdict": (
        mapreducer(lambda _, s: [(0, {w[0]: {w: 1}}) for w in s.split()], *[nested_counts] * 2),
        LINES, ANY_ORDER),
    "spans of dates by an enum": (
        mapreducer(lambda n, m: [(Grade.PASS if m > 55 else Grade.FAIL, Span(
            *[date(2024, 1, 1) + timedelta(n)] * 2))], widest, widest), MARKS, ANY_ORDER),
    "paths, addresses and named identifiers as keys": (
        mapper(lambda n, s: [(PurePosixPath(s), n), (ipaddress.ip_address(n), n),
                             (uuid.uuid5(uuid.NAMESPACE_URL, s), n)]), LINES),
    "standard scores from a side input": (
        using(standardised, stats=STATS) | FLOAT_SUM, WEIGHTS, ANY_ORDER),
    "a product of complex turns": (
        map_values(lambda x: cmath.exp(1j * x)) | mapreducer(together, product, product),
        numbered(0.5, math.pi, -0.5, math.pi / 2), ANY_ORDER),
    "a root that is refined until it settles": (
        iterate(map_values(newton), 50, until=lambda a, b: a == b), numbered(1.0, 30.0)),
    "a correlation against the standard library's": (
        mapreducer(lambda n, x: [("all", (n, x))], lambda _, v: statistics.correlation(*zip(*v))
                   if len(v) > 1 else None), numbered(0.1, 0.7, 0.2, 0.9), ANY_ORDER),
    "a sort by a digest": (
        sort_by(lambda _, s: hashlib.sha256(s.encode()).digest()) | take(2), LINES, ANY_ORDER),
    "slow calls in batches": (map_concurrent(shouted, batch=2) | map_batches(list, 2), LINES),
    "words that a lazy stop list lacks": (
        mapreducer(words, folds.sum) | join(numbered("to be") | mapreducer(words, total, total),
                                            how="anti"), LINES),
    "a fanout that feeds a cogroup": (
        fanout(a=map_values(abs), b=map_values(str)) | cogroup(a=same, b=same), MARKS),
    "sketches and quantiles": (
        mapreducer(together, folds.together(
            n=folds.approx_distinct, p=folds.approx_quantile(0.5), m=folds.median)), WEIGHTS,
        ANY_ORDER),
}
# fmt: on
