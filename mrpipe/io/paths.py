"""From the `paths` that a user gives to the files that they stand for, decompressed."""

from __future__ import annotations

import errno
import importlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import IO, TypeAlias

from mrpipe.errors import ReadError
from mrpipe.io import manifest
from mrpipe.io.places import PathLike, Place, place
from mrpipe.text import printable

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

    `stamp` is new each time it is found, so nothing learned of it outlives one run.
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
                module = importlib.import_module(self.codec)
                if self.member is None:
                    stream = stack.enter_context(module.open(stream))
                else:
                    stream = stack.enter_context(module.ZipFile(stream).open(self.member))
            yield stream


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
    # A glob passes over clutter, unless it asks for it, as `.*` does.
    asked = _CLUTTER.fullmatch(given.basename)
    return [
        found
        for found in given.matches()
        if (asked or not _CLUTTER.fullmatch(found.basename)) and manifest.DRAFTS not in found.path
    ]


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
    import zipfile

    with file.place.open() as stream, _decompressing(file):
        sizes = {
            entry.filename: entry.compress_size
            for entry in zipfile.ZipFile(stream).infolist()
            if not entry.is_dir() and not any(map(_CLUTTER.fullmatch, entry.filename.split("/")))
        }
    if len(sizes) == 1:
        return [replace(file, member=name) for name in sizes]
    return [File(f"{file.name}/{name}", file.place, sizes[name], name) for name in sorted(sizes)]
