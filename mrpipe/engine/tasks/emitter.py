"""Calling a mapper on each record, and gathering its pairs. These are the hottest loops.

Each loop checks the shape of a pair and the validity of its key as it goes. That is written out in
each of them, because a call for each pair would cost as much as the rest of the loop.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from inspect import CO_GENERATOR
from itertools import chain
from types import FunctionType, GeneratorType
from typing import Any

from mrpipe.engine.failures import Failed, caught
from mrpipe.engine.tasks.skipping import Skipper
from mrpipe.plan.keys import ALWAYS_VALID, check_key
from mrpipe.plan.stages import Map, Pair, as_pair, items_of, returns_value, with_side

_NO_PAIR: Any = object()


class Emitter:
    """Runs the mapper of one step, and knows which record is to blame for an exception."""

    def __init__(self, map: Map, step: int, skipper: Skipper) -> None:
        self.map, self.step, self.skipper = map, step, skipper
        self.side: str | None = None
        if getattr(map, "func", None) is with_side:
            self.side, self.map = map.args  # type: ignore[attr-defined]
        #: The key of the record that is being mapped.
        self.key: Any = None
        #: The pair at which `into_totals` stopped, because its value is not an int.
        self.not_an_int: Pair | None = None

    def pairs(self, records: Iterable[Pair]) -> Iterator[Any]:
        """All that the mapper emits for the records. One of the loops below must check it."""
        outputs = self._whole_outputs(records) if self.skipper.allowed else self._outputs(records)
        pairs = chain.from_iterable(outputs)
        return pairs if self.side is None else self._with_side(pairs)

    def checked(self, pairs: Iterable[Any]) -> Iterator[Pair]:
        """The pairs, as records for the next step."""
        pair = _NO_PAIR
        try:
            for pair in pairs:
                key, value = pair if type(pair) is tuple else as_pair(pair)
                if type(key) not in ALWAYS_VALID:
                    check_key(key)
                yield key, value
        except BaseException as error:
            raise self._blame(error, pair) from None

    def into_groups(self, pairs: Iterable[Any], groups: dict[Any, list[Any]]) -> Pair | None:
        """Add the pairs to `groups`, and return the last of them."""
        find, pair = groups.get, _NO_PAIR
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
        return None if pair is _NO_PAIR else pair

    def into_columns(self, pairs: Iterable[Any], keys: list[Any], values: list[Any]) -> Pair | None:
        """Add the pairs to two lists, and return the last of them."""
        pair = _NO_PAIR
        try:
            for pair in pairs:
                key, value = pair if type(pair) is tuple else as_pair(pair)
                if type(key) not in ALWAYS_VALID:
                    check_key(key)
                keys.append(key)
                values.append(value)
        except BaseException as error:
            raise self._blame(error, pair) from None
        return None if pair is _NO_PAIR else pair

    def beside_groups(
        self, pairs: Iterable[Any], groups: dict[Any, list[Any]]
    ) -> tuple[list[list[Any]], list[Any]]:
        """Each pair's list in `groups`, and each pair's value. The values are not added yet."""
        find, pair, lists, values = groups.get, _NO_PAIR, [], []
        try:
            for pair in pairs:
                key, value = pair if type(pair) is tuple else as_pair(pair)
                group = find(key)
                if group is None:
                    if type(key) not in ALWAYS_VALID:
                        check_key(key)
                    group = groups[key] = []
                lists.append(group)
                values.append(value)
        except BaseException as error:
            raise self._blame(error, pair) from None
        return lists, values

    def into_totals(
        self, pairs: Iterable[Any], totals: dict[Any, int], ones: bool, most: int | None
    ) -> bool:
        """Add the values, or `ones`, to `totals`, and stop with True when it has `most` keys.

        The first value that is not an int stops it too, and its pair is left in `not_an_int`.
        """
        find, pair, one = totals.get, _NO_PAIR, 1
        try:
            for pair in pairs:
                key, value = pair if type(pair) is tuple else as_pair(pair)
                if value is not one:  # The usual value needs neither test.
                    if ones:
                        value = 1
                    elif type(value) is not int:
                        self.not_an_int = pair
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

    def _outputs(self, records: Iterable[Pair]) -> Iterator[Iterable[Any]]:
        map, accepted = self.map, None
        usual = GeneratorType if _only_yields(map) else list  # What needs no further look.
        try:
            for self.key, value in records:
                try:
                    output = map(self.key, value)
                    if type(output) is usual:
                        pass
                    elif type(output) is not GeneratorType:
                        output = items_of(output)
                    # A generator's code needs a look only once, for a `return` with a value.
                    elif output.gi_code is not accepted:
                        given, output = output, items_of(output)
                        accepted = given.gi_code if given is output else None
                except BaseException as error:
                    raise self._blame(error) from None
                yield output
        except Exception as error:
            raise unreadable(error) from None

    def _whole_outputs(self, records: Iterable[Pair]) -> Iterator[list[Pair]]:
        """For `skip=`: a record's pairs are kept only once it has been mapped to its end."""
        map, skipper, new_counts = self.map, self.skipper, self.skipper.new_counts
        only_yields = _only_yields(map)
        try:
            for self.key, value in records:
                if new_counts:
                    skipper.keep_counts()
                try:
                    pairs: Any = map(self.key, value)
                    if type(pairs) is not list:
                        pairs = list(pairs if only_yields else items_of(pairs))
                    for pair in pairs:
                        key, _ = pair if type(pair) is tuple and len(pair) == 2 else as_pair(pair)
                        if type(key) not in ALWAYS_VALID:
                            check_key(key)
                except BaseException as error:
                    skipper.skip(error, self.step, self.key, value)
                else:
                    yield pairs
        except Exception as error:
            raise unreadable(error) from None

    def _with_side(self, pairs: Iterable[Any]) -> Iterator[Pair]:
        side = self.side
        for pair in pairs:
            key, value = pair if type(pair) is tuple and len(pair) == 2 else as_pair(pair)
            yield key, (side, value)

    def _blame(self, error: BaseException, pair: Any = _NO_PAIR) -> BaseException:
        """The failure of the current record. A malformed pair gets better words than Python's."""
        if isinstance(error, GeneratorExit) and error.__traceback__.tb_next is None:  # type: ignore[union-attr]
            return error  # One of the generators above is being closed.
        if pair is not _NO_PAIR and isinstance(error, TypeError | ValueError):
            try:
                check_key(as_pair(pair)[0])
            except (TypeError, ValueError) as clearer:
                error = clearer
                error.__context__ = None
        return self.skipper.failed(error, self.step, self.key)


def _only_yields(map: Any) -> bool:
    """Whether it is a generator function that returns no value."""
    code = map.__code__ if type(map) is FunctionType else None
    return code is not None and bool(code.co_flags & CO_GENERATOR) and not returns_value(code)


def unreadable(error: Exception) -> Failed:
    """What to raise when the input itself fails. A step's own failures are never an `Exception`."""
    return Failed(caught(error, "read"))
