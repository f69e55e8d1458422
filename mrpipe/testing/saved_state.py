"""All that a job's functions could remember, saved so that it can be put back.

It follows the variables that the user's own code names: globals, closures, defaults, attributes and
caches. It is only ever restored in the checker's own processes.
"""

from __future__ import annotations

import dis
import sys
import threading
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from random import Random
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from mrpipe.code.introspection import fields_of, is_frozen
from mrpipe.code.pickling import CACHED
from mrpipe.code.users_code import is_users
from mrpipe.engine.context import PerWorker
from mrpipe.folds.fold import Fold
from mrpipe.jobs.job import Job
from mrpipe.plan.nodes import Node

_LARGEST = 5000  # A container with more items is a table to read, and too slow to put back.
_MOST_OBJECTS = 20_000
_HOLDERS = (Job, Node, Fold, SimpleNamespace, UserDict, UserList, ChainMap)
_ABSENT: Any = object()


class SavedState:
    """The state within reach of `root`, as it is now.

    >>> seen = set()
    >>> saved = SavedState(partial(set.add, seen))
    >>> seen.add("to")
    >>> saved.restore()
    >>> seen
    set()
    """

    def __init__(self, root: object) -> None:
        #: Whether the code mentions sets or hash(), so that more hash seeds are worth their time.
        self.uses_hashes = False
        #: An iterator cannot be put back.
        self.holds_iterator = False
        self._undo: list[Callable[[], object]] = []
        pending: deque[object] = deque([root])
        seen: dict[int, object] = {}
        while pending and len(seen) < _MOST_OBJECTS:
            if not is_frozen(value := pending.popleft()) and id(value) not in seen:
                seen[id(value)] = value
                with suppress(Exception):  # An object that will not be looked into is left alone.
                    pending.extend(self._save(value))

    def restore(self) -> None:
        for undo in self._undo:
            with suppress(Exception):
                undo()

    def _save(self, value: Any) -> Iterator[object]:
        """Note how to put `value` back, and yield what it holds."""
        self.uses_hashes |= isinstance(value, set | frozenset)
        self.holds_iterator |= isinstance(value, Iterator)
        if isinstance(value, FunctionType):
            yield from self._save_function(value)
        elif isinstance(value, CellType):
            self._undo.append(partial(setattr, value, "cell_contents", value.cell_contents))
            yield value.cell_contents
        elif isinstance(value, partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, MethodType | staticmethod | classmethod):
            yield from (value.__func__, getattr(value, "__self__", None))
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, CACHED):
            if is_users(value.__module__) and not value.cache_info().currsize:
                self._undo.append(value.cache_clear)
            yield value.__wrapped__
        elif isinstance(value, PerWorker):
            yield value()
        elif isinstance(value, type):
            if is_users(value.__module__):
                self._undo.append(partial(_reset_class, value, dict(vars(value))))
                yield from value.__bases__
                yield from (
                    x for name, x in vars(value).items() if not name.startswith("__dataclass")
                )
        elif not isinstance(value, ModuleType):
            yield from self._save_data(value)

    def _save_function(self, function: FunctionType) -> Iterator[object]:
        yield from (function.__closure__, vars(function))
        if not is_users(function.__globals__.get("__name__")):
            return
        yield from (function.__defaults__, function.__kwdefaults__)
        names, builds_sets = _mentions(function.__code__)
        self.uses_hashes |= builds_sets or not names.isdisjoint(
            {"set", "frozenset", "hash", "keys"}
        )
        spaces = [function.__globals__]
        for space in spaces:  # It grows by the user's modules that the function reaches into.
            saved = {name: space.get(name, _ABSENT) for name in names}
            self._undo.append(partial(_rebind, space, saved))
            for value in saved.values():
                if not isinstance(value, ModuleType):
                    yield value
                elif is_users(value.__name__) and all(vars(value) is not s for s in spaces):
                    spaces.append(vars(value))

    def _save_data(self, value: Any) -> Iterator[object]:
        numpy = sys.modules.get("numpy")
        if isinstance(value, dict | list | set | deque | bytearray):
            if len(value) <= _LARGEST:
                items = dict(value) if isinstance(value, dict) else list(value)
                self._undo.append(partial(_refill, value, items))
                yield from items.values() if isinstance(items, dict) else items
            yield getattr(value, "default_factory", None)
        elif isinstance(value, tuple):
            yield from value[:_LARGEST]
        elif isinstance(value, Random):
            self._undo.append(partial(value.setstate, value.getstate()))
        elif isinstance(value, threading.local):
            yield vars(value)
        elif numpy and isinstance(value, numpy.ndarray) and value.size <= _LARGEST:
            self._undo.append(partial(numpy.copyto, value, value.copy()))
        elif hasattr(type(value), "bit_generator"):  # A NumPy generator.
            bits = value.bit_generator
            self._undo.append(partial(setattr, bits, "state", bits.state))
        elif callable(value) and hasattr(value, "__self__"):  # Such as `seen.add`.
            yield value.__self__
        elif type(value).__module__.startswith("toolz"):
            yield from fields_of(value).values()
        if isinstance(value, _HOLDERS) or is_users(type(value).__module__):
            fields = fields_of(value)
            self._undo.append(partial(_reset_fields, value, fields))
            yield from (type(value), *fields.values())


@cache
def _mentions(code: CodeType) -> tuple[frozenset[str], bool]:
    """The names in this code and its inner functions, and whether any has a set display."""
    inner = [_mentions(each) for each in code.co_consts if isinstance(each, CodeType)]
    names = frozenset(code.co_names).union(*(names for names, _ in inner))
    displays = dis.opmap["BUILD_SET"] in code.co_code[::2] or frozenset in map(type, code.co_consts)
    return names, displays or any(builds for _, builds in inner)


def _refill(container: Any, items: Any) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in items.items():
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


def _rebind(space: dict[str, Any], saved: dict[str, Any]) -> None:
    for name, value in saved.items():
        if value is not _ABSENT:
            space[name] = value
        elif not isinstance(space.get(name), ModuleType):  # An import will not happen again.
            space.pop(name, None)


def _reset_class(cls: type, saved: dict[str, Any]) -> None:
    for name in vars(cls).keys() - saved.keys():
        delattr(cls, name)
    for name, value in saved.items():
        if vars(cls).get(name, _ABSENT) is not value:
            setattr(cls, name, value)


def _reset_fields(instance: object, saved: dict[str, Any]) -> None:
    for name in fields_of(instance).keys() - saved.keys():
        object.__delattr__(instance, name)
    for name, value in saved.items():
        object.__setattr__(instance, name, value)
