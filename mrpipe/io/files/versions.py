"""Streams that give one version of a file, or raise: the version that it had when it was listed.

Workers read the parts of a file at different times. Without these checks, a file that is replaced
during a run would give a blend of its old and new records.
"""

from __future__ import annotations

import io
import os
import zlib
from abc import abstractmethod
from collections.abc import Callable
from time import sleep
from typing import IO, Any, NamedTuple

from mrpipe.errors import ReadError
from mrpipe.text import printable

# A local file's checksum covers this many bytes: all of a small file, or four parts of a large one.
_SAMPLE = 16 * 2**10
_READ = os.O_RDONLY | getattr(os, "O_BINARY", 0)

_LEAST_AHEAD = 32 * 2**10
_MOST_AHEAD = 8 * 2**20
_LAST_LINE = 4 * 2**10  # A span's last line usually ends within this many bytes of the span's end.


class Version(NamedTuple):
    """What a file was like when it was listed. A web server may not tell its size."""

    size: int | None
    tag: Any
    seekable: bool = True
    #: Of a local file, in the process that listed it. Two names of one file have the same.
    inode: int = 0


def changed(name: str) -> ReadError:
    return ReadError(
        f"{printable(name)} was replaced, truncated or removed while it was being read. "
        "Run the job again when nothing else is changing it."
    )


def local_version(path: str, status: os.stat_result) -> Version:
    """A small file is known by its checksum, and a large one by its inode and time as well."""
    size, inode = status.st_size, status.st_ino
    descriptor = os.open(path, _READ)
    try:
        if size > _SAMPLE:
            tag = _checksum(descriptor, size), inode, status.st_mtime_ns
            return Version(size, tag, True, inode)
        data = _read(descriptor, size or _MOST_AHEAD)  # Files such as those of /proc claim size 0.
        return Version(len(data), zlib.crc32(data), True, inode)
    finally:
        os.close(descriptor)


def open_local(name: str, path: str, version: Version) -> IO[bytes]:
    try:
        descriptor = os.open(path, _READ)
    except (FileNotFoundError, NotADirectoryError):
        raise changed(name) from None
    if isinstance(version.tag, tuple):
        return io.BufferedReader(_LocalStream(name, version, descriptor))
    try:
        data = _read(descriptor, version.size or 0)
    finally:
        os.close(descriptor)
    if len(data) != version.size or zlib.crc32(data) != version.tag:
        raise changed(name)
    return io.BytesIO(data)


def _read(descriptor: int, size: int) -> bytes:
    data = os.read(descriptor, size)
    while len(data) < size and (more := os.read(descriptor, size - len(data))):
        data += more
    return data


def _checksum(descriptor: int, size: int) -> int:
    """Of four parts of the first `size` bytes, which include their start and their end."""
    checksum, part = 0, _SAMPLE // 4
    for index in range(4):
        os.lseek(descriptor, (size - part) * index // 3, os.SEEK_SET)
        checksum = zlib.crc32(_read(descriptor, part), checksum)
    return checksum


class _Stream(io.RawIOBase):
    """A seekable stream that ends at the size which its file had when it was listed."""

    def __init__(self, name: str, version: Version) -> None:
        self.name, self.version, self.position = name, version, 0

    @abstractmethod
    def fetch(self, count: int) -> bytes:
        """Up to `count` bytes from `position`, known to be those of the right version."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END and self.version.size is None:
            while self.read(_MOST_AHEAD):
                pass
        elif whence != os.SEEK_CUR:
            self.position = 0 if whence == os.SEEK_SET else self.version.size or 0
        self.position = max(self.position + offset, 0)
        return self.position

    def readinto(self, buffer: Any) -> int:
        size = self.version.size
        count = len(buffer) if size is None else min(len(buffer), size - self.position)
        data = self.fetch(count) if count > 0 else b""
        if count > 0 and not data and size is not None:
            raise changed(self.name)
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)

    def readall(self) -> bytes:
        size = self.version.size
        most = _MOST_AHEAD if size is None else min(size, _MOST_AHEAD)
        return b"".join(iter(lambda: self.read(most), b""))


class _LocalStream(_Stream):
    def __init__(self, name: str, version: Version, descriptor: int) -> None:
        super().__init__(name, version)
        self._descriptor = descriptor
        self._accepted: tuple[int, int] | None = None

    def fetch(self, count: int) -> bytes:
        os.lseek(self._descriptor, self.position, os.SEEK_SET)
        data = os.read(self._descriptor, count)
        status = os.fstat(self._descriptor)
        if (status.st_size, status.st_mtime_ns) != self._accepted:
            size, (checksum, inode, time) = self.version.size or 0, self.version.tag
            same = status.st_size == size and status.st_mtime_ns == time
            grown = status.st_size > size and status.st_ino == inode
            if not (same or grown or self._is_growing(status)) or (
                _checksum(self._descriptor, size) != checksum
            ):
                raise changed(self.name)
            self._accepted = status.st_size, status.st_mtime_ns
        return data

    def _is_growing(self, status: os.stat_result) -> bool:
        """Whether an append was under way. It sets the file's time a moment before its size."""
        size, inode = self.version.size or 0, self.version.tag[1]
        if status.st_ino != inode or status.st_size != size:
            return False
        sleep(0.05)
        return os.fstat(self._descriptor).st_size > size

    def close(self) -> None:
        if not self.closed:
            os.close(self._descriptor)
        super().close()


class RangeStream(_Stream):
    """A remote file, fetched by ranges. `get(start, stop)` gives those bytes or raises.

    It fetches up to `wanted` in large requests. Elsewhere it reads only a little ahead, and more
    the longer it is read in order, so that it fetches little that is never used.
    """

    def __init__(
        self, name: str, version: Version, get: Callable[[int, int], bytes], wanted: int
    ) -> None:
        super().__init__(name, version)
        self._get, self._wanted = get, wanted
        self._start, self._held, self._ahead = -1, b"", _LEAST_AHEAD

    def fetch(self, count: int) -> bytes:
        position, end = self.position, self._start + len(self._held)
        if not self._start <= position < end:
            if position < self._wanted:
                ahead = min(self._wanted + _LAST_LINE - position, _MOST_AHEAD)
            else:
                doubled = min(2 * self._ahead, _MOST_AHEAD)
                ahead = self._ahead = doubled if position == end else _LEAST_AHEAD
            stop = min(position + max(count, ahead), self.version.size or 0)
            self._start, self._held = position, self._get(position, stop)
        return self._held[position - self._start : position - self._start + count]


class ForwardStream(_Stream):
    """A remote file that can only be read from its start. To seek back, it starts again.

    `begin()` gives a function that reads the next bytes, and one that ends the request.
    """

    def __init__(
        self,
        name: str,
        version: Version,
        begin: Callable[[], tuple[Callable[[int], bytes], Callable[[], None]]],
    ) -> None:
        super().__init__(name, version)
        self._begin, self._done = begin, 0
        self._end: Callable[[], None] = lambda: None
        self._next, self._end = begin()

    def fetch(self, count: int) -> bytes:
        if self.position < self._done:
            self._end()
            (self._next, self._end), self._done = self._begin(), 0
        while self._done < self.position:
            if not (passed := self._next(min(self.position - self._done, _MOST_AHEAD))):
                return b""
            self._done += len(passed)
        data = self._next(count)
        self._done += len(data)
        return data

    def close(self) -> None:
        if not self.closed:
            self._end()
        super().close()
