"""CSV files as people save them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

from mrpipe.errors import ReadError, UsageError
from mrpipe.io.files.file import File
from mrpipe.io.files.lines import blocks, codec_name, lines
from mrpipe.io.files.paths import Paths, anchor
from mrpipe.io.files.spans import Span
from mrpipe.io.formats import tables
from mrpipe.io.formats.csv.cells import Converter, Unreadable, convert
from mrpipe.io.formats.csv.headers import Layout, bare_name, find_layout
from mrpipe.io.formats.csv.quoting import Malformed, record_starts, records
from mrpipe.io.formats.linewise import Chunk, Complain, LineSource, keeping, parsed
from mrpipe.text import counted, show


@dataclass(frozen=True, repr=False)
class CsvSource(LineSource[dict[str, Any]]):
    columns: dict[str, Converter] | None
    header: tuple[str, ...] | None
    delimiter: str | None
    missing: frozenset[str]

    reader = "read_csv"

    def batch(self, values: list[Any]) -> Any:
        kinds = tables.kind_of(values)
        for name, kind in (self.columns or {}).items():
            if kinds[name] is None and kind in (int, float, bool, date, datetime):
                kinds[name] = kind
        return tables.present(tables.table(values, kinds), self.as_)

    def align(self, file: File, edges: Sequence[int]) -> Sequence[int]:
        layout = self._layout(file)
        if layout is None:
            return [0, file.size]
        table = blocks(file, self.encoding, layout.start)
        inner = [edge for edge in edges[:-1] if edge > layout.start]
        return [0, *record_starts(table, layout.dialect, self.encoding, inner), file.size]

    def chunks(self, span: Span, complain: Complain) -> Iterator[Chunk]:
        layout = self._layout(span.file)
        if layout is None:
            return
        start = max(span.start, layout.start)
        texts = lines(span.file, self.encoding, start, span.stop, ends=True)
        with self._explained(span.file):
            for offsets, rows in records(texts, layout.dialect):
                if not self.header and offsets[:1] == [layout.start]:
                    del offsets[0], rows[0]
                chunk = keeping((offsets, rows), map(str.strip, map("".join, rows)))
                yield from parsed(chunk, partial(self._dicts, layout), complain)

    def _layout(self, file: File) -> Layout | None:
        numbered = chain.from_iterable(zip(*p) for p in lines(file, self.encoding, ends=True))
        wanted = list(self.columns) if self.columns else None
        with self._explained(file):
            return find_layout(numbered, wanted, self.header, self.delimiter)

    @contextmanager
    def _explained(self, file: File) -> Iterator[None]:
        try:
            yield
        except Malformed as error:
            offset, cause = error.args
            raise ReadError(f"{self.locate(file, (file.name, offset))}: {cause}") from None

    def _dicts(self, layout: Layout, rows: Sequence[list[str]]) -> list[dict[str, Any]]:
        if layout.spare or set(map(len, rows)) != {layout.width}:
            for row in rows:
                _check_width(row, layout)
        if self.columns is None:
            return list(map(dict, map(zip, repeat(layout.positions), rows)))
        columns = []
        for name, kind in self.columns.items():
            cells = list(map(itemgetter(layout.positions[name]), rows))
            try:
                columns.append(convert(cells, kind, self.missing))
            except Unreadable as error:
                raise ValueError(f"column {show(name)}: {error}") from None
        return list(map(dict, map(zip, repeat(self.columns), zip(*columns))))


def _check_width(row: list[str], layout: Layout) -> None:
    width = layout.width
    if not width <= len(row) <= width + layout.spare or "".join(row[width:]).strip():
        raise ValueError(
            f"column {min(len(row), width) + 1}: the row has {counted(len(row), 'cell')}, but the "
            f"header names {width}: {show(tuple(row))}. Quote any cell that holds "
            f"{layout.dialect.delimiter!r}. If a title is above the header, name the columns "
            "with columns=."
        )


def _converters(columns: Mapping[str, Converter] | Iterable[str]) -> dict[str, Converter]:
    names = tables.distinct_names(columns, "columns")
    found: dict[str, Any] = (
        dict(columns) if isinstance(columns, Mapping) else dict.fromkeys(names, str)
    )
    for name, kind in found.items():
        if not callable(kind):
            raise UsageError(
                f"Column {show(name)} needs a type such as int, or a function, not {show(kind)}."
            )
    return found


def read_csv(
    paths: Paths,
    columns: Mapping[str, Converter] | Iterable[str] | None = None,
    *,
    header: Iterable[str] | None = None,
    delimiter: str | None = None,
    missing: Iterable[str] = ("", "NA"),
    encoding: str = "utf-8",
    split_bytes: int | None = None,
) -> CsvSource:
    r"""Each row as a dict, keyed by `(path, byte offset)`. `columns` picks and converts cells.

    >>> import fsspec
    >>> fsspec.filesystem("memory").pipe("a.csv", b"Prices\nItem;Cost\ntea;2,5\n")
    >>> read_csv("memory://a.csv", {"item": str, "cost": float}).preview()
    {('memory://a.csv', 17): {'item': 'tea', 'cost': 2.5}}
    """
    converters = None if columns is None else _converters(columns)
    names = None if header is None else tables.distinct_names(header, "header")
    for name in converters or ():
        if names and bare_name(name) not in map(bare_name, names):
            raise UsageError(f"columns= has {show(name)}, which header= does not.")
    one_character = isinstance(delimiter, str) and len(delimiter) == 1
    if delimiter is not None and (not one_character or delimiter in '"\r\n'):
        raise UsageError(f"delimiter= takes one character, such as ';', not {show(delimiter)}.")
    if not isinstance(missing, Iterable):
        raise UsageError(f"missing= takes spellings, such as ['', '-999'], not {show(missing)}.")
    spellings = [missing] if isinstance(missing, str) else missing
    return CsvSource(
        anchor(paths),
        codec_name(encoding),
        converters,
        names,
        delimiter,
        frozenset(str(spelling).strip().casefold() for spelling in spellings),
        split_bytes=split_bytes,
    )
