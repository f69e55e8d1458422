"""Records as stored pickles, whose classes mean the same in a later run of the script.

`pickle` stores a class of `__main__` by name, which a worker or another program cannot look up.
cloudpickle stores it by value, and the copy's instances do not equal the script's own. A frame
holds both: the name is used if the reading script defines it, and the copy otherwise.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterable, Mapping
from functools import partial
from types import FunctionType
from typing import Any

import cloudpickle

from mrpipe.code import pickling
from mrpipe.code.pickling import look_up


def stored_class(name: str | None, copy: bytes, own: Mapping[Any, type] | None = None) -> Any:
    """Rebuild a class. Stored results call this by its module and name, so neither may change."""
    return (own or {}).get(name) or pickling.loads(copy)


def script_classes(names: Iterable[str]) -> dict[str, type]:
    """Those of the named classes that the running script defines."""
    found = {name: look_up("__main__", name) for name in names}
    return {name: cls for name, cls in found.items() if isinstance(cls, type)}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    copies: dict[type, tuple[str | None, bytes]]

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, FunctionType):
            return super().reducer_override(obj)
        if not isinstance(obj, type):
            return NotImplemented
        module, name = obj.__module__, obj.__qualname__
        if module == "builtins" or (module != "__main__" and look_up(module, name) is obj):
            return super().reducer_override(obj)
        if obj not in self.copies:
            named = module == "__main__" and "<locals>" not in name
            self.copies[obj] = name if named else None, pickling.dumps_to_store(obj)
        return stored_class, self.copies[obj]


class _Unpickler(pickle.Unpickler):
    own: Mapping[str, type]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return partial(found, own=self.own) if found is stored_class else found


def dumps(content: object, copies: dict[type, tuple[str | None, bytes]]) -> bytes:
    """One frame. `copies` gains the name and the copy of each class that cannot be imported."""
    file = io.BytesIO()
    pickler = _Pickler(file, protocol=5)
    pickler.copies = copies
    pickler.dump(content)
    return file.getvalue()


def loads(frame: bytes, own: Mapping[str, type]) -> Any:
    """A frame's content, with the classes in `own` standing for those of the same name."""
    unpickler = _Unpickler(io.BytesIO(frame))
    unpickler.own = own
    return unpickler.load()
