"""A result with its own keys and values, stored in the format that docs/output.md defines."""

from __future__ import annotations

import errno
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from operator import attrgetter
from typing import IO, Any, NamedTuple

from mrpipe.errors import ReadError, SerializationError
from mrpipe.io import frames
from mrpipe.io.files import manifest
from mrpipe.io.files.paths import reach
from mrpipe.io.files.places import PathLike, Place, place
from mrpipe.io.output.folder import FolderSink
from mrpipe.io.output.format import Format
from mrpipe.io.sink import Batch, Sink
from mrpipe.io.source import CountedSource, Reject, Source, Split
from mrpipe.text import printable, show

# A split unpickles whole frames, so they are kept small.
_FRAME_BYTES = 128 * 2**10
_FRAME_RECORDS = 1024


class _Stored(NamedTuple):
    """A frame that is ready to be written, and the names of the script's classes so far."""

    data: bytes
    records: int
    classes: set[str]


@dataclass(frozen=True)
class PickleFormat(Format):
    name = "pickle"

    def chunks(self, batches: Iterable[Batch]) -> Iterator[tuple[None, _Stored]]:
        copies: dict[type, tuple[str | None, bytes]] = {}
        count = 1
        for keys, values in batches:
            start = 0
            while start < len(keys):
                some = list(keys[start : start + count]), list(values[start : start + count])
                frame, records = _frame(*some, copies), len(some[0])
                count = max(1, min(records * _FRAME_BYTES // len(frame), 4 * count, _FRAME_RECORDS))
                if records == 1 or len(frame) <= 4 * _FRAME_BYTES:
                    classes = {name for name, _ in copies.values() if name}
                    yield None, _Stored(frame, records, classes)
                    start += records

    def save(self, stream: IO[bytes], schema: None, chunks: Iterable[_Stored]) -> dict[str, Any]:
        index, classes = [], set()
        for frame in chunks:
            stream.write(frame.data)
            index.append([frame.records, len(frame.data), zlib.crc32(frame.data)])
            classes |= frame.classes
        return {"frames": index, "classes": sorted(classes)}

    def source(self, result: Place) -> Source[Any, Any]:
        return PickleSource(result)


def _frame(keys: list[Any], values: list[Any], copies: dict[type, Any]) -> bytes:
    try:
        return frames.dumps((keys, values), copies)
    except MemoryError:
        raise
    except Exception as error:
        if len(keys) > 1:
            for key, value in zip(keys, values):
                _frame([key], [value], copies)
        raise SerializationError(
            f"to_pickle cannot store the record with key {show(keys[0])}: {printable(str(error))}. "
            "Turn it into plain data with map_values first."
        ) from error


class _Frame(NamedTuple):
    part: str
    offset: int
    size: int
    checksum: int
    start: int
    stop: int


@dataclass
class _Frames(Split):
    """The records from `start` up to `stop`. It carries the script's classes to the worker."""

    folder: Place
    frames: Sequence[_Frame]
    start: int
    stop: int
    classes: dict[str, type]

    def __post_init__(self) -> None:
        self.size = sum(
            frame.size
            * (min(frame.stop, self.stop) - max(frame.start, self.start))
            // (frame.stop - frame.start)
            for frame in self.frames
        )

    def __str__(self) -> str:
        return f"{self.folder}, records {self.start:,} up to {self.stop:,}"

    def read(self, reject: Reject) -> Iterable[tuple[Any, Any]]:
        return chain.from_iterable(self._by_frame())

    def _by_frame(self) -> Iterator[Iterable[tuple[Any, Any]]]:
        for part, run in groupby(self.frames, attrgetter("part")):
            with (self.folder / part).open() as stream:
                for frame in run:
                    stream.seek(frame.offset)
                    keys, values = self._load(frame, stream.read(frame.size))
                    wanted = slice(max(self.start - frame.start, 0), self.stop - frame.start)
                    yield zip(keys[wanted], values[wanted])

    def _load(self, frame: _Frame, data: bytes) -> Any:
        where = f"{self.folder / frame.part}, byte {frame.offset}"
        if zlib.crc32(data) != frame.checksum:
            raise ReadError(f"{where}: the part is damaged or was replaced. Write it again.")
        try:
            return frames.loads(data, self.classes)
        except MemoryError:
            raise
        except Exception as error:
            raise ReadError(
                f"{where}: the records cannot be unpickled here ({printable(repr(error))}). "
                "They need the modules and classes that they were written with."
            ) from error


class PickleSource(CountedSource[Any, Any]):
    """`count` reads the manifest afresh, as each run does first, and `between` goes by that."""

    def __init__(self, folder: Place) -> None:
        self.folder = folder
        self._index, self._classes = _read_index(folder)

    def __repr__(self) -> str:
        return f"read_pickle({show(self.folder.name)})"

    def files(self) -> Sequence[str]:
        return reach([self.folder])

    def count(self) -> int:
        self._index, self._classes = _read_index(self.folder)
        return self._index[-1].stop if self._index else 0

    def between(self, start: int, stop: int) -> Split:
        first = bisect_right(self._index, start, key=attrgetter("stop"))
        last = bisect_left(self._index, stop, key=attrgetter("start"))
        classes = frames.script_classes(self._classes)
        return _Frames(self.folder, self._index[first:last], start, stop, classes)


def _read_index(folder: Place) -> tuple[list[_Frame], set[str]]:
    if not folder.exists():
        raise FileNotFoundError(errno.ENOENT, "No such folder", folder.name)
    listing = manifest.verified(folder)
    if not listing or listing.get("format") != "pickle":
        raise ReadError(
            f"{folder} is not a folder that to_pickle wrote. An export has its own reader: "
            "read_jsonl, read_csv or read_parquet."
        )
    index: list[_Frame] = []
    position = 0
    try:
        for part in listing["parts"]:
            offset = 0
            for count, size, checksum in part["frames"]:
                index.append(
                    _Frame(part["name"], offset, size, checksum, position, position + count)
                )
                offset, position = offset + size, position + count
            if offset != part["bytes"]:
                raise ValueError("the frames do not fill their part")
        return index, {name for part in listing["parts"] for name in part["classes"]}
    except (ValueError, LookupError, TypeError) as error:
        raise manifest.damaged(folder) from error


def to_pickle(folder: PathLike, *, overwrite: bool = False) -> Sink:
    """For `job.run(data, into=...)`: store the result exactly, for `read_pickle`.

    >>> to_pickle("counts")
    to_pickle('counts')
    """
    return FolderSink(PickleFormat(), place(folder), overwrite)


def read_pickle(folder: PathLike) -> Source[Any, Any]:
    """The pairs that `to_pickle` wrote. A pickle can run code, so read only folders you trust.

    >>> read_pickle("absent")
    Traceback (most recent call last):
    FileNotFoundError: [Errno 2] No such folder: 'absent'
    """
    return PickleSource(place(folder))
