"""Jobs that are right one call at a time, and wrong on threads."""

import csv
import io
import random

from mrpipe import Fold, folds, map_batches, map_values, mapreducer
from tests.testing.bugs import LINES, MARKS, Bug, numbered, same, total

SCRATCH = []
BUFFER = io.StringIO()
RUNNING = 0


def reseeded(n):
    random.seed(n)
    return random.random()


def refilled(_, line):
    SCRATCH.clear()
    SCRATCH.extend(line.split())
    return [(word, 1) for word in SCRATCH]


def emptied_afterwards(values):
    SCRATCH.extend(values)
    result = [2 * value for value in SCRATCH]
    SCRATCH.clear()
    return result


def as_csv(row):
    BUFFER.seek(0)
    BUFFER.truncate()
    csv.writer(BUFFER).writerow(row)
    return BUFFER.getvalue()


def global_total(_, values):
    global RUNNING
    RUNNING = 0
    for value in values:
        RUNNING += value
    return RUNNING


def sum_of_scratch(values):
    SCRATCH[:] = values
    return sum(SCRATCH)


def reseeded_if_large(n):
    return reseeded(n) if n > 8 else n


class Parser:
    def __call__(self, line):
        self.words = line.split()
        return self.words[0]


# fmt: off
RACES = {
    "the global generator seeded from the record": Bug("threads", map_values(reseeded), MARKS, 2),
    "a seed and a draw on one line": Bug(
        "threads", map_values(lambda n: random.seed(n) or random.random()), MARKS, 2),
    "a seed that only late records reach": Bug(
        "threads", map_values(reseeded_if_large), numbered(*range(12)), 2),
    "a scratch list that is cleared and refilled": Bug(
        "threads", mapreducer(refilled, folds.sum), LINES, 2),
    "a scratch list that each batch leaves empty": Bug(
        "threads", map_batches(emptied_afterwards, 1), MARKS, 2),
    "a buffer that is cleared for each row": Bug(
        "threads", map_values(as_csv), numbered(["a", 1], ["b,c", 2]), 2),
    "an object that keeps its work in a field": Bug(
        "threads", map_values(Parser()), numbered("to be", "or not"), 2),
    "a reducer that adds up in a global": Bug("threads", mapreducer(same, global_total), MARKS, 2),
    "a combiner that adds up in a global": Bug(
        "threads", mapreducer(same, total, global_total), MARKS, 2),
    "a merge that uses a scratch list": Bug(
        "threads", mapreducer(same, Fold(sum, sum_of_scratch)), MARKS, 2),
}
# fmt: on
