"""From the `paths` that a user gives to the files that they stand for, decompressed."""

from __future__ import annotations

import errno
import importlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import PurePath
from typing import IO, Any, TypeAlias

from mrpipe.errors import ReadError
from mrpipe.io import manifest
from mrpipe.io.places import PathLike, Place, place
from mrpipe.text import printable, show

Paths: TypeAlias = "PathLike | Iterable[PathLike]"

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zip": "zipfile"}

# Other tools' bookkeeping. Not every name with an underscore is: `__init__.py` is data.
_CLUTTER = re.compile(
    r"\..*|_SUCCESS|_temporary|_(common_)?metadata|_(started|committed)_\d+|__MACOSX|__pycache__"
    rf"|Thumbs\.db|desktop\.ini|{re.escape(manifest.MANIFEST)}"
)


@dataclass(frozen=True)
class File:
    """One file, or one member of a zip archive. `size` is what it takes on disk.

    `stamp` is new each time the file or archive is found, so nothing learned of it outlives
    one run.
    """

    name: str
    place: Place
    size: int
    member: str | None = None
    stamp: bytes = field(default_factory=lambda: os.urandom(8), repr=False)

    def __str__(self) -> str:
        return printable(self.name)

    @property
    def codec(self) -> str | None:
        """The module that decompresses it."""
        return _CODECS.get(os.path.splitext(self.place.path)[1].lower())

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self.place.open() as stream, ExitStack() as stack:
            if self.codec:
                stack.enter_context(_decompressing(self))
                stream = stack.enter_context(self._decompressed(stream, self.codec))
            yield stream

    def _decompressed(self, stream: IO[bytes], codec: str) -> Any:
        if self.member is not None:
            archive = copy(_archive(self.place, self.stamp))
            archive.fp = stream
            return archive.open(self.member)
        opened = importlib.import_module(codec).open(stream)
        if codec != "gzip":
            # These take a damaged second stream for trailing rubbish, and drop it and all the rest.
            opened._buffer.raw._trailing_error = ()
        return opened


@lru_cache(maxsize=2)
def _archive(where: Place, stamp: bytes) -> Any:
    """A zip archive's directory, with no open file. Parsing it for each member is quadratic."""
    import zipfile

    with where.open() as stream:
        return zipfile.ZipFile(stream)


@contextmanager
def _decompressing(file: File) -> Iterator[None]:
    import lzma
    import zipfile
    import zlib

    try:
        yield
    except (
        EOFError,
        OSError,
        RuntimeError,  # a zip archive's password, or its unknown method
        lzma.LZMAError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        if getattr(error, "errno", None):
            raise
        raise ReadError(
            f"{file} cannot be decompressed: {printable(str(error))}. It is truncated, damaged, "
            "or not what its suffix says."
        ) from error


def anchor(paths: Paths) -> tuple[Place, ...]:
    """Fix what `paths` mean, whatever the working directory becomes, and check that they match."""
    many = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
    places = tuple(map(place, paths if many else [paths]))  # type: ignore[arg-type]
    if not places:
        raise FileNotFoundError(errno.ENOENT, "The list of paths to read is empty")
    find(places)
    return places


def find(places: Sequence[Place]) -> list[File]:
    """The files that are there now, in reading order."""
    return [member for given in places for file in _find(given) for member in _members(file)]


def reach(places: Sequence[Place]) -> list[str]:
    """Every file that would be read, and every folder that would be searched."""
    return [found.url for given in places for top in _tops(given) for found in _tree(top)]


def _tops(given: Place) -> list[Place]:
    if given.exists():
        return [given]
    # A glob passes over clutter and what is in it, unless it asks for it, as `.*` does.
    asked = _clutter_in(given.path)
    return [
        found
        for found in given.matches()
        if manifest.DRAFTS not in found.path
        and all(
            name in asked or any(fnmatchcase(name, pattern) for pattern in asked)
            for name in _clutter_in(found.path)
        )
    ]


def _clutter_in(path: str) -> list[str]:
    return [name for name in PurePath(path).parts if name != ".." and _CLUTTER.fullmatch(name)]


def _entries(folder: Place) -> list[Place]:
    return [folder / name for name in folder.children() if not _CLUTTER.fullmatch(name)]


def _tree(top: Place) -> Iterator[Place]:
    yield top
    if top.size() is None:
        for entry in _entries(top):
            yield from _tree(entry)


def _find(given: Place) -> Iterable[File]:
    tops = _tops(given)
    for folder in {top.parent for top in tops if manifest.PART.fullmatch(top.basename)}:
        if tops == [given]:
            manifest.refuse_unfinished(folder)
        else:
            manifest.verified(folder)
    # `**` matches a folder and also what is in it.
    files = {file.place.path: file for top in tops for file in _walk(top)}
    if not files:
        if given.parent.exists():
            manifest.refuse_unfinished(given.parent)
        where = "" if given.url == given.name else f" (looked for {printable(given.url)})"
        raise FileNotFoundError(errno.ENOENT, f"No file matches this path{where}", given.name)
    return files.values()


def _walk(top: Place) -> Iterator[File]:
    size = top.size()
    if size is not None:
        yield File(top.name, top, size)
    elif result := manifest.verified(top):
        for part in result["parts"]:
            yield from _walk(top / part["name"])
    else:
        for entry in _entries(top):
            yield from _walk(entry)


def _members(file: File) -> list[File]:
    if file.codec != "zipfile":
        return [file]
    with _decompressing(file):
        entries = [
            entry
            for entry in _archive(file.place, file.stamp).infolist()
            if not entry.is_dir() and not _clutter_in(entry.filename)
        ]
    for name, count in Counter(entry.filename for entry in entries).items():
        if count > 1:
            raise ReadError(
                f"{file} holds {count} files named {show(name)}. Unpack those you want."
            )
    if len(entries) == 1:
        return [replace(file, member=entries[0].filename)]
    return [
        replace(file, name=f"{file.name}/{name}", size=size, member=name)
        for name, size in sorted((entry.filename, entry.compress_size) for entry in entries)
    ]
