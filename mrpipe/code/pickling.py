"""Functions and data as cloudpickle bytes.

cloudpickle sends a class from `__main__` by value, and knows it again when it comes home. But it
then overwrites the class's methods with the travelled copies, whose globals are frozen. So `dumps`
notes which classes were defined in this process, and `loads` leaves those alone.
"""

from __future__ import annotations

import io
import os
import pickle
import sys
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from types import CodeType, FunctionType
from typing import IO, Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import cloudpickle

from mrpipe.pickling import _cached

CACHED: Any = type(lru_cache(abs))
_CODE = (type, FunctionType, CodeType, CACHED, cached_property)

_defined_here: WeakKeyDictionary[type, bool] = WeakKeyDictionary()
_by_address: WeakValueDictionary[int, type] = WeakValueDictionary()

if hasattr(os, "register_at_fork"):  # In a forked worker, they are copies that grow stale.
    os.register_at_fork(after_in_child=_defined_here.clear)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: IO[bytes], protocol: int = 5) -> None:
        # cloudpickle's table is a ChainMap, which is slow to ask about every object.
        own, registered = cloudpickle.Pickler.dispatch_table.maps
        self.dispatch_table = {**registered, **own}
        self.copied: list[type] = []
        super().__init__(file, protocol)

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, _CODE):
            return NotImplemented
        if isinstance(obj, CodeType):
            # cloudpickle drops the file's name, and a worker's traceback needs it.
            build, parts = self.dispatch_table[CodeType](obj)
            return build, tuple(obj.co_filename if p == "<dynamic-code>" else p for p in parts)
        if isinstance(obj, CACHED) and not _is_importable(obj):
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        if type(obj) is cached_property:  # It holds a lock on Python 3.11.
            return cached_property, (obj.func,), {"attrname": obj.attrname}
        if not isinstance(obj, (type, FunctionType)) or _is_ours(obj):
            return NotImplemented
        recipe = super().reducer_override(obj)
        if recipe is NotImplemented or not isinstance(obj, type):
            return recipe
        _defined_here.setdefault(obj, True)
        return self.class_recipe(obj, recipe)

    def class_recipe(self, cls: type, recipe: Any) -> Any:
        """How to pickle a class that cannot be imported, given cloudpickle's way."""
        self.copied.append(cls)
        return recipe


class _PicklerForHere(Pickler):
    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, type):
            _by_address[id(obj)] = obj
            return _class_at, (id(obj),)
        return NotImplemented if obj is _class_at else super().reducer_override(obj)


def _is_ours(obj: type | FunctionType) -> bool:
    """Every task names several of these, and cloudpickle is slow to find them importable."""
    module = str(obj.__module__)
    return module.startswith("mrpipe.") and look_up(module, obj.__name__) is obj


def _is_importable(function: Any) -> bool:
    module = function.__module__
    if module == "__main__" or module in cloudpickle.list_registry_pickle_by_value():
        return False
    return look_up(module, getattr(function, "__qualname__", "")) is function


def look_up(module: str, qualified_name: str) -> object:
    """What a module that is already imported has under that name, or None."""
    found = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found


def _class_at(address: int) -> type:
    return _by_address[address]


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("mrpipe.") and (ours := look_up(module, name)) is not None:
            return ours  # With no trip through the import system.
        found = super().find_class(module, name)
        return partial(_fill_copy, found) if name == "_class_setstate" else found


def _fill_copy(fill: Callable[[type, object], object], cls: type, state: object) -> None:
    if not _defined_here.setdefault(cls, False):
        fill(cls, state)


def dumps(obj: object) -> bytes:
    """Pickle anything that cloudpickle can.

    >>> loads(dumps(lambda x: x + 1))(1)
    2
    """
    file = io.BytesIO()
    Pickler(file).dump(obj)
    return file.getvalue()


def dumps_here(obj: object) -> bytes:
    """Like `dumps`, but only for this process to load. Classes are not copied, so it is quick."""
    file = io.BytesIO()
    _PicklerForHere(file).dump(obj)
    return file.getvalue()


def loads(data: bytes) -> Any:
    """The inverse of `dumps`."""
    return Unpickler(io.BytesIO(data)).load()
