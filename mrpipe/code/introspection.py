"""Looking into any object: its fields, whether it can change, and what it holds."""

from __future__ import annotations

import io
from collections import deque
from collections.abc import Iterator, MappingView
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cached_property
from types import SimpleNamespace, UnionType
from typing import Any

import cloudpickle

ATOMS = frozenset({str, bytes, int, float, complex, bool, type(None)})
_BUFFERS = (io.StringIO, io.BytesIO)  # Iterators, but ones that hold all of their data.


def is_frozen(value: object) -> bool:
    """Whether it is plain that `value` can never change."""
    return type(value) in ATOMS or (type(value) is tuple and all(map(is_frozen, value)))


def is_cached(owner: object, name: object) -> bool:
    """Whether this field of `owner` is only the memory of a `cached_property`."""
    return isinstance(getattr(type(owner), str(name), None), cached_property)


def fields_of(value: object) -> dict[str, Any]:
    """The attributes in its `__dict__` and slots, whatever its class says to pickle."""
    state = object.__getstate__(value)
    parts = state if isinstance(state, tuple) else (state,)
    return {name: field for part in parts if part for name, field in part.items()}


def find_within(value: object, kinds: type | UnionType) -> list[Any]:
    """The instances of `kinds` that pickling `value` would meet.

    >>> find_within({"a": [1, {2}]}, set)
    [{2}]
    """
    found = []

    class Finder(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, obj: object) -> int | None:
            if not isinstance(obj, kinds):
                return None
            found.append(obj)
            return 0

    with suppress(Exception):  # What cannot be pickled is reported where it has to be.
        Finder(io.BytesIO(), protocol=5).dump(value)
    return found


def lazy_within(value: object) -> object:
    """An iterator, file or view in `value`, or in its containers and records, or else None."""
    pending, seen = [value], set()
    while pending:
        if is_frozen(item := pending.pop()) or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, Iterator | MappingView) and not isinstance(item, _BUFFERS):
            return item
        if isinstance(item, dict):
            pending += item.values()
        elif isinstance(item, list | tuple | deque):
            pending += item
        elif isinstance(item, SimpleNamespace) or is_dataclass(type(item)):
            pending += fields_of(item).values()
    return None
