"""Results for other tools: JSON lines, CSV and Parquet."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import IO, Any, ClassVar, TypeVar

from mrpipe.errors import WriteError
from mrpipe.extras import require
from mrpipe.io.files.places import PathLike, place
from mrpipe.io.formats import tables
from mrpipe.io.formats.csv.reader import CsvSource
from mrpipe.io.formats.jsonl import JsonSource
from mrpipe.io.formats.parquet import ParquetSource
from mrpipe.io.output import rows
from mrpipe.io.output.folder import FolderSink
from mrpipe.io.sink import Batch, Sink
from mrpipe.io.source import Source
from mrpipe.text import printable, show

T = TypeVar("T")
Rows = list[dict[str, Any]]

_ROWS_AT_ONCE = 2**14
_CELLS_AT_ONCE = 2**23
# A spreadsheet's limit. Dicts keyed by data pass it, and their table grows as their square.
_MOST_COLUMNS = 2**14
# What starts a formula, unless all that follows a minus sign is a number.
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?([eE][-+]?\d+)?\Z)([\t\r]|\s*[-=+@])", re.ASCII)


class _Export(FolderSink):
    holds: ClassVar[rows.Holds]

    def encoded(
        self, batches: Iterable[Batch], encode: Callable[[Rows], T], width: int = 1
    ) -> Iterator[T]:
        """Apply `encode` to runs of rows. If it cannot take one, name the record."""
        step = min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // width)
        for keys, values in batches:
            for start in range(0, len(keys), step):
                some = slice(start, start + step)
                yield self._encode(keys[some], values[some], encode)

    def refuse_wide(self, names: Sized) -> None:
        if len(names) > _MOST_COLUMNS:
            raise WriteError(
                f"to_{self.name} writes at most {_MOST_COLUMNS:,} columns, and each field name of "
                "a dict value makes one. Emit a record for each field, or use to_jsonl."
            )

    def _encode(self, keys: Sequence[Any], values: Sequence[Any], encode: Callable[[Rows], T]) -> T:
        try:
            return encode([rows.row(k, v, self.holds) for k, v in zip(keys, values)])
        except (ValueError, RecursionError) as error:
            cause = printable(str(error))
        if half := len(keys) // 2:
            self._encode(keys[:half], values[:half], encode)
            self._encode(keys[half:], values[half:], encode)
        raise WriteError(
            f"to_{self.name} cannot hold the record with key {show(keys[0])}: {cause}. Convert it "
            "in a last step of the job, or use to_pickle."
        )


class JsonSink(_Export):
    name = "jsonl"
    holds = rows.Holds({str, int, float, bool, list, dict}, nan=False)

    def dump(self, stream: IO[bytes], batches: Iterable[Batch], schema: Any) -> dict[str, Any]:
        for data in self.encoded(batches, _json_lines):
            stream.write(data)
        return {}

    def source(self) -> Source[Any, Any]:
        return JsonSource((self.folder,), "utf-8")


def _json_lines(table: Rows) -> bytes:
    return "\n".join([*map(json.JSONEncoder(ensure_ascii=False).encode, table), ""]).encode()


class CsvSink(_Export):
    name = "csv"
    holds = rows.Holds({str, int, float, bool, Decimal, date, datetime, time})
    needs_survey = True

    def survey(self, batches: Iterable[Batch]) -> list[str]:
        return self.settle(self.encoded(batches, _csv_names))

    def settle(self, surveys: Iterable[list[str]]) -> list[str]:
        names = list(dict.fromkeys(chain.from_iterable(surveys)))
        self.refuse_wide(names)
        if clashes := {_cell(name) for name in names if _cell(name) != name}.intersection(names):
            name = min(clashes)
            raise WriteError(
                f"to_csv would write the fields {show(name[1:])} and {show(name)} under one name, "
                "as it puts ' before a formula. Rename one in a last step of the job."
            )
        return names

    def dump(self, stream: IO[bytes], batches: Iterable[Batch], schema: Any) -> dict[str, Any]:
        names = schema or ["key", "value"]
        stream.write(_csv_lines(names, [dict(zip(names, names))]))
        for data in self.encoded(batches, partial(_csv_lines, names), len(names)):
            stream.write(data)
        return {}

    def source(self) -> Source[Any, Any]:
        return CsvSource((self.folder,), "utf-8", None, None, ",", frozenset())


def _csv_names(table: Rows) -> list[str]:
    names = list(dict.fromkeys(chain.from_iterable(table)))
    if not all(map(str.strip, names)):
        raise ValueError("a column needs a name that is not blank")
    return names


def _csv_lines(names: list[str], table: Rows) -> bytes:
    cells = [list(map(_cell, map(row.get, names))) for row in table]
    if not all(map(str.strip, map("".join, cells))):
        raise ValueError("its row would be blank, and readers drop those")
    text = io.StringIO()
    csv.writer(text).writerows(cells)
    return text.getvalue().encode()


def _cell(value: object) -> str:
    """The value as text that a spreadsheet will not run.

    >>> [_cell(value) for value in ["=1+1", -2, "-2", "-2+3", None]]
    ["'=1+1", '-2', '-2', "'-2+3", '']
    """
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return "" if value is None else str(value)


class ParquetSink(_Export):
    name = "parquet"
    holds = rows.Holds(CsvSink.holds.types | {bytes, timedelta, list, dict}, empty_dicts=False)
    needs_survey = True

    def survey(self, batches: Iterable[Batch]) -> tables.Kind:
        return self.settle(self.encoded(batches, tables.kind_of))

    def settle(self, surveys: Iterable[tables.Kind]) -> tables.Kind:
        # The first kind wins a conflict, so that `dump` can name the first record to differ.
        kinds: tables.Kind = None
        for survey in surveys:
            kinds = tables.widen(kinds, survey)
            self.refuse_wide(kinds or ())
        return kinds

    def dump(self, stream: IO[bytes], batches: Iterable[Batch], schema: Any) -> dict[str, Any]:
        kinds = schema or {"key": str, "value": str}
        encode = partial(tables.table, kinds=kinds, ragged=False)
        pq = require("pyarrow.parquet", "tables")
        with pq.ParquetWriter(stream, encode([]).schema, write_page_checksum=True) as writer:
            for table in self.encoded(batches, encode, len(kinds)):
                writer.write_table(table)
        return {}

    def source(self) -> Source[Any, Any]:
        return ParquetSource((self.folder,), None, None)


def to_jsonl(folder: PathLike, *, overwrite: bool = False) -> Sink:
    """For `job.run(data, into=...)`: export each record as one JSON object.

    >>> to_jsonl("counts", overwrite=True)
    to_jsonl('counts', overwrite=True)
    """
    return JsonSink(place(folder), overwrite)


def to_csv(folder: PathLike, *, overwrite: bool = False) -> Sink:
    """For `job.run(data, into=...)`: export each record as a row that is safe in a spreadsheet.

    >>> to_csv("counts")
    to_csv('counts')
    """
    return CsvSink(place(folder), overwrite)


def to_parquet(folder: PathLike, *, overwrite: bool = False) -> Sink:
    """For `job.run(data, into=...)`: export the records as Parquet files that share one schema.

    >>> to_parquet("counts")
    to_parquet('counts')
    """
    require("pyarrow.parquet", "tables")
    return ParquetSink(place(folder), overwrite)
