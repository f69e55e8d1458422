"""Functions and arguments packed for a worker, and plain words for what cannot be packed."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from itertools import count
from types import FunctionType, MethodType
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from toolz import valfilter

from mrpipe.code.content import Content, Frames, digest_of
from mrpipe.code.following import following
from mrpipe.code.markers import this_process
from mrpipe.code.mentions import mentions
from mrpipe.code.pickling import Met, dumps, meeting
from mrpipe.code.program import job_packages, pack_program
from mrpipe.code.sharing import Piece, joined, split
from mrpipe.errors import SerializationError
from mrpipe.text import name_of, show

T = TypeVar("T")

PER_WORKER = "Build it where it is used, with per_worker(factory)"

_numbers, _functions_packed = count(), 0
#: The large values that some run is using, by their `id`, that of the run, and `mapped`.
_in_use: WeakValueDictionary[tuple[int, int, bool], Pickled] = WeakValueDictionary()


class Pickled:
    """A value for a task: as it is, or as bytes that any pickler can carry and `open` loads once.

    `token` names the bytes, so that a worker that has them need not be sent them again.
    """

    classes: Sequence[type] = ()  # The user's classes that it reaches.
    program: bytes = b""  # What its functions reach in the caller's modules.
    #: Large values, which a worker should be sent only once: its own, and then its program's.
    needs: Sequence[Pickled] = ()
    content: Content | None = None  # One of those has its bytes here, and not in `data`.
    _kept: object = None  # What has to live as long as this does.

    def __init__(self, value: Any = None, data: bytes | None = None) -> None:
        self._value = value
        self.data = data
        self.token = "" if data is None else f"{this_process()}-{next(_numbers)}"

    @classmethod
    def packed(cls, value: Any) -> Pickled:
        """`value` for another process, with all that its functions reach in this one."""
        return cls._of(value, lambda value: Piece(value, [dumps(value)], ()), None, False)

    @classmethod
    def shared(cls, functions: Any, run: object, mapped: bool = False) -> Pickled:
        """Like `packed`, but the stages of a run share the large values that their functions hold.

        `run` is any object that is the same for those stages and for no others.
        With `mapped`, only a process of this machine can open it, and only while it lives here.
        """
        return cls._of(functions, split, object() if run is None else run, mapped)

    @classmethod
    def _of(cls, value: Any, split: Callable[[Any], Piece], run: object, mapped: bool) -> Pickled:
        watching = meeting.set(met := Met())
        try:
            whole = split(value)
        except Exception as error:
            raise SerializationError(
                f"{_culprit(value)}, which cannot be pickled for a worker ({error}). {PER_WORKER}."
            ) from None
        finally:
            meeting.reset(watching)
        pickled = cls(data=bytes(whole.frames[0]))
        pickled.program, large, pickled.classes = _program_for(value, met, mapped)
        pickled.needs = (*(_large(piece, run, mapped) for piece in whole.pieces), *large)
        return pickled

    def open(self) -> Any:
        if self.content is not None:
            return self.content.open(self._join)
        if self._value is None and self.data is not None:
            self._value = self._join([self.data])
        return self._value

    def _join(self, frames: Frames) -> Any:
        pieces = [need.open() for need in self.needs if need.content and not need.content.digest]
        return unpack(frames, partial(joined, pieces=pieces))

    def replace(self, earlier: Pickled) -> None:
        """If the bytes are the same, take its token. Workers keep it while the first lives."""
        if (self.data, self.program, self.needs) == (earlier.data, earlier.program, earlier.needs):
            self.token, self._kept = earlier.token, earlier._kept or earlier

    @cached_property
    def environments(self) -> dict[object, Any]:
        """For each executor, what the caller's process was like when it first sent this value."""
        return {}

    @cached_property
    def on_release(self) -> set[Callable[[str], object]]:
        """What `release` calls. Whoever sends this value to a worker adds a function here."""
        return set()

    def release(self, run: str) -> None:
        """Say that the run has ended. A traceback may keep this object for much longer."""
        for tell in self.on_release.copy():
            tell(run)

    def __getstate__(self) -> dict[str, Any]:
        data = self.data if self._value is None else self.data or dumps(self._value)
        more = {"program": self.program, "needs": self.needs, "content": self.content}
        return {"_value": None, "data": data, "token": self.token, **valfilter(bool, more)}


def callers_program(shared: Pickled, *others: Pickled) -> AbstractContextManager[None]:
    """Inside this block, the modules of this process agree with those that these were packed in.

    A task opens its values, and runs, inside it. In the caller's own process it changes nothing.
    """
    values = [each for each in (shared, *others) if each.program]
    if not values:
        return nullcontext()
    large = {n.content.digest: n.content for each in values for n in each.needs if n.content}
    return following(shared.token, [each.program for each in values], large)


_Packed = tuple[bytes, Sequence[Pickled], Sequence[type]]


def _program_for(value: object, met: Met, mapped: bool) -> _Packed:
    """A stage's functions are walked each time. The tasks that follow share one walk of theirs."""
    global _functions_packed
    if (classes := met.run_classes) is None:
        _functions_packed += 1
        return _packed_program(met, job_packages(value, met), mapped)
    key = (_functions_packed, *met.named, *met.copied)
    if (known := classes.programs.get(key)) is None:
        known = _packed_program(met, (), mapped), met  # Which keeps the objects of those ids alive.
        classes.programs = {k: v for k, v in classes.programs.items() if k[0] == key[0]}
        classes.programs[key] = known
        for cls in known[0][2] if classes.learns else ():
            classes.learn(cls)
    return known[0]  # type: ignore[no-any-return]


def _packed_program(met: Met, packages: Collection[str], mapped: bool) -> _Packed:
    large: list[Pickled] = []

    def keep(value: object, frames: Frames) -> str:
        large.append(_large(Piece(value, frames, ()), None, mapped))
        content = large[-1].content
        assert content is not None
        content.digest = content.digest or digest_of(frames)
        return content.digest

    program, classes = pack_program(met, packages, keep)
    return program, large, classes


def _large(piece: Piece, run: object, mapped: bool) -> Pickled:
    """The one that an earlier stage made, if the value has not changed since.

    A task may change what its worker has opened, so no other run gets it. The bytes of a module's
    variable are only compared and copied, so their `run` is None.
    """
    needs = tuple(_large(inner, run, mapped) for inner in piece.pieces)
    known = _in_use.get(key := (id(piece.value), id(run), mapped))
    if known and known.content and known.needs == needs and known.content.holds(piece.frames):
        return known
    large = Pickled(data=b"")
    large.content, large.needs = Content(piece.frames, mapped), needs
    large._kept = piece.value, run  # So that no other objects get their ids.
    _in_use[key] = large
    return large


def unpack(data: T, loads: Callable[[T], Any]) -> Any:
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
        space = value.__globals__
        yield from ((name, space[name]) for name in mentions(code).globals if name in space)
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
