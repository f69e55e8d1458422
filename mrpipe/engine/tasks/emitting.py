"""Calling the mapper on each record, and gathering its pairs. These are the hottest loops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from types import GeneratorType
from typing import Any

from mrpipe.code.pickled import Pickled
from mrpipe.engine import context
from mrpipe.engine.failures import Failed, caught
from mrpipe.engine.tasks.report import Report
from mrpipe.errors import ReadError, RuleError
from mrpipe.plan.keys import ALWAYS_VALID, check_key
from mrpipe.plan.stages import Map, Pair, as_pair, items_of, pairs_of

_NEVER_SKIPPED = (OSError, MemoryError, ReadError, RuleError)
_NONE: Any = object()


class Emitter:
    """Turns records into pairs, and knows which record is to blame for an exception."""

    def __init__(self, map: Map, report: Report, skip: int) -> None:
        self.map = map
        self.report = report
        self.skip = skip
        self.key: Any = None
        self.split: Pickled | None = None
        self.stray: Pair | None = None

    def outputs(self, records: Iterable[Pair]) -> Iterator[Iterable[Any]]:
        """What the mapper emits for each record, still unchecked: each `into_` loop checks it."""
        return self._whole(records) if self.skip else self._lazy(records)

    def into_groups(self, pairs: Iterable[Any], groups: dict[Any, list[Any]]) -> Pair | None:
        """Add the pairs to `groups`, and return the last of them."""
        find, pair = groups.get, _NONE
        try:
            for pair in pairs:
                key, value = pair if type(pair) is tuple else as_pair(pair)
                group = find(key)
                if group is not None:
                    group.append(value)
                else:
                    if type(key) not in ALWAYS_VALID:
                        check_key(key)
                    groups[key] = [value]
        except BaseException as error:
            raise self._blame(error, pair) from None
        return None if pair is _NONE else pair

    def into_columns(self, pairs: Iterable[Any], keys: list[Any], values: list[Any]) -> Pair | None:
        """Add the pairs to two lists, and return the last of them."""
        pair = _NONE
        try:
            for pair in pairs:
                key, value = pair if type(pair) is tuple else as_pair(pair)
                if type(key) not in ALWAYS_VALID:
                    check_key(key)
                keys.append(key)
                values.append(value)
        except BaseException as error:
            raise self._blame(error, pair) from None
        return None if pair is _NONE else pair

    def into_totals(
        self, pairs: Iterable[Any], totals: dict[Any, int], ones: bool, most: int | None
    ) -> bool:
        """Add the values, or `ones`, to `totals`, and stop with True when it has `most` keys.

        The first value that is no int stops it too, and its pair is left in `stray`.
        """
        find, pair, one = totals.get, _NONE, 1
        try:
            for pair in pairs:
                key, value = pair if type(pair) is tuple else as_pair(pair)
                if value is not one:  # The usual value needs neither test.
                    if ones:
                        value = 1
                    elif type(value) is not int:
                        self.stray = pair
                        break
                total = find(key)
                if total is not None:
                    totals[key] = total + value
                else:
                    if type(key) not in ALWAYS_VALID:
                        check_key(key)
                    totals[key] = value
                    if len(totals) == most:
                        return True
        except BaseException as error:
            raise self._blame(error, pair) from None
        return False

    def reject(self, key: Any, error: BaseException, phase: str = "read") -> None:
        """Leave a record out, or fail with it."""
        failure = caught(error, phase, key, split=self.split)
        skippable = isinstance(error, Exception) and not isinstance(error, _NEVER_SKIPPED)
        if not skippable or len(self.report.skipped) >= self.skip:
            raise Failed(failure)
        self.report.skipped.append(failure)

    def unreadable(self, error: BaseException) -> Failed:
        return Failed(caught(error, "read"))

    def _lazy(self, records: Iterable[Pair]) -> Iterator[Iterable[Any]]:
        map, count = self.map, 0
        try:
            for key, value in records:
                self.key = key
                count += 1
                try:
                    output = map(key, value)
                    if type(output) is not GeneratorType and type(output) is not list:
                        output = items_of(output)
                except BaseException as error:
                    raise self._blame(error) from None
                yield output
        except Exception as error:
            raise self.unreadable(error) from None
        self.report.records += count

    def _whole(self, records: Iterable[Pair]) -> Iterator[list[Pair]]:
        """For `skip=`: a record's pairs and counts are kept only once it has mapped to its end."""
        try:
            for key, value in records:
                self.key = key
                counts: context.Counters = {}
                counting = context.counters.set(counts)
                try:
                    pairs = list(pairs_of(self.map(key, value)))
                    for emitted, _ in pairs:
                        check_key(emitted)
                except BaseException as error:
                    self.reject(key, error, "map")
                    pairs = []  # It keeps its place in its split.
                else:
                    context.add_counters(self.report.counters, counts)
                    self.report.records += 1
                finally:
                    context.counters.reset(counting)
                yield pairs
        except Exception as error:
            raise self.unreadable(error) from None

    def _blame(self, error: BaseException, pair: Any = _NONE) -> Failed:
        """If the last pair was malformed, say so in better words than Python's."""
        if pair is not _NONE and isinstance(error, TypeError | ValueError):
            try:
                check_key(as_pair(pair)[0])
            except (TypeError, ValueError) as clearer:
                error = clearer
                error.__context__ = None
        return Failed(caught(error, "map", self.key, split=self.split))
