"""The bytes of one large value, kept in memory that the workers of this machine can map."""

from __future__ import annotations

import mmap
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import accumulate
from pickle import PickleBuffer
from typing import Any, NamedTuple
from weakref import WeakSet, finalize

from mrpipe.errors import WorkerError

#: A value of this many bytes is worth sending on its own.
LARGE = 2**20
#: A pickle, and then the buffers that were taken out of it.
Frames = Sequence[bytes | memoryview]

_MOST_FILES = 100  # Each takes a file descriptor in every process. Further values are copied.
_ALIGNMENT = 64


class _File(NamedTuple):
    path: str
    inode: int


class Content:
    """A copy of some frames. If it is `mapped`, its own pickle holds only where that copy is.

    >>> content = Content([b"ab", b"c"], mapped=True)
    >>> [bytes(frame) for frame in content.copy()], content.holds([b"ab", b"d"])
    ([b'ab', b'c'], False)
    """

    digest = ""
    _opened: tuple[Any, ...] = ()

    def __init__(self, frames: Frames, mapped: bool) -> None:
        self._sizes = [len(frame) for frame in frames]
        self._lock = threading.Lock()
        self._bytes = (mapped and self._to_file(frames)) or self._to_memory(frames)

    def holds(self, frames: Frames) -> bool:
        """Whether these frames are the same, byte for byte."""
        if list(map(len, frames)) != self._sizes:
            return False
        return all(  # `==` on two views would compare them one byte at a time.
            bytes(ours[at : at + LARGE // 8]).startswith(theirs[at : at + LARGE // 8])
            for ours, theirs in zip(self._frames(), frames)
            for at in range(0, len(ours), LARGE // 8)
        )

    def copy(self) -> Frames:
        """Frames that may be written to. Of a file, only the pages that are written are copied."""
        return self._frames(private=True)

    def open(self, load: Callable[[Frames], Any]) -> Any:
        """What `load` made of the frames, the first time that this was called."""
        with self._lock:
            self._opened = self._opened or (load(self._frames()),)
        return self._opened[0]

    def _starts(self) -> list[int]:
        return [0, *accumulate(size + -size % _ALIGNMENT for size in self._sizes)]

    def _frames(self, private: bool = False) -> Frames:
        if isinstance(self._bytes, _File):
            whole = memoryview(_map(self._bytes))
        else:
            whole = memoryview(self._bytes.copy() if private else self._bytes)
        return [whole[at : at + size] for at, size in zip(self._starts(), self._sizes)]

    def _to_memory(self, frames: Frames) -> bytearray:
        whole = memoryview(memory := bytearray(self._starts()[-1]))
        for at, frame in zip(self._starts(), frames):
            whole[at : at + len(frame)] = frame
        return memory

    def _to_file(self, frames: Frames) -> _File | None:
        """A file with no name, so that nothing is left however this process ends."""
        wanted = sum(self._sizes) >= LARGE and len(_with_files) < _MOST_FILES
        if wanted and sys.platform == "linux":
            with suppress(OSError):
                finalize(self, os.close, descriptor := _nameless_file()).atexit = False
                _with_files.add(self)
                path = f"/proc/{os.getpid()}/fd/{descriptor}"
                # After a change of user, no other process may look at this one's files.
                if os.stat(os.path.dirname(path)).st_uid != os.geteuid():
                    return None
                with open(path, "wb") as file:
                    for at, frame in zip(self._starts(), frames):
                        file.seek(at)
                        file.write(frame)
                return _File(path, os.fstat(descriptor).st_ino)
        return None

    def __getstate__(self) -> tuple[Any, ...]:
        return self._sizes, self._bytes, self.digest

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._sizes, self._bytes, self.digest = state
        self._lock = threading.Lock()


_with_files: WeakSet[Content] = WeakSet()


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):  # conda's builds of Python lack it.
        return os.memfd_create("mrpipe")
    return os.open(tempfile.gettempdir(), os.O_TMPFILE | os.O_RDWR, 0o600)


def buffers_into(frames: list[memoryview]) -> Callable[[PickleBuffer], bool]:
    """A pickler's `buffer_callback`. Only buffers that are too small to matter stay inside."""

    def stays(buffer: PickleBuffer) -> bool:
        if not (small := (raw := buffer.raw()).nbytes < 4096):
            frames.append(raw)
        return small

    return stays


def digest_of(frames: Frames) -> str:
    """The same for equal frames, in any process."""
    hashed = sha256(repr(list(map(len, frames))).encode())
    for frame in frames:
        hashed.update(frame)
    return hashed.hexdigest()


def _map(file: _File) -> mmap.mmap:
    try:
        # The caller gives the number to another file once the run is over.
        if os.stat(file.path).st_ino != file.inode:
            raise FileNotFoundError("the run is over")
        with open(file.path, "rb") as opened:
            return mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise WorkerError(
            f"A worker cannot map a large value from the caller's memory ({error}). It must run on "
            "the caller's machine, as the caller's user."
        ) from error
