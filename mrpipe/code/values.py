"""The value of one variable on its way to a worker, whole or in parts."""

from __future__ import annotations

import io
import os
import pickle
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from mrpipe.code.content import Frames, buffers_into
from mrpipe.code.introspection import ATOMS
from mrpipe.code.pickling import CACHED, Pickler, Unpickler, dumps
from mrpipe.code.places import Address, Place, address_of
from mrpipe.code.reach import ABSENT, is_mock
from mrpipe.code.users_code import is_users


class Value(NamedTuple):
    """A worker whose own value is of this `kind` keeps it and sets its `parts`, if there are any.

    Otherwise it takes `data`: a pickle, the digest of a `Content`, or None for what has no pickle.
    With `parts` of `()`, the worker's own object stands for the caller's, as a lock does.
    """

    data: bytes | str | None
    kind: str = ""
    parts: tuple[tuple[bytes, Value], ...] | None = None


class ValuePickler(Pickler):
    """It names the functions that a worker has, and the objects that other variables hold."""

    def __init__(self, file: io.BytesIO, place_of: Callable[[object], Place | None]) -> None:
        self.buffers: list[memoryview] = []
        super().__init__(file, buffer_callback=buffers_into(self.buffers))
        self.place_of, self.met_own = place_of, False

    def reducer_override(self, obj: Any) -> Any:
        if is_mock(obj):  # Its copy would record the calls where nobody sees them.
            raise pickle.PicklingError("A mock cannot be pickled.")
        if isinstance(obj, FunctionType | CACHED):
            if (address := address_of(obj)) and address.layer:
                return _function_at, tuple(address)
        elif not isinstance(obj, type):
            if (place := self.place_of(obj)) is not None:
                return value_at, (*place.owner, place.key)
            if _is_file(obj):  # cloudpickle would send its text.
                raise pickle.PicklingError("An open file cannot be pickled.")
            self.met_own |= belongs_to_process(obj)
        return super().reducer_override(obj)


def pickle_value(value: object, place_of: Callable[[object], Place | None]) -> tuple[Frames, bool]:
    """Its pickle, and whether that holds something of which each process should keep its own."""
    if type(value) in ATOMS:
        return [pickle.dumps(value, 5)], False
    if type(value) is CodeType:
        return [_pickle_code(value, value.co_filename)], False
    pickler = ValuePickler(file := io.BytesIO(), place_of)
    pickler.dump(value)
    return [file.getvalue(), *pickler.buffers], pickler.met_own


def unpickle_value(frames: Frames, values: dict[Place, Any]) -> Any:
    """The inverse of `pickle_value`, given the values of the variables that came before."""

    class Resolving(Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            found = super().find_class(module, name)
            return (
                (lambda *at: values[Place(Address(*at[:3]), at[3])]) if found is value_at else found
            )

    return Resolving(io.BytesIO(frames[0]), buffers=frames[1:]).load()


def has_identity(value: object) -> bool:
    """Whether it can matter that two variables hold this one object, and not two copies."""
    kind = type(value)
    plain = kind in ATOMS or kind in (tuple, object) or value is ABSENT
    return not plain and not issubclass(kind, (type, ModuleType, FunctionType, CACHED))


def belongs_to_process(value: object) -> bool:
    """Copies of a random generator would give every worker the same numbers."""
    if isinstance(value, MethodType | BuiltinMethodType):
        value = value.__self__
    if isinstance(value, random.Random) or value is os.environ:
        return True
    return str(type(value).__module__).startswith("numpy.random")


def has_parts(value: object) -> bool:
    """Whether its items or fields can be set one by one. A library's object is left whole."""
    if issubclass(type(value), dict | list | tuple | SimpleNamespace):
        return True
    return not isinstance(value, type) and is_users(type(value).__module__)


def kind_of(value: Any) -> str:
    """What can be told about a value without its pickle.

    >>> kind_of([1, 2]), kind_of(kind_of)
    ('a list of 2', 'the function kind_of')
    """
    kind = type(value)
    if is_mock(value):
        return "a mock"
    if _is_file(value):
        reads = not value.closed and not value.writable()
        return f"the open file {getattr(value, 'name', '')}" if reads else "a file to write to"
    if kind is FunctionType:
        return f"the function {value.__code__.co_qualname}"
    if isinstance(value, type):
        return f"the class {value.__qualname__}"
    if isinstance(value, list | tuple):
        return f"a {kind.__name__} of {len(value)}"
    if kind.__module__ == "sqlite3" and kind.__name__ == "Connection":
        return f"a connection to {_database_of(value)}"
    return f"an object of the class {kind.__name__}"


def value_at(*place: object) -> Any:
    raise LookupError("A variable's value can be opened only with the variables before it.")


def _function_at(module: str, name: str, layer: int) -> Any:
    __import__(module)
    return Address(module, name, layer).find()


def _is_file(value: object) -> bool:
    return isinstance(value, io.IOBase) and type(value) not in (io.StringIO, io.BytesIO)


_databases: dict[int, str] = {}


def _database_of(connection: Any) -> str:
    """Only the thread that opened a connection may ask it, so the answer is remembered."""
    with suppress(sys.modules["sqlite3"].Error):
        cursor = connection.cursor()
        cursor.row_factory = None
        file = cursor.execute("PRAGMA database_list").fetchall()[0][2]
        _databases[id(connection)] = os.path.basename(os.fsdecode(file)) or "a database in memory"
    return _databases.get(id(connection), "")


@lru_cache(4096)
def _pickle_code(code: CodeType, file: str) -> bytes:
    return dumps(code)
