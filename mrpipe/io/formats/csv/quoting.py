"""CSV's structure: which line breaks end a record, and each record's cells."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

from mrpipe.io.files.lines import LONGEST

_ODD_RUN = re.compile(rb'"(?<!"")(?:"")*(?!")')


class Dialect(NamedTuple):
    """What parts the cells. If `spaced`, the spaces that follow the delimiter belong to it."""

    delimiter: str
    spaced: bool = False


class Malformed(Exception):
    """A broken header or quote. Its arguments are the offset of the row, and the cause and fix."""


@cache
def parser() -> Any:
    """A private copy of the `csv` module's core, whose field limit is not the process's."""
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(LONGEST)
    return module


def records(
    chunks: Iterable[tuple[list[int], list[str]]], dialect: Dialect
) -> Iterator[tuple[list[int], list[list[str]]]]:
    """From chunks of lines with their offsets, the offsets and the cells of records."""
    waiting: list[int] = []

    def feed() -> Iterator[list[str]]:
        for line_offsets, texts in chunks:
            waiting.extend(line_offsets)
            yield texts

    reader = parser().reader(
        chain.from_iterable(feed()),
        delimiter=dialect.delimiter,
        skipinitialspace=dialect.spaced,
        strict=True,
    )
    done = 0
    while True:
        offsets, rows, used, full = [], [], 0, 0
        try:
            for row in reader:
                offsets.append(waiting[used])
                rows.append(row)
                used = reader.line_num - done
                full = full or len(waiting)
                if used >= full:
                    break
        except Exception as error:
            yield offsets, rows
            if isinstance(error, parser().Error):
                fix = 'Close it, and write a quote within a field as "".'
                raise Malformed(waiting[used], f"{_cause(str(error))}. {fix}") from None
            raise
        if not rows:
            return
        yield offsets, rows
        del waiting[:used]
        done += used


def _cause(complaint: str) -> str:
    if "end of data" in complaint:
        return "a quote opens in this row and never closes"
    if "field limit" in complaint:
        return f"a field is longer than {LONGEST >> 20} MiB, or its quote never closes"
    return "a quote that opens in this row is not closed at the end of its field"


def ends_in_quotes(block: bytes, opening: re.Pattern[bytes], inside: bool) -> bool:
    r"""Whether these whole lines end within a quoted field, given whether they start `inside` one.

    An even run of quotes changes nothing. An odd run at the start of a field opens or closes one.
    Any other odd run closes a field or is plain text, so what precedes it does not matter, and
    reading backwards seldom goes far. `opening` matches, backwards, what precedes a field.

    >>> comma = re.compile(b"[,\n]")
    >>> ends_in_quotes(b'5" pipe,"a\n', comma, False), ends_in_quotes(b'b",""\n', comma, True)
    (True, False)
    """
    if b'"' not in block:
        return inside
    backwards, flipped = block[::-1] + b"\n", False
    for run in _ODD_RUN.finditer(backwards):
        if not opening.match(backwards, run.end()):
            return flipped
        flipped = not flipped
    return inside != flipped


def record_starts(
    blocks: Iterable[tuple[int, bytes]], dialect: Dialect, encoding: str, edges: Sequence[int]
) -> Iterator[int]:
    """The offset of the first record at or after each edge, while there is one."""
    delimiter = re.escape(dialect.delimiter.encode(encoding)[::-1])
    opening = re.compile(b" *" * dialect.spaced + rb"(?:[\r\n]|%b)" % delimiter)
    wanted = list(reversed(edges))
    inside = False
    for offset, block in blocks:
        if not wanted:
            return
        whole = offset + len(block) <= wanted[-1] or (inside and b'"' not in block)
        for piece in [block] if whole else block.splitlines(keepends=True):
            while not inside and wanted and wanted[-1] <= offset:
                wanted.pop()
                yield offset
            text = piece if offset else piece.removeprefix(b"\xef\xbb\xbf")
            inside = ends_in_quotes(text, opening, inside)
            offset += len(piece)
