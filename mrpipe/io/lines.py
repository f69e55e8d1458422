"""A file's bytes as lines with their offsets, a block at a time so that C does the work.

A line ends in LF, CRLF or CR, as it does for `open`. It belongs to the span that it starts in.
"""

from __future__ import annotations

import codecs
import io
import re
import threading
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import accumulate
from typing import IO

from mrpipe.errors import ReadError, UsageError
from mrpipe.io.paths import File
from mrpipe.text import show

LONGEST = 256 * 2**20
BLOCK = 64 * 2**10

_ENDING = re.compile(rb"\r\n?|\n")
_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)\Z", re.IGNORECASE)
_marking = threading.Lock()


def codec_name(encoding: str) -> str:
    """The codec's own name. A BOM is dealt with here, not by the codec."""
    try:
        "".encode(encoding)
    except (LookupError, TypeError):
        raise UsageError(f"encoding={show(encoding)} is not a text encoding.") from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


@cache
def is_splittable(encoding: str) -> bool:
    """Whether an ASCII byte always stands for itself, so that reading can start at any line.

    >>> is_splittable("cp1252"), is_splittable("utf-16"), is_splittable("shift_jis")
    (True, False, False)
    """
    decoder = codecs.getincrementaldecoder(encoding)
    characters = [decoder("replace").decode(bytes([byte])) for byte in range(256)]
    keeps_ascii = characters[:128] == list(map(chr, range(128)))
    return encoding == "utf-8" or (keeps_ascii and all(characters))


def undecodable(file: File, where: str, encoding: str) -> ReadError:
    return ReadError(
        f"{file}, {where}: this is not {encoding} text. Pass the file's own encoding, as in "
        "encoding='cp1252' or encoding='utf-16'."
    )


def blocks(
    file: File, encoding: str, start: int = 0, stop: int | None = None
) -> Iterator[tuple[int, bytes]]:
    """Runs of whole lines, with their offsets. An encoding that cannot be split comes as UTF-8."""
    if _TAR.search(file.name):  # Its headers and padding are valid UTF-8.
        raise ReadError(f"{file} is a tar archive, not text. Unpack it, and read the folder.")
    with file.open() as stream:
        # One byte back, the first ending shows where the span's first line starts.
        position = offset = max(start - 1, 0)
        if position:
            stream.seek(position)
        foreign = start > 0
        held: list[bytes] = []
        for data in _reads(file, stream, encoding, BLOCK if stop is None else stop - start + 256):
            base, position = position, position + len(data)
            first = _ending(data, 0)
            if (base + first.start() if first else position) - offset > LONGEST and not foreign:
                raise ReadError(
                    f"{file}, byte {offset:,}: the line is longer than {LONGEST >> 20} MiB. "
                    "Break it up, or check that this file is text."
                )
            if foreign:
                offset = base + first.end() if first else position
                data, base, foreign = data[offset - base :], offset, not first
            if stop is not None and offset >= stop:
                return
            if stop is not None and (last := _ending(data, max(stop - 1 - base, 0))):
                yield offset, b"".join([*held, data[: last.end()]])
                return
            if end := max(data.rfind(b"\n"), data.rfind(b"\r")) + 1:
                yield offset, b"".join([*held, data[:end]])
                offset, held = base + end, []
            held.append(data[end:])
        if position < file.size and not file.codec and is_splittable(encoding):
            raise ReadError(f"{file} was truncated while it was being read. Run the job again.")
        if position > offset:
            yield offset, b"".join(held)


def _ending(data: bytes, start: int) -> re.Match[bytes] | None:
    # Within a very long line, `in` is a hundred times as fast as the pattern.
    return _ENDING.search(data, start) if b"\n" in data or b"\r" in data else None


def _reads(file: File, stream: IO[bytes], encoding: str, wanted: int) -> Iterator[bytes]:
    """The stream in pieces that never part a CR from its LF."""
    pieces = _raw(stream, wanted) if is_splittable(encoding) else _recoded(file, stream, encoding)
    held = b""
    for piece in pieces:
        data = held + piece
        held = b"\r" if data.endswith(b"\r") else b""
        yield data.removesuffix(held)
    yield held


def _raw(stream: IO[bytes], wanted: int) -> Iterator[bytes]:
    while data := stream.read(min(wanted, BLOCK)):
        yield data
        wanted = BLOCK


def _recoded(file: File, stream: IO[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for data in _raw(stream, BLOCK):
            yield decoder.decode(data).encode()
        yield decoder.decode(b"", final=True).encode()
    except UnicodeDecodeError as error:
        offset = stream.tell() - len(error.object) + error.start
        raise undecodable(file, f"byte {offset}", encoding) from None
    except UnicodeError:  # UTF-16 with no BOM
        raise undecodable(file, "byte 0", encoding) from None


def lines(
    file: File, encoding: str, start: int = 0, stop: int | None = None, *, ends: bool = False
) -> Iterator[tuple[list[int], list[str]]]:
    """The offsets and the text of each block's lines, with their endings if `ends`."""
    codec = encoding if is_splittable(encoding) else "utf-8"
    for offset, block in blocks(file, encoding, start, stop):
        try:
            text = block.decode(codec)
        except UnicodeDecodeError as error:
            # The lines before it come first, so that the earliest failure is the one reported.
            bad = error.start
            good = block[: max(block.rfind(b"\n", 0, bad), block.rfind(b"\r", 0, bad)) + 1]
            yield _split(offset, good, good.decode(codec), ends)
            line = LineCounter(file, encoding).line_at(offset + len(good))
            raise undecodable(file, f"line {line}, byte {offset + bad}", encoding) from None
        yield _split(offset, block, text, ends)


def _split(offset: int, block: bytes, text: str, ends: bool) -> tuple[list[int], list[str]]:
    if offset == 0:
        text = text.removeprefix("\ufeff")
    if not text:
        return [], []
    offsets = list(accumulate(map(len, block.splitlines(keepends=True)), initial=offset))
    offsets.pop()
    if ends:
        return offsets, io.StringIO(text, newline="").readlines()
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return offsets, text.split("\n")[: len(offsets)]


@lru_cache(maxsize=64)
def _milestones(stamp: bytes, member: str | None) -> list[tuple[int, int]]:
    """The offsets in a file whose line numbers this process has counted, in order."""
    return [(0, 1)]


class LineCounter:
    """Turns rising offsets into line numbers. A file's splits share about one pass over it."""

    def __init__(self, file: File, encoding: str) -> None:
        self._file, self._encoding = file, encoding
        self._blocks: Iterator[tuple[int, bytes]] | None = None
        self._offset, self._block, self._used, self._line = 0, b"", 0, 1

    def line_at(self, offset: int) -> int:
        known = _milestones(self._file.stamp, self._file.member)
        if self._blocks is None:
            if is_splittable(self._encoding):
                self._offset, self._line = known[bisect_left(known, (offset + 1,)) - 1]
            self._blocks = blocks(self._file, self._encoding, self._offset)
        while True:
            block, start = self._block, self._used
            self._used = stop = min(offset - self._offset, len(block))
            self._line += block.count(b"\n", start, stop)
            if block.find(b"\r", start, stop) >= 0:
                self._line += block.count(b"\r", start, stop) - block.count(b"\r\n", start, stop)
            if self._offset + stop == offset or not (following := next(self._blocks, None)):
                return self._line
            (self._offset, self._block), self._used = following, 0
            with _marking:
                if self._offset > known[-1][0] + 16 * BLOCK:
                    known.append((self._offset, self._line))
