"""Taking the user's objects to another process as they are, and not as their pickles would be.

The checker compares a run on originals with a run on copies, and both happen in a fresh process.
So on the way there and back, nothing may be lost that plain pickling would lose.
"""

from __future__ import annotations

import io
import os
import sys
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import cloudpickle

from mrpipe.engine.parcels import pickles
from mrpipe.jobs import Job
from mrpipe.pickling import Pickler
from mrpipe.snapshots import fields_of

_LIBRARIES = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    sysconfig.get_path("stdlib") + os.sep,
)
_HOOKS = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")
_registering = threading.Lock()
_sentinels: dict[tuple[int, int], object] = {}


def is_users(module_name: object) -> bool:
    """Whether this module is the user's own code, and not an installed library."""
    module = sys.modules.get(module_name) if isinstance(module_name, str) else None
    if module is None or module_name == "__main__":
        return True
    return issubclass(type(module), ModuleType) and _is_users_file(
        str(module_name), object.__getattribute__(module, "__dict__").get("__file__")
    )


@cache
def _is_users_file(name: str, file: str | None) -> bool:
    if file is None:
        return name.partition(".")[0] not in sys.stdlib_module_names and "." not in name
    installed = file.startswith(_LIBRARIES) or "site-packages" in file or "dist-packages" in file
    return file.endswith(".py") and not installed


def has_pickle_hooks(kind: type) -> bool:
    """Whether the user has told pickle how to copy instances of this class."""
    return any(
        hook in vars(base) and is_users(base.__module__)
        for base in kind.__mro__[:-1]
        for hook in _HOOKS
    )


def carry(value: object, by_value: bool = False) -> bytes:
    """A pickle that keeps every field, and the identity of sentinels.

    `by_value` puts the user's own code into it, so that loading it imports none of their modules.
    """
    file = io.BytesIO()
    with _code_by_value(by_value):
        _Carrier(file, by_value).dump(value)
    return file.getvalue()


class _Carrier(Pickler):
    def __init__(self, file: io.BytesIO, by_value: bool) -> None:
        super().__init__(file, protocol=5)
        self.by_value = by_value

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is object:
            return _sentinel, ((os.getpid(), id(obj)), None if self.by_value else _home_of(obj))
        if isinstance(obj, Job):  # Which would hand its functions to another pickler.
            return object.__new__, (type(obj),), {**vars(obj), "executor": None}
        if isinstance(obj, type | Enum | BaseException) or not has_pickle_hooks(type(obj)):
            return super().reducer_override(obj)
        try:
            recipe, fields = obj.__reduce_ex__(5), fields_of(obj)
        except TypeError:
            return NotImplemented
        if isinstance(recipe, str) or len(recipe) > 5:
            return NotImplemented
        build, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
        kept = {name: field for name, field in fields.items() if pickles(field)}
        return build, arguments, (state, kept), items, pairs, _fill


def _fill(obj: Any, both: tuple[Any, dict[str, Any]]) -> None:
    state, fields = both
    if state is not None and hasattr(obj, "__setstate__"):
        obj.__setstate__(state)
    for name, field in fields.items():
        object.__setattr__(obj, name, field)


def _home_of(sentinel: object) -> tuple[str, str] | None:
    homes = (
        (module.__name__, name)
        for module in _users_modules()
        for name, value in list(vars(module).items())
        if value is sentinel
    )
    return next(homes, None)


def _sentinel(token: tuple[int, int], home: tuple[str, str] | None) -> object:
    if home is not None:
        with suppress(ImportError, AttributeError):
            return getattr(import_module(home[0]), home[1])
    return _sentinels.setdefault(token, object())


def _users_modules() -> list[ModuleType]:
    return [
        module
        for name, module in sys.modules.copy().items()
        if module is not None and is_users(name) and name == module.__name__ != "__main__"
    ]


@contextmanager
def _code_by_value(wanted: bool) -> Iterator[None]:
    if not wanted:
        yield
        return
    with _registering:
        known = cloudpickle.list_registry_pickle_by_value()
        added = [module for module in _users_modules() if module.__name__ not in known]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)
