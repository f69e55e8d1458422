"""Writing CSV, a column at a time.

The bytes are those of `csv.writer`, which is several times slower because it looks at each
character. Here one search of a whole column shows whether any of its cells needs attention.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain
from typing import IO, Any

from mrpipe.errors import WriteError
from mrpipe.io.files.places import Place
from mrpipe.io.formats.csv.reader import CsvSource
from mrpipe.io.output import rows
from mrpipe.io.output.export import Export
from mrpipe.io.output.plain import Holds, plain
from mrpipe.io.source import Source
from mrpipe.text import show

Names = tuple[str, ...]

_HOLDS = Holds(
    {str, int, float, bool, Decimal, date, datetime, time},
    # The text of a pandas Timestamp keeps its nanoseconds.
    lambda kind: str if kind is getattr(sys.modules.get("pandas"), "Timestamp", None) else None,
)
# In cells that each have a NUL before and after them, this finds the start of a formula. A minus
# sign is harmless if all that follows it is a number, with whichever decimal mark.
_FORMULA = re.compile(r"\0(?=[\t\r]|\s*[-=+@])(?!-[.,]?\d[\d.,]*([eE][-+]?\d+)?\0)", re.ASCII)
_SPECIAL = re.compile('[",\r\n]')
_WRITTEN_CELL = re.compile(rb'("[^"]*(?:""[^"]*)*"|[^,\r]*)(?:,|\r\n)')


class CsvFormat(Export):
    """A chunk is some lines, as bytes. A schema is a tuple of column names."""

    name = "csv"

    def encode(self, keys: Sequence[Any], values: Sequence[Any], schema: Any) -> tuple[Any, Any]:
        columns = rows.columns(keys, values, self.key, _HOLDS)
        if not columns:
            return schema, None
        count = len(next(iter(columns.values())))
        names = tuple(dict.fromkeys(chain(schema or (), columns)))
        if len(keys) > 1:
            rows.refuse_large(count, len(names))
        if names != schema:
            rows.refuse_wide(len(names))
            # An empty name is allowed, since pandas saves its index under one.
            if any(map(str.isspace, names)):
                raise ValueError("the name of a column is only spaces")
            "".join(names).encode()  # This raises for a lone surrogate.
        texts = {name: _texts(rows.as_list(column)) for name, column in columns.items()}
        _refuse_blank_rows(list(texts.values()))
        missing = [""] * count
        return names, _lines([_quoted(texts[name]) if name in texts else missing for name in names])

    def save(
        self, stream: IO[bytes], codec: str | None, schema: Names, chunks: Iterable[bytes]
    ) -> dict[str, Any]:
        return super().save(stream, codec, schema, chain([_header(schema)], chunks))

    def common(self, schemas: Iterable[Names]) -> Names:
        names = tuple(dict.fromkeys(chain.from_iterable(schemas)) or self.empty_names())
        rows.refuse_wide(len(names))
        if names == ("",):
            raise WriteError(
                "to_csv would write a blank header, as the only field has no name. Name it in a "
                "last step of the job."
            )
        if clashes := {_inert(name) for name in names if _inert(name) != name}.intersection(names):
            name = min(clashes)
            raise WriteError(
                f"to_csv would write the fields {show(name[1:])} and {show(name)} under one name, "
                "as it puts ' before a formula. Rename one in a last step of the job."
            )
        return names

    def load(self, stream: IO[bytes], own: Names, schema: Names) -> Iterator[bytes]:
        stream.read(len(_header(own)))
        if own == schema:
            yield from super().load(stream, own, schema)
            return
        positions = {name: position for position, name in enumerate(own)}
        order = [positions.get(name, -1) for name in schema]
        for row in _written_rows(stream):
            cells = [*_WRITTEN_CELL.findall(row), b""]
            yield b",".join(map(cells.__getitem__, order)) + b"\r\n"

    def source(self, result: Place, codec: str | None) -> Source[Any, Any]:
        return CsvSource((result,), "utf-8", None, None, ",", frozenset(), compression=codec)


def _texts(column: Sequence[Any]) -> Sequence[str]:
    """The cells as text that a spreadsheet will not run.

    >>> _texts(["=1+1", -2, "-2", "-2+3", None])
    ["'=1+1", '-2', '-2', "'-2+3", '']
    """
    kinds = set(map(type, column))
    if kinds == {str}:
        return column if _has_no_formula(column) else list(map(_inert, column))
    if kinds <= {int, float}:
        return list(map(repr, column))
    column = plain(column, _HOLDS)
    if not _has_no_formula([cell for cell in column if type(cell) is str]):
        column = [_inert(cell) if type(cell) is str else cell for cell in column]
    return ["" if cell is None else str(cell) for cell in column]


def _has_no_formula(cells: Sequence[str]) -> bool:
    text = "\0".join(["", *cells, ""])
    if not any(sign in text for sign in "-=+@\t\r"):
        return True
    return text.count("\0") == len(cells) + 1 and not _FORMULA.search(text)


def _inert(cell: str) -> str:
    """The cell, with ' before it if it is a formula."""
    return f"'{cell}" if _FORMULA.match("\0" + cell.replace("\0", "?") + "\0") else cell


def _quoted(cells: Sequence[str]) -> Sequence[str]:
    """The cells, in quotes where they need them.

    >>> _quoted(["a", 'b, "c"'])
    ['a', '"b, ""c""\"']
    """
    text = "".join(cells)
    if not any(sign in text for sign in '",\r\n'):
        return cells
    special = _SPECIAL.search
    return ['"' + cell.replace('"', '""') + '"' if special(cell) else cell for cell in cells]


def _refuse_blank_rows(columns: list[Sequence[str]]) -> None:
    if not all(map(str.strip, columns[0])) and not all(map(str.strip, map("".join, zip(*columns)))):
        raise ValueError("its row would be blank, and readers drop those")


def _lines(columns: Iterable[Sequence[str]]) -> bytes:
    return "\r\n".join([*map(",".join, zip(*columns)), ""]).encode()


def _header(names: Names) -> bytes:
    return _lines([name] for name in _quoted(_texts(names)))


def _written_rows(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Join the lines of each row. `csv.reader` would refuse a cell past its size limit."""
    row, quotes = [], 0
    for line in lines:
        row.append(line)
        quotes += line.count(b'"')
        if quotes % 2 == 0:
            yield b"".join(row)
            row.clear()
