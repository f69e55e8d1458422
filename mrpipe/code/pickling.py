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
from contextvars import ContextVar
from functools import cached_property, lru_cache, partial, singledispatch, singledispatchmethod
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import cloudpickle
from toolz import curry

from mrpipe.code.markers import reduce_marker
from mrpipe.code.mentions import globals_in_queries
from mrpipe.code.zones import zone_reducers
from mrpipe.pickling import _cached

CACHED: Any = type(lru_cache(abs))
_CODE = (type, FunctionType, CodeType, CACHED, cached_property, ModuleType)
_DISPATCHER_CODE = singledispatch(abs).__code__  # type: ignore[attr-defined]

_defined_here: WeakKeyDictionary[type, bool] = WeakKeyDictionary()
_by_address: WeakValueDictionary[int, type] = WeakValueDictionary()

if hasattr(os, "register_at_fork"):  # In a forked worker, they are copies that grow stale.
    os.register_at_fork(after_in_child=_defined_here.clear)


class Met:
    """The functions, classes and modules that were pickled, by their `id`, except mrpipe's own."""

    def __init__(self) -> None:
        self.named: dict[int, Any] = {}  # Those that the reader has to import.
        self.copied: dict[int, Any] = {}
        self.run_classes: Any = None  # The run's `Classes`, which only a task's arguments hold.


#: While this is set, every pickler adds to it. A job inside a value has a pickler of its own.
meeting: ContextVar[Met | None] = ContextVar("mrpipe.meeting", default=None)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle, and also markers, caches, curried functions and `singledispatch`."""

    def __init__(self, file: IO[bytes], protocol: int = 5, **options: Any) -> None:
        # cloudpickle's table is a ChainMap, which is slow to ask about every object.
        own, registered = cloudpickle.Pickler.dispatch_table.maps
        self.dispatch_table = {**registered, **own, object: reduce_marker, curry: _reduce_curry}
        self.dispatch_table |= {singledispatchmethod: _reduce_dispatching, **zone_reducers()}
        super().__init__(file, protocol, **options)

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, _CODE):
            return NotImplemented
        if isinstance(obj, CodeType):
            # cloudpickle drops the file's name, and a worker's traceback needs it.
            build, parts = self.dispatch_table[CodeType](obj)
            return build, tuple(obj.co_filename if p == "<dynamic-code>" else p for p in parts)
        if type(obj) is cached_property:  # It holds a lock on Python 3.11.
            return cached_property, (obj.func,), {"attrname": obj.attrname}
        if isinstance(obj, cached_property) or (not isinstance(obj, ModuleType) and _is_ours(obj)):
            return NotImplemented
        recipe = self._code_recipe(obj)
        if (met := meeting.get()) is not None:
            (met.named if recipe is NotImplemented else met.copied)[id(obj)] = obj
        if not isinstance(obj, type):
            return recipe
        if recipe is not NotImplemented:
            _defined_here.setdefault(obj, True)
        return self.class_recipe(obj, recipe)

    def _code_recipe(self, obj: Any) -> Any:
        if isinstance(obj, CACHED) and not _is_importable(obj):
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        if is_dispatcher(obj) and not _is_importable(obj):
            return singledispatch, (obj.__wrapped__,), dict(obj.registry), None, None, _register
        recipe = super().reducer_override(obj)
        if type(obj) is FunctionType and recipe is not NotImplemented:
            for name in globals_in_queries(obj):  # cloudpickle takes those that bytecode names.
                recipe[2][1]["__globals__"][name] = obj.__globals__[name]
        return recipe

    def class_recipe(self, cls: type, recipe: Any) -> Any:
        """How to pickle a class. `recipe` is cloudpickle's way, or `NotImplemented` for by name."""
        return recipe


def is_dispatcher(value: object) -> bool:
    """Whether `functools.singledispatch` made this function."""
    return type(value) is FunctionType and value.__code__ is _DISPATCHER_CODE


def _register(dispatcher: Any, registry: dict[type, Any]) -> None:
    """A stored class may hold a dispatcher, so this keeps its module and name."""
    for cls, function in registry.items():
        dispatcher.register(cls, function)


def _reduce_dispatching(method: Any) -> Any:
    """On Python 3.13 it holds a cache of weak references."""
    return singledispatchmethod, (method.func,), {"dispatcher": method.dispatcher}


def _reduce_curry(curried: Any) -> Any:
    """toolz pickles a decorated function by its name, which a worker cannot look up in a script."""
    if _travels_by_value(getattr(curried.func, "__module__", None)):
        return partial(curry, **curried.keywords or {}), (curried.func, *curried.args)
    recipe = curried.__reduce__()
    if (met := meeting.get()) is not None and isinstance(recipe[1][1], str):
        met.named[id(curried.func)] = curried.func
    return recipe


class _PicklerForHere(Pickler):
    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, type):
            _by_address[id(obj)] = obj
            return _class_at, (id(obj),)
        return NotImplemented if obj is _class_at else super().reducer_override(obj)


def _is_ours(obj: Any) -> bool:
    """Every task names several of these, and cloudpickle is slow to find them importable."""
    module = str(obj.__module__)
    return module.startswith("mrpipe.") and look_up(module, obj.__name__) is obj


def _is_importable(function: Any) -> bool:
    module, name = function.__module__, getattr(function, "__qualname__", "")
    return not _travels_by_value(module) and look_up(module, name) is function


def _travels_by_value(module: object) -> bool:
    return module == "__main__" or module in cloudpickle.list_registry_pickle_by_value()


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


def dumps_to_store(obj: object) -> bytes:
    """Like `dumps`, for files that later releases read. A marker or zone is stored as a copy."""
    pickler = Pickler(file := io.BytesIO())
    for kind in object, *zone_reducers():
        del pickler.dispatch_table[kind]
    pickler.dump(obj)
    return file.getvalue()


def dumps_here(obj: object) -> bytes:
    """Like `dumps`, but only for this process to load. Classes are not copied, so it is quick."""
    file = io.BytesIO()
    _PicklerForHere(file).dump(obj)
    return file.getvalue()


def loads(data: bytes) -> Any:
    """The inverse of `dumps`."""
    return Unpickler(io.BytesIO(data)).load()
