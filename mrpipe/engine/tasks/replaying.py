"""Pausing a pass, so that a join can find its matches by a shuffle, and then going on with it.

The first half of the pass stores a row for each record, and also for each failure. The second half
raises or skips those failures where it meets them. So errors, their notes and skipped records come
out as if the pass had never paused.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from mrpipe.engine.failures import Failed, Failure
from mrpipe.engine.tasks.emitter import Emitter, unreadable
from mrpipe.engine.tasks.skipping import Skipper
from mrpipe.plan.stages import Pair, Stage


class Pause(Stage):
    """Ends the first half. It gives rows of `(key, value, origin, split)` or `(failure, fatal)`."""


class Resume(Stage):
    """Begins the second half. It takes each row with its matches."""


class AlreadyRun(Stage):
    """Stands for a step of the first half, so that a failure can still name it by its position."""


def paused(step: int, skipper: Skipper, records: Iterable[Pair]) -> Iterator[Pair]:
    """The rows for these records and for the failures between them."""
    failures: list[Pair] = []

    def note(failure: Failure) -> None:
        if len(failures) >= skipper.allowed:  # Do not read on through nothing but bad lines.
            raise Failed(failure)
        failures.append((None, (failure, False)))

    skipper.on_skip = note
    try:
        for key, value in records:
            if failures:
                yield from failures
                failures.clear()
            yield None, (key, value, skipper.origin(step, key)[0], skipper.split)
    except Failed as failed:
        failures.append((None, (failed.failure, True)))
    except Exception as error:
        failures.append((None, (unreadable(error).failure, True)))
    yield from failures


def resumed(first: Emitter, matches: list[Any], rows: Iterable[Pair]) -> Iterator[Pair]:
    """The records again. While each one goes on, `matches` holds its matches."""
    skipper = first.skipper
    for _, (row, matches[:]) in rows:
        if len(row) == 4:
            key, value, first.key, skipper.split = row
            yield key, value
            continue
        failure, fatal = row
        failure = failure if failure.step is None else replace(failure, step=failure.step + 1)
        if fatal:
            raise Failed(failure)
        skipper.on_skip(failure)
