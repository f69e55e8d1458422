"""A file to read: opened, decompressed, or as the members of its zip archive."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import IO, Any

from mrpipe.errors import ReadError
from mrpipe.io.files.compression import decompressing
from mrpipe.io.files.places import Place
from mrpipe.text import printable, show


@dataclass(frozen=True)
class File:
    """One file, or one member of a zip archive. `size` is what it takes on disk.

    `stamp` is new each time the file or archive is found, so nothing learned of it outlives
    one run.
    """

    name: str
    place: Place
    size: int
    codec: str | None = None
    member: str | None = None
    stamp: bytes = field(default_factory=lambda: os.urandom(8), repr=False)

    def __str__(self) -> str:
        return printable(self.name)

    @property
    def seekable(self) -> bool:
        """Whether reading can start in the middle without reading all that comes before."""
        return not self.codec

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
        return decompressing(stream, codec)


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


def members(file: File, is_clutter: Callable[[str], object]) -> list[File]:
    """The files in a zip archive, in reading order. Any other file is its own one member."""
    if file.codec != "zip":
        return [file]
    with _decompressing(file):
        entries = [
            entry
            for entry in _archive(file.place, file.stamp).infolist()
            if not entry.is_dir() and not is_clutter(entry.filename)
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
