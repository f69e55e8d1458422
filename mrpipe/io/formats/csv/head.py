"""The first lines of a CSV file, which settle how the whole file is read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from mrpipe.io.formats.csv.quoting import LINE_END, Block, Dialect, any_number_of
from mrpipe.io.formats.csv.rows import csv_reader

DELIMITERS = ",;\t|"
SEARCHED_LINES = 1000
MOST_BYTES = 8 * 2**20
# Lines that start further in are left out, so that long lines do not make the head the whole file.
_SEARCHED_BYTES = 2**20
_FEWEST_LINES = 3

_BOM = "\ufeff".encode()
_LINE = re.compile(rb"[^\r\n]*+%b|[^\r\n]++" % LINE_END)
_EXCEL_HINT = re.compile(rb'sep=([^"\r\n][\x80-\xbf]{0,3})(?:%b|\Z)' % LINE_END)


class Head(NamedTuple):
    """The bytes of a file's first lines from the offset `start`, which is past any empty rows.

    `delimiter` is the user's, or the one that a first line such as `sep=;` names, or empty.
    `bom` is the length of the file's byte order mark.
    """

    start: int
    data: bytes
    delimiter: str
    bom: int

    def first_line(self) -> bytes:
        """The first line, with its ending."""
        found = _LINE.match(self.data)
        return found[0] if found else b""

    def lines(self, dialect: Dialect, start: int = 0) -> Iterator[tuple[int, str]]:
        """The offset and text of each line from the offset `start` on, except comments."""
        for line in _LINE.finditer(self.data, max(start - self.start, 0)):
            text = line[0].decode(dialect.codec, "replace")
            if not (dialect.comment and text.startswith(dialect.comment)):
                yield self.start + line.start(), text

    def rows(self, dialect: Dialect, start: int = 0) -> Iterator[tuple[int, list[str]]]:
        """The offset and cells of each row that is not blank, from the offset `start` on.

        Any quoting is accepted, since a title may hold quotes, and the dialect may be a wrong one.
        """
        offsets: list[int] = []

        def texts() -> Iterator[str]:
            for offset, text in self.lines(dialect, start):
                offsets.append(offset)
                yield text

        for cells in csv_reader(texts(), dialect):
            if "".join(cells).strip():
                yield offsets[0], cells
            offsets.clear()


def read_head(blocks: Iterator[Block], dialect: Dialect) -> tuple[Head, list[Block]]:
    r"""The head of a file, and the blocks that it came from. The delimiter may be empty.

    >>> read_head(iter([(0, b"sep=~\n~~\na~b\n")]), Dialect(""))[0]
    Head(start=9, data=b'a~b\n', delimiter='~', bom=0)
    """
    taken: list[Block] = []
    bom = size = lines = 0
    for offset, block in blocks:
        if not taken:
            skipped = 0
            if offset == 0:
                skipped = bom = len(_BOM) * (dialect.codec == "utf-8" and block.startswith(_BOM))
                if hint := _EXCEL_HINT.match(block, bom):
                    named = hint[1].decode(dialect.codec, "replace")[0]
                    skipped = hint.end()
                    dialect = dialect._replace(delimiter=dialect.delimiter or named)
            empty = _empty_rows(dialect).match(block, skipped)
            assert empty
            offset, block = offset + empty.end(), block[empty.end() :]
        if block:
            taken.append((offset, block))
            size += len(block)
            lines += block.count(b"\n") or block.count(b"\r")
        enough = size > _SEARCHED_BYTES and lines >= _FEWEST_LINES
        if enough or lines >= SEARCHED_LINES or size > MOST_BYTES:
            break
    data = _first_lines(b"".join(block[:MOST_BYTES] for _, block in taken)[:MOST_BYTES])
    return Head(taken[0][0] if taken else 0, data, dialect.delimiter, bom), taken


def _first_lines(data: bytes) -> bytes:
    """The lines that belong to the head, wherever the blocks happened to end."""
    lines = data.splitlines(keepends=True)
    if len(lines) <= SEARCHED_LINES and len(data) <= _SEARCHED_BYTES:
        return data
    starting_early = len(data[:_SEARCHED_BYTES].splitlines())
    return b"".join(lines[: min(max(starting_early, _FEWEST_LINES), SEARCHED_LINES)])


@lru_cache(maxsize=64)
def _empty_rows(dialect: Dialect) -> re.Pattern[bytes]:
    """Matches a run of comments, and of rows that are empty under any possible delimiter."""
    quote, comment = (
        re.escape(text.encode(dialect.codec)) for text in (dialect.quote, dialect.comment)
    )
    lines = [rb"%b[^\r\n]*+" % comment] if comment else []
    for delimiter in dialect.delimiter or DELIMITERS:
        mark = re.escape(delimiter.encode(dialect.codec))
        empty_quotes = b"|%b%b(?!%b)" % (quote, quote, quote) if quote else b""
        lines.append(any_number_of(rb"(?:%b)++|[ \t\f\v]++%b" % (mark, empty_quotes)))
    return re.compile(any_number_of(rb"(?:%b)(?:%b|\Z)" % (b"|".join(lines), LINE_END)))
