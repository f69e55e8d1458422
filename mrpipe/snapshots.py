"""Telling whether an object has changed, from its pickle before and after."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from mrpipe.pickling import dumps, loads

_ATOMS = frozenset({str, bytes, int, float, complex, bool, type(None)})


def is_frozen(value: object) -> bool:
    """Whether it is plain that `value` can never change."""
    return type(value) in _ATOMS or (type(value) is tuple and all(map(is_frozen, value)))


class Snapshot:
    """An object, and what it was."""

    def __init__(self, value: object) -> None:
        self.value = value
        self._pickle = dumps(value)

    def before(self) -> Any:
        return loads(self._pickle)

    def changed(self) -> bool:
        """
        >>> snapshot = Snapshot(tags := ["A"])
        >>> tags.append("b")
        >>> snapshot.changed(), snapshot.before()
        (True, ['A'])
        """
        try:
            now = dumps(self.value)
        except Exception:
            return True
        # Bytes alone could differ by a cache, or by which equal strings are one object.
        return now != self._pickle and not same(self.before(), loads(now))


def same(a: Any, b: Any) -> bool:
    """Equal in value, type and dict order, all the way down, even with no `__eq__` to ask.

    >>> same([float("nan")], [float("nan")]), same({"n": 1}, {"n": 1.0})
    (True, False)
    """
    pending, seen = [(a, b)], {}
    while pending:
        a, b = pending.pop()
        if a is b or (id(a), id(b)) in seen:
            continue
        if type(a) is not type(b):
            return False
        if type(a) in _ATOMS:
            if repr(a) != repr(b) if isinstance(a, float | complex) else a != b:
                return False
            continue
        seen[id(a), id(b)] = a, b
        if not isinstance(a, list | tuple | dict):
            with suppress(Exception):
                if a == b:
                    continue
        left, right = _parts(a), _parts(b)
        if len(left) != len(right):
            return False
        pending += zip(left, right)
    return True


def _parts(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else value
        return [*items, *getattr(value, "__dict__", {}).items()]
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # A function, which only cloudpickle can take apart.
        return [dumps(value)]
    return [_plain(part, type(value)) for part in recipe]


def _plain(part: Any, owner: type) -> Any:
    if isinstance(part, Iterator):
        return list(part)
    if type(part) is dict:
        cached = {k for k in part if isinstance(getattr(owner, str(k), None), cached_property)}
        return {name: value for name, value in part.items() if name not in cached} or None
    return part
