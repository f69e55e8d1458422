"""A module of settings and state, for tests that patch it. It imports nothing slow."""

import time

RATE = 2
STARTED = time.time()
TOTALS = {}
SEEN = []


def priced(n):
    return n * RATE


def age(stamp):
    return STARTED - stamp


def share_so_far(key, values):
    TOTALS[key] = sum(values)
    return TOTALS[key] / sum(TOTALS.values())


def is_new(value):
    return remember(SEEN, value)


def remember(memory, value):
    return value not in memory and not memory.append(value)
