"""Jobs that each break a rule, in the ways that everyday data work does."""

import base64
import bisect
import contextvars
import copy
import itertools
import json
import random
import sys
import tempfile
from array import array
from collections import Counter, deque
from datetime import datetime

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
    using,
)
from tests.testing.bugs import ANY_ORDER, LINES, MARKS, Bug, numbered, same, together, total, words

DEFAULTS = {"tags": [], "lang": "en"}
LANGUAGE = contextvars.ContextVar("language", default="en")


def with_defaults(tag):
    page = copy.copy(DEFAULTS)
    page["tags"].append(tag)
    return page


def in_language(line):
    if line.startswith("#"):
        LANGUAGE.set(line[1:])
    return LANGUAGE.get(), line


def smoothed(mark, window=deque(maxlen=2)):  # noqa: B006
    window.append(mark)
    return sum(window) / len(window)


class Invoice:
    issued = array("i", [0])

    @classmethod
    def numbered(cls, amount):
        cls.issued[0] += 1
        return cls.issued[0], amount


def spread(_, values):
    return max(values) - min(values)


def capped(_, amounts):
    return max(sum(amounts), 0)


def rounded_total(_, amounts):
    return round(sum(amounts), 6)


def merged_sorted(_, lists):
    first, *rest = lists
    for value in itertools.chain(*rest):
        bisect.insort(first, value)
    return first


def padded(lines):
    return [line.ljust(max(map(len, lines))) for line in lines]


def windows(key, line):
    window = deque(maxlen=2)
    for word in line.split():
        window.append(word)
        yield key, window


def depth_first(node):
    pending = [node]
    while pending:
        pending += {"a": "b", "b": "a"}.get(pending.pop(), "")
    return node


def strict(line):
    return int(line) if line.isdigit() else sys.exit("bad line")


def scratch_name(_):
    with tempfile.NamedTemporaryFile() as file:
        return file.name


def numbered_words(counts):
    return map_values(lambda line: [list(set(counts)).index(word) for word in line.split()])


async def jittered(mark):
    return mark * random.uniform(0.999999, 1.000001)


def halved(_, values):
    return sum(values) / 2


TICKETS = per_worker(itertools.count)
ONE_DAY = numbered("2024-03-10 08:00", "2024-03-11 09:30")

# fmt: off
EVERYDAY_BUGS = {
    "a shallow copy of shared defaults": Bug(
        "changed-after-emit", map_values(with_defaults), numbered("a", "b", "c"), 2),
    "a header line kept in a context variable": Bug(
        "hidden-state", map_values(in_language), numbered("one", "#fr", "deux"), 2),
    "a moving average in a default argument": Bug("hidden-state", map_values(smoothed), MARKS, 2),
    "invoice numbers in a class's array": Bug(
        "hidden-state", map_values(Invoice.numbered), MARKS, 1),
    "tickets from each worker's own counter": Bug(
        "hidden-state", map_values(lambda _: next(TICKETS())), MARKS, 1),
    "a range of ranges": Bug("combiner", mapreducer(together, spread, spread), MARKS, 2),
    "a balance that is kept above zero too early": Bug(
        "combiner", mapreducer(together, capped, capped), numbered(5.5, -2.25, 1.0), 2),
    "partial sums that are rounded to six places": Bug(
        "combiner", mapreducer(together, rounded_total, rounded_total),
        numbered(1 / 3, 1 / 3, 1 / 3, 1 / 7), 2),
    "a distinct count that adds its pieces": Bug(
        "fold", fanout(n=mapreducer(together, folds.count),
                       kinds=mapreducer(together, Fold(lambda v: len(set(v)), sum))),
        numbered("a", "b", "a"), 2),
    "an unlawful combiner in a loop": Bug(
        "combiner", iterate(mapreducer(same, total, halved), 2), MARKS, 1),
    "sorted lists that are merged into the first": Bug(
        "changed-input", mapreducer(together, merged_sorted), numbered([1, 4], [2], [3]), 2),
    "lines that are padded to their batch's longest": Bug(
        "batch", map_batches(padded, 8), numbered("a", "bbb", "cc"), 2),
    "one sliding window that is emitted again and again": Bug(
        "changed-after-emit", mapper(windows), LINES, 1),
    "a walk round a cycle": Bug(
        "stuck", map_values(depth_first), numbered("c", "a"), 1, {"timeout": 0.3}),
    "an exit in one side of a cogroup": Bug(
        "crash", cogroup(a=same, b=lambda key, line: [(key, strict(line))]),
        {"a": MARKS, "b": numbered("1", "x")}, 1),
    "the name of a temporary file": Bug("nondeterministic", map_values(scratch_name), MARKS, 1),
    "a slow call with one part in a million of noise": Bug(
        "nondeterministic", map_concurrent(jittered) | mapreducer(together, total, total),
        MARKS, 1),
    "local times as seconds in a join key": Bug(
        "process", join({1710057600: "launch"}, on=lambda t: datetime.fromisoformat(t).timestamp(),
                        how="left"), ONE_DAY, 1),
    "word numbers from a side input's set": Bug(
        "process", using(numbered_words, counts=mapreducer(words, folds.sum)), LINES, 1),
    "a digest of a dict in the order of its input": Bug(
        "order", sort_by(lambda _, line: 0) | mapreducer(
            together, lambda _, lines: base64.b64encode(json.dumps(Counter(lines)).encode())),
        LINES, 2, ANY_ORDER),
}
# fmt: on
