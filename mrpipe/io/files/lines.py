"""A file's bytes as lines with their offsets, a block at a time so that C does the work.

A line ends in LF, CRLF or CR, as it does for `open`. It belongs to the span that it starts in.
"""

from __future__ import annotations

import codecs
import io
import re
import sys
import threading
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import accumulate
from typing import IO

from mrpipe.errors import ReadError, UsageError
from mrpipe.io.files.file import File
from mrpipe.text import show

LONGEST = 256 * 2**20
BLOCK = 64 * 2**10

_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)\Z", re.IGNORECASE)
_marking = threading.RLock()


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


@contextmanager
def decoding(file: File, stream: IO[bytes], encoding: str) -> Iterator[None]:
    """Name the byte at which the decoding of what was last read from `stream` fails."""
    try:
        yield
    except UnicodeDecodeError as error:
        offset = stream.tell() - len(error.object) + error.start
        raise _undecodable(file, f"byte {offset}", encoding) from None
    except UnicodeError:  # UTF-16 with no BOM
        raise _undecodable(file, "byte 0", encoding) from None


def _undecodable(file: File, where: str, encoding: str) -> ReadError:
    return ReadError(
        f"{file}, {where}: this is not {encoding} text. If it is text, pass its own encoding, as "
        "in encoding='cp1252', 'utf-16' or, with no BOM, 'utf-16-le'."
    )


def blocks(
    file: File, encoding: str, start: int = 0, stop: int | None = None
) -> Iterator[tuple[int, bytes]]:
    """Runs of whole lines, with their offsets. An encoding that cannot be split comes as UTF-8."""
    if _TAR.search(file.name):  # Its headers and padding are valid UTF-8.
        raise ReadError(f"{file} is a tar archive, not text. Unpack it, and read the folder.")
    splittable = is_splittable(encoding)
    # Latin-1 has one character for each byte, so it finds the lines and changes nothing.
    stored, given = ("latin-1", "latin-1") if splittable else (encoding, "utf-8")
    expected = file.size if splittable and not file.codec else 0
    stop = sys.maxsize if stop is None else stop
    with (
        file.open() as stream,
        io.TextIOWrapper(stream, stored, newline="") as text,
        decoding(file, stream, encoding),
    ):
        # One byte back, the first ending shows where the span's first line starts. Offsets in
        # another encoding's UTF-8 are not the file's own, so that is read from the top.
        offset = max(start - 1, 0) if splittable else 0
        if offset:
            stream.seek(offset)
        while offset < start and (earlier := text.readline(stop - offset)):
            offset += len(earlier.encode(given))
        while offset < stop:
            head = text.read(min(BLOCK, stop - offset) - 1)
            block = (head + text.readline(LONGEST + 2)).encode(given)
            if len(block) > LONGEST and len(block.splitlines()[-1]) > LONGEST:
                good = _lines_before(block, LONGEST)
                yield offset, good
                raise ReadError(
                    f"{file}, byte {offset + len(good):,}: the line is longer than "
                    f"{LONGEST >> 20} MiB. Break it up, or check that this file is text."
                )
            if offset + len(block) < expected and not block.endswith((b"\n", b"\r")):
                raise ReadError(f"{file} was truncated while it was being read. Run the job again.")
            if not block:
                return
            yield offset, block
            offset += len(block)


def _lines_before(block: bytes, index: int) -> bytes:
    """The lines before a fault come first, so that the earliest failure is the one reported."""
    return block[: max(block.rfind(b"\n", 0, index), block.rfind(b"\r", 0, index)) + 1]


def lines(
    file: File,
    encoding: str,
    start: int = 0,
    stop: int | None = None,
    *,
    ends: bool = False,
    errors: str = "strict",
) -> Iterator[tuple[list[int], list[str]]]:
    """The offsets and the text of each block's lines, with their endings if `ends`."""
    codec = encoding if is_splittable(encoding) else "utf-8"
    for offset, block in blocks(file, encoding, start, stop):
        try:
            text = block.decode(codec, errors)
        except UnicodeDecodeError as error:
            good = _lines_before(block, error.start)
            yield _split(offset, good, good.decode(codec), ends)
            line = LineCounter(file, encoding).line_at(offset + len(good))
            where = f"line {line}, byte {offset + error.start}"
            raise _undecodable(file, where, encoding) from None
        yield _split(offset, block, text, ends)


def _split(offset: int, block: bytes, text: str, ends: bool) -> tuple[list[int], list[str]]:
    if offset == 0:
        text = text.removeprefix("\ufeff")
    if not text:
        return [], []
    if ends:
        texts = io.StringIO(text, newline="").readlines()
        return _offsets(offset, texts if block.isascii() else block.splitlines(True)), texts
    # `BytesIO` is the faster, but knows only LF.
    offsets = _offsets(offset, block.splitlines(True) if "\r" in text else io.BytesIO(block))
    texts = io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True).split("\n")
    del texts[len(offsets) :]
    return offsets, texts


def _offsets(first: int, whole_lines: Iterable[Sized]) -> list[int]:
    offsets = list(accumulate(map(len, whole_lines), initial=first))
    offsets.pop()
    return offsets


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
