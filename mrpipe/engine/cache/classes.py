"""Pickling blocks that a later run can open.

A script's class and a bare `object()` cannot be imported, and a copy of one is not the same. So a
block holds a name for it, which each run gives to its own.
"""

from __future__ import annotations

import io
from itertools import count
from typing import Any

from mrpipe.code.classes import Classes
from mrpipe.code.digests import name_in_any_process
from mrpipe.code.markers import reduce_marker
from mrpipe.code.pickled import pickles
from mrpipe.code.pickling import Pickler, Unpickler
from mrpipe.code.places import address_of
from mrpipe.code.users_code import is_users


class NamedClasses(Classes):
    """The user's classes and markers in one run, by name. Only the caller's learns any."""

    known: dict[Any, Any]
    numbers: dict[int, Any]

    def learn(self, cls: object) -> None:
        if id(cls) not in self.numbers:
            names = (f"{name_in_any_process(cls)}#{number}" for number in count())
            name = next(name for name in names if name not in self.known)
            self.known[name], self.numbers[id(cls)] = cls, name

    def for_task(self) -> NamedClasses:
        return NamedClasses(list(self.known.items()), learns=False)

    def dumps(self, value: object) -> bytes:
        _Naming(file := io.BytesIO(), self).dump(value)
        return file.getvalue()

    def loads(self, data: bytes) -> Any:
        unpickler = _Resolving(io.BytesIO(data))
        unpickler.known = self.known
        return unpickler.load()

    def __reduce__(self) -> tuple[Any, ...]:
        return NamedClasses, *super().__reduce__()[1:]


def needs_a_name(value: object) -> bool:
    """Whether it is a marker, one of the user's classes, or a class that cannot be imported."""
    if not issubclass(type(value), type):
        return type(value) is object
    if value.__module__ == "__main__" or address_of(value):
        return is_users(value.__module__)
    return value.__module__ != "builtins" and pickles(value)  # Compiled code has some that do not.


class _Naming(Pickler):
    def __init__(self, file: io.BytesIO, classes: NamedClasses) -> None:
        super().__init__(file)
        self.classes = classes

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is object:
            return self._by_name(obj) or reduce_marker(obj)
        return super().reducer_override(obj)

    def class_recipe(self, cls: type, recipe: Any) -> Any:
        imported = recipe is NotImplemented
        named = (not imported or is_users(cls.__module__)) and self._by_name(cls)
        return named if named and not imported else recipe

    def _by_name(self, value: object) -> tuple[Any, ...] | None:
        if self.classes.learns:
            self.classes.learn(value)
        name = self.classes.numbers.get(id(value))
        return None if name is None else (_named, (name,))


class _Resolving(Unpickler):
    known: dict[Any, Any]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.known.__getitem__ if found is _named else found


def _named(name: str) -> Any:
    raise LookupError("A block can be opened only with its run's classes.")
