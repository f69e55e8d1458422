"""Pickling a stage's large values apart from the rest, so that other stages can share them.

A large array or table is taken out wherever it is. So is a long container or text, unless it shares
an object with something outside it: two pickles would make two objects of that one.
"""

from __future__ import annotations

import gc
import io
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from types import BuiltinFunctionType
from typing import Any, NamedTuple

from mrpipe.code.content import LARGE, Frames, buffers_into
from mrpipe.code.introspection import ATOMS
from mrpipe.code.pickling import Pickler, Unpickler
from mrpipe.code.values import has_identity

_CONTAINERS = (dict, list, tuple, set, frozenset)
_ARROW = ("Table", "RecordBatch", "Array", "ChunkedArray")
_BY_VALUE = ("numpy.dtypes", "datetime", "zoneinfo")
_LONG = 1000  # A container with this many items is taken out.
_MOST_OBJECTS = 20_000  # To look at each object is slow, so the search for containers ends here.


class Piece(NamedTuple):
    """A value, its pickle, and the pieces that this pickle refers to by their numbers."""

    value: Any
    frames: Frames
    pieces: Sequence[Piece]


def split(value: object) -> Piece:
    """
    >>> words = set(map(str, range(5000)))
    >>> [piece.value is words for piece in split({"stop": words, "again": words}).pieces]
    [True]
    """
    arrays: dict[int, Piece] = {}
    with suppress(_TooManyObjects):
        whole = (search := _ContainerSearch(arrays)).piece(value)
        if not search.inner or _are_apart([search, *search.inner]):
            return whole
    return _Splitter(arrays).piece(value)


def joined(frames: Frames, pieces: Sequence[Any]) -> Any:
    """The inverse of `split`, given the values of the pieces."""
    unpickler = _Joiner(io.BytesIO(frames[0]), buffers=frames[1:])
    unpickler.pieces = pieces
    return unpickler.load()


class _Splitter(Pickler):
    """Takes out arrays. With `buffers`, its piece has their bytes as frames of their own."""

    def __init__(self, arrays: dict[int, Piece], buffers: bool = False) -> None:
        self.arrays, self.file = arrays, io.BytesIO()
        self.buffers: list[memoryview] = []
        self.pieces: list[Piece] = []
        self.value: object = None
        super().__init__(self.file, buffer_callback=buffers_into(self.buffers) if buffers else None)

    def piece(self, value: object) -> Piece:
        self.value = value
        self.dump(value)
        return Piece(value, [self.file.getvalue(), *self.buffers], self.pieces)

    def reducer_override(self, obj: Any) -> Any:
        if not _is_large_array(obj) or _is_large_array(self.value):  # A table keeps its columns.
            return super().reducer_override(obj)
        if id(obj) not in self.arrays:
            self.arrays[id(obj)] = _Splitter(self.arrays, buffers=True).piece(obj)
        self.pieces.append(self.arrays[id(obj)])
        return _piece, (len(self.pieces) - 1,)


class _TooManyObjects(Exception):
    pass


class _ContainerSearch(_Splitter):
    """Takes out containers and texts too. pickle shows those only to `persistent_id`."""

    def __init__(self, arrays: dict[int, Piece]) -> None:
        super().__init__(arrays)
        self.inner: list[_Splitter] = []
        self.numbers: dict[int, int] = {}
        self.looked_at = count()

    def persistent_id(self, obj: Any) -> int | None:
        if next(self.looked_at) > _MOST_OBJECTS:
            raise _TooManyObjects
        if (kind := type(obj)) is str or kind is bytes:
            if len(obj) < LARGE:
                return None
        elif not issubclass(kind, _CONTAINERS) or len(obj) < _LONG:
            return None
        if id(obj) not in self.numbers:
            self.numbers[id(obj)] = len(self.pieces)
            self.inner.append(splitter := _Splitter(self.arrays, buffers=True))
            self.pieces.append(splitter.piece(obj))
        return self.numbers[id(obj)]


def _are_apart(splitters: Sequence[_Splitter]) -> bool:
    """Whether no object is in two of these pickles, unless two copies of it would do as well."""
    seen: set[int] = set()
    for splitter in splitters:
        memo = _memo_of(splitter)
        for key in seen.intersection(memo).difference(splitter.arrays):
            kind = type(twice := memo[key][1])
            by_value = kind is BuiltinFunctionType or kind.__module__ in _BY_VALUE
            if has_identity(twice) and not by_value:
                return False
        seen.update(memo)
    return True


def _memo_of(splitter: _Splitter) -> dict[int, tuple[int, object]]:
    """The objects in its pickle, by their `id`. Plain numbers and text may be left out."""
    value = splitter.value
    if type(value) in _CONTAINERS and ATOMS.issuperset(map(type, gc.get_referents(value))):
        return {id(value): (0, value)}
    collecting = gc.isenabled()
    try:
        if collecting:  # The copy makes a tuple for each object, which would set it off repeatedly.
            gc.disable()
        return splitter.memo.copy()  # type: ignore[no-any-return]
    finally:
        if collecting:
            gc.enable()


def _is_large_array(value: Any) -> bool:
    """An array of Python objects is more than its bytes, so it stays with the other objects."""
    kind = type(value)
    if kind.__module__ == "numpy" and kind.__name__ == "ndarray":
        return value.nbytes >= LARGE and not value.dtype.hasobject
    if kind.__module__ == "pyarrow.lib" and any(base.__name__ in _ARROW for base in kind.__mro__):
        return bool(value.get_total_buffer_size() >= LARGE)
    return False


class _Joiner(Unpickler):
    pieces: Sequence[Any]

    def persistent_load(self, number: int) -> Any:
        return self.pieces[number]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.pieces.__getitem__ if found is _piece else found


def _piece(number: int) -> Any:
    raise LookupError("This pickle can be opened only with the values that were taken out of it.")
