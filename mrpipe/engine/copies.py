"""Taking each record of an iterator as it was when it was yielded.

An iterator may clear or refill what it has yielded, as `iterparse` with `element.clear()` does.
Executors read ahead by different amounts, so each would see other values unless they are copied.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from mrpipe.code.introspection import ATOMS
from mrpipe.code.pickling import dumps_here, loads
from mrpipe.errors import UsageError
from mrpipe.plan.stages import Pair
from mrpipe.text import show

_IMMUTABLE = ATOMS | {date, datetime, timedelta, Decimal, range}
_CONTAINERS: list[Any] = [[], (), {}, {}.values(), {}.items(), range(0)]
_OF_CONTAINERS = set(map(type, map(iter, _CONTAINERS)))
_LARGE = 2**16
_SHORT = 256
_ALWAYS_LOOK = 64  # A large object that is the same in so many records is taken for a constant.


def as_they_were_yielded(records: Iterator[Pair], origin: Iterable[Any]) -> Iterator[Pair]:
    """The records with copies of their values, unless they come straight from a container.

    >>> def reusing(buffer=[0]):
    ...     for buffer[0] in range(2):
    ...         yield "key", buffer
    >>> list(as_they_were_yielded(records := reusing(), records))
    [('key', [0]), ('key', [1])]
    """
    return records if _reads_containers(origin) else _Copier().records(records)


def _reads_containers(iterator: Any) -> bool:
    if type(iterator) in (enumerate, zip):
        inner = iterator.__reduce__()[1]
        return all(_reads_containers(each) for each in inner if type(each) is not int)
    return type(iterator) in _OF_CONTAINERS


@dataclass
class _Shared:
    """A large object that may be in every record, so that copying it each time costs too much."""

    original: Any
    pickle: bytes
    copy: Any
    uses: int = 1

    def is_unchanged(self) -> bool:
        """After its first uses, it is looked at more and more seldom."""
        self.uses += 1
        if self.uses <= _ALWAYS_LOOK:
            return dumps_here(self.original) == self.pickle
        if self.uses.bit_count() == 1:
            self.verify()
        return True

    def verify(self) -> None:
        if self.uses > _ALWAYS_LOOK and dumps_here(self.original) != self.pickle:
            raise UsageError(
                f"The input yields one object, {show(self.original)}, in many records, and "
                "changes it in between. Yield a new object or a copy after each change."
            )


class _Copier:
    def __init__(self) -> None:
        self._shared: dict[int, _Shared] = {}  # Those of the last record that had any, by id.
        self._met: dict[int, _Shared] = {}

    def records(self, records: Iterable[Pair]) -> Iterator[Pair]:
        for key, value in records:
            yield key, value if type(value) in _IMMUTABLE else self._copy(value, depth=4)
            if self._met:
                self._forget(keep=self._met)
        self._forget(keep={})

    def _forget(self, keep: dict[int, _Shared]) -> None:
        for gone in self._shared.keys() - keep.keys():
            self._shared[gone].verify()
        self._shared, self._met = keep, {}

    def _copy(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in _IMMUTABLE:
            return value
        if kind not in (dict, list, tuple) or not depth or len(value) > _SHORT:
            return self._by_pickle(value)
        if _IMMUTABLE.issuperset(map(type, value.values() if kind is dict else value)):
            return kind(value)
        if kind is dict:
            return {name: self._copy(part, depth - 1) for name, part in value.items()}
        return kind([self._copy(part, depth - 1) for part in value])

    def _by_pickle(self, value: Any) -> Any:
        if (shared := self._shared.get(id(value))) and shared.is_unchanged():
            self._met[id(value)] = shared
            return shared.copy
        try:
            copy = loads(pickle := dumps_here(value))
        except Exception:  # If it ever has to travel, that will be reported.
            return value
        if len(pickle) > _LARGE:
            self._met[id(value)] = _Shared(value, pickle, copy)
        return copy
