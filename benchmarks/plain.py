"""Each fold as it is written without mrpipe: a loop over pairs, and a way to merge two states."""

import math
import statistics
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Callable
from operator import add, iadd, ior, xor
from typing import Any, NamedTuple

from toolz import identity, valmap


class Accumulator(NamedTuple):
    """`loop(pairs)` gives a state for each key. The peers make one of a value with `start`."""

    loop: Callable[..., Any]
    merge: Callable[..., Any]
    start: Callable[..., Any] = identity
    finish: Callable[..., Any] = identity


def definition(map, reduce, records):
    """The five-line loop that says what a mapreducer means."""
    groups = defaultdict(list)
    for key, value in records:
        for k, v in map(key, value):
            groups[k].append(v)
    return {k: reduce(values) for k, values in groups.items()}


def grouped(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def _counts(pairs):
    counts = defaultdict(int)
    for key, _ in pairs:
        counts[key] += 1
    return counts


def _sums(pairs):
    sums = defaultdict(int)
    for key, value in pairs:
        sums[key] += value
    return sums


def _xors(pairs):
    bits = defaultdict(int)
    for key, value in pairs:
        bits[key] ^= value
    return bits


def _counts_and_sums(pairs):
    states = defaultdict([0, 0].copy)
    for key, value in pairs:
        state = states[key]
        state[0] += 1
        state[1] += value
    return states


def _moments(pairs):
    states = defaultdict([0, 0, 0].copy)
    for key, value in pairs:
        state = states[key]
        state[0] += 1
        state[1] += value
        state[2] += value * value
    return states


def _summaries(pairs):
    states = defaultdict([0, 0, math.inf, -math.inf].copy)
    for key, value in pairs:
        state = states[key]
        state[0] += 1
        state[1] += value
        if value < state[2]:
            state[2] = value
        if value > state[3]:
            state[3] = value
    return states


def _minima(pairs):
    best = {}
    for key, value in pairs:
        if key not in best or value < best[key]:
            best[key] = value
    return best


def _maxima(pairs):
    best = {}
    for key, value in pairs:
        if key not in best or value > best[key]:
            best[key] = value
    return best


def _firsts(pairs):
    firsts = {}
    for key, value in pairs:
        if key not in firsts:
            firsts[key] = value
    return firsts


def _three_largest(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        kept = groups[key]
        if len(kept) < 3 or value > kept[0]:
            insort(kept, value)
            del kept[:-3]
    return groups


def _three_smallest(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        kept = groups[key]
        if len(kept) < 3 or value < kept[-1]:
            insort(kept, value)
            del kept[3:]
    return groups


def _sets(pairs):
    groups = defaultdict(set)
    for key, value in pairs:
        groups[key].add(value)
    return groups


def _tallies(pairs):
    groups = defaultdict(dict)
    for key, value in pairs:
        tally = groups[key]
        tally[value] = tally.get(value, 0) + 1
    return groups


def _add_tallies(tally, other):
    for value, count in other.items():
        tally[value] = tally.get(value, 0) + count
    return tally


def lists(reduce):
    """For a reducer that needs all of a key's values."""
    return Accumulator(grouped, iadd, lambda value: [value], reduce)


COUNT = Accumulator(_counts, add, lambda _: 1)
SUM = Accumulator(_sums, add)
XOR = Accumulator(_xors, xor)
MIN = Accumulator(_minima, min)
MAX = Accumulator(_maxima, max)
FIRST = Accumulator(_firsts, lambda a, _: a)
LAST = Accumulator(dict, lambda _, b: b)
TOP = Accumulator(
    _three_largest, lambda a, b: sorted(a + b)[-3:], lambda v: [v], lambda kept: kept[::-1]
)
BOTTOM = Accumulator(_three_smallest, lambda a, b: sorted(a + b)[:3], lambda v: [v])
COUNT_DISTINCT = Accumulator(_sets, ior, lambda v: {v}, len)
FREQUENCIES = Accumulator(_tallies, _add_tallies, lambda v: {v: 1})
DISTINCT = FREQUENCIES._replace(finish=list)
MEAN = Accumulator(
    _counts_and_sums,
    lambda a, b: (a[0] + b[0], a[1] + b[1]),
    lambda v: (1, v),
    lambda s: s[1] / s[0],
)
VARIANCE = Accumulator(
    _moments,
    lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] + b[2]),
    lambda v: (1, v, v * v),
    lambda s: (s[2] - s[1] ** 2 / s[0]) / (s[0] - 1) if s[0] > 1 else None,
)
SUMMARY = Accumulator(
    _summaries,
    lambda a, b: (a[0] + b[0], a[1] + b[1], min(a[2], b[2]), max(a[3], b[3])),
    lambda v: (1, v, v, v),
    lambda s: {"n": s[0], "mean": s[1] / s[0], "low": s[2], "high": s[3]},
)


def variance(values):
    """In floats, since `statistics.variance` is many times slower."""
    mean, n = statistics.fmean(values), len(values)
    return sum((value - mean) ** 2 for value in values) / (n - 1) if n > 1 else None


def ninth_decile(values):
    values = sorted(values)
    low, fraction = divmod(0.9 * (len(values) - 1), 1)
    near = values[int(low) : int(low) + 2]
    return near[0] + fraction * (near[-1] - near[0])


def summary(values):
    n = len(values)
    return {"n": n, "mean": sum(values) / n, "low": min(values), "high": max(values)}


class Form(NamedTuple):
    """A job in the general form from which the peers' versions are made.

    `pairs(records)` gives keys and values for the accumulator. Without an accumulator it gives
    the rows to write. `inline(records)` gives the states, where one loop does both more quickly.
    `then(result)` is a last step, which runs in the caller.
    """

    pairs: Callable[..., Any]
    accumulator: Accumulator | None = None
    inline: Callable[..., Any] | None = None
    rounds: int = 1
    then: Callable[..., Any] = identity

    def states(self, records):
        return self.inline(records) if self.inline else self.accumulator.loop(self.pairs(records))

    def finished(self, states):
        finish = self.accumulator.finish
        return self.then(states if finish is identity else valmap(finish, states))

    def __call__(self, records):
        """The plain loop."""
        if self.accumulator is None:
            return self.pairs(records)
        return self.finished(self.states(records))


def counted(keys):
    """The form of a count of `keys(records)`."""
    return Form(
        lambda rows: ((key, 1) for key in keys(rows)), SUM, lambda rows: Counter(keys(rows))
    )
