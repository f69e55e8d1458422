"""Pickling blocks without a copy of the user's classes in each.

A class from `__main__` is pickled by value, with every global that its methods use. So the caller
numbers such classes as it meets them, a task carries them once, and blocks hold only the numbers.
A class of one of the user's modules goes by name. Tasks carry it too, so that its methods see the
caller's globals in whichever stage they are called.
"""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any

from mrpipe.code.pickling import Pickler, Unpickler, meeting
from mrpipe.code.users_code import is_users


class Classes:
    """The user's classes in one run. Only the caller's learns: a worker could not tell others."""

    def __init__(self, known: Iterable[tuple[int, type]] = (), learns: bool = True) -> None:
        self.known, self.learns = dict(known), learns
        self.numbers = {id(cls): number for number, cls in self.known.items()}
        self.programs: dict[object, Any] = {}  # What they reach, packed once for many tasks.

    def learn(self, cls: type) -> None:
        self.known[id(cls)] = cls
        self.numbers[id(cls)] = id(cls)

    def dumps(self, value: object) -> bytes:
        _Numbering(file := io.BytesIO(), self).dump(value)
        return file.getvalue()

    def loads(self, data: bytes) -> Any:
        unpickler = _Resolving(io.BytesIO(data))
        unpickler.classes = self
        return unpickler.load()

    def __reduce__(self) -> tuple[Any, ...]:
        if (met := meeting.get()) is not None:
            met.run_classes = self
        return Classes, (list(self.known.items()), False)


class _Numbering(Pickler):
    def __init__(self, file: io.BytesIO, classes: Classes) -> None:
        super().__init__(file)
        self.classes = classes

    def class_recipe(self, cls: type, recipe: Any) -> Any:
        by_name = recipe is NotImplemented
        if self.classes.learns and (not by_name or is_users(cls.__module__)):
            self.classes.learn(cls)
        number = None if by_name else self.classes.numbers.get(id(cls))
        return recipe if number is None else (_numbered, (number,))


class _Resolving(Unpickler):
    classes: Classes

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.classes.known.__getitem__ if found is _numbered else found


def _numbered(number: int) -> type:
    raise LookupError("A block can be opened only with its run's classes.")
