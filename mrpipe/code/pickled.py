"""Functions and arguments packed for a worker, and plain words for what cannot be packed."""

from __future__ import annotations

import inspect
import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import count
from types import FunctionType, MethodType
from typing import Any

from mrpipe.code.pickling import Pickler, dumps, loads
from mrpipe.errors import SerializationError
from mrpipe.text import name_of, show

PER_WORKER = "Build it where it is used, with per_worker(factory)"

_PREFIX, _numbers = os.urandom(8).hex(), count()


class Pickled:
    """A value for a task: as it is, or as bytes that any pickler can carry and `open` loads once.

    `token` names a packed parcel, so that a worker that has it need not be sent it again.
    """

    classes: Sequence[type] = ()  # Those that were packed by value.
    needs: Sequence[Pickled] = ()  # Large parts, which a worker should be sent only once.
    _first: Pickled | None = None

    def __init__(self, value: Any = None, data: bytes | None = None) -> None:
        self._value = value
        self.data = data
        self.token = "" if data is None else f"{_PREFIX}-{os.getpid()}-{next(_numbers)}"

    @classmethod
    def packed(cls, value: Any) -> Pickled:
        pickler = Pickler(file := io.BytesIO())
        try:
            pickler.dump(value)
        except Exception as error:
            raise SerializationError(
                f"{_culprit(value)}, which cannot be pickled for a worker ({error}). {PER_WORKER}."
            ) from None
        pickled = cls(data=file.getvalue())
        pickled.classes = pickler.copied
        return pickled

    def open(self) -> Any:
        if self._value is None and self.data is not None:
            self._value = unpack(self.data, loads)
        return self._value

    def replace(self, earlier: Pickled) -> None:
        """If the bytes are the same, take its name. Workers keep that while the first one lives."""
        if self.data == earlier.data:
            self.token, self._first = earlier.token, earlier._first or earlier

    def __getstate__(self) -> dict[str, Any]:
        data = self.data if self._value is None else self.data or dumps(self._value)
        return {"_value": None, "data": data, "token": self.token}


def callers_program(shared: Pickled, arguments: Pickled) -> AbstractContextManager[None]:
    """A task opens its two values, and runs, inside this block."""
    return nullcontext()


def unpack(data: bytes, loads: Callable[[bytes], Any]) -> Any:
    """`loads`, with the fix for a module that this process lacks."""
    try:
        return loads(data)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"A worker cannot import the module {error.name!r}. Install it on every worker, or "
            "ship it with the job: call cloudpickle.register_pickle_by_value(module) first.",
            name=error.name,
        ) from None
    except MemoryError:
        raise
    except Exception as error:
        raise SerializationError(
            f"A function or value was pickled, but cannot be unpickled ({show(error)}). Give its "
            "class a __reduce__ that rebuilds it, or pass plain data."
        ) from error


def pickles(value: object) -> bool:
    try:
        dumps(value)
    except Exception:
        return False
    return True


def _culprit(value: Any) -> str:
    """Follow what does not pickle, down to the last function and the variable in it."""
    function, seen = None, {id(value)}
    path: list[str] = []
    while blamed := next(
        (p for p in _parts(value) if id(p[1]) not in seen and not pickles(p[1])), None
    ):
        if isinstance(value, FunctionType | MethodType) or (function is None and callable(value)):
            function, path = value, []
        name, value = blamed
        path.append(name)
        seen.add(id(value))
    holder = "The job" if function is None else f"The function {name_of(function)}"
    return f"{holder} uses `{'.'.join(filter(None, path)) or 'a value'}`, {show(value)}"


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, FunctionType):
        code = value.__code__
        for name, cell in zip(code.co_freevars, value.__closure__ or ()):
            try:
                yield name, cell.cell_contents
            except ValueError:  # Not assigned yet.
                continue
        yield from ((n, value.__globals__[n]) for n in _names(code) if n in value.__globals__)
        parameters = inspect.signature(value, follow_wrapped=False).parameters
        yield from ((name, parameter.default) for name, parameter in parameters.items())
    elif isinstance(value, MethodType):
        yield from (("self", value.__self__), ("", value.__func__))
    elif isinstance(value, partial):
        yield from (("", part) for part in (value.func, *value.args))
        yield from value.keywords.items()
    elif isinstance(value, list | tuple | dict):
        yield from (("", item) for item in (value.values() if isinstance(value, dict) else value))
    else:
        yield from getattr(value, "__dict__", {}).items()


def _names(code: Any) -> list[str]:
    inner = (name for c in code.co_consts if inspect.iscode(c) for name in _names(c))
    return [*code.co_names, *inner]
