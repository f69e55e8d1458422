"""Writing Parquet."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from types import NoneType
from typing import IO, Any

from mrpipe.errors import UsageError
from mrpipe.extras import require
from mrpipe.io.files.places import Place
from mrpipe.io.formats import tables
from mrpipe.io.formats.parquet import ParquetSource
from mrpipe.io.formats.tables import Kind
from mrpipe.io.output import rows
from mrpipe.io.output.export import Export
from mrpipe.io.output.plain import Holds, plain
from mrpipe.io.source import Source
from mrpipe.text import show

Kinds = dict[str, Kind]

# A column of one of these types needs no other check.
_SIMPLE = {str, int, float, bool, bytes, date, timedelta}
_HOLDS = Holds(_SIMPLE | {Decimal, datetime, time, list, dict})
# What is in the name of an Arrow type whose values no other kind may be able to hold.
_BEYOND_PYTHON = re.compile(r"\bmap<|\buint64\b|\[ns\b")
_PAGE_CODECS = ("snappy", "gzip", "zstd", "lz4", "brotli")
_GROUP_ROWS, _GROUP_BYTES = 2**16, 16 * 2**20


@dataclass(frozen=True)
class ParquetFormat(Export):
    """A chunk is an Arrow table. A schema is a dict of the columns' kinds, as in `tables`."""

    page_codec: str

    name = "parquet"

    def encode(self, keys: Sequence[Any], values: Sequence[Any], schema: Any) -> tuple[Any, Any]:
        columns = rows.columns(keys, values, self.key, _HOLDS)
        if not columns:
            return schema, None
        count = len(next(iter(columns.values())))
        kinds, arrays = dict(schema or {}), {}
        for name, column in columns.items():
            kinds[name], arrays[name] = _array(name, column, kinds.get(name))
        if len(keys) > 1:
            rows.refuse_large(count, _width(kinds))
        if kinds != schema:
            rows.refuse_wide(_width(kinds))
        return kinds, _table(arrays, kinds, count)

    def save(
        self, stream: IO[bytes], codec: str | None, schema: Kinds, chunks: Iterable[Any]
    ) -> dict[str, Any]:
        pq = require("pyarrow.parquet", "tables")
        columns = _table({}, schema, 0).schema
        options = {"compression": self.page_codec, "write_page_checksum": True}
        with pq.ParquetWriter(stream, columns, **options) as writer:
            for group in _row_groups(chunks):
                writer.write_table(group, row_group_size=2 * _GROUP_ROWS)
        return {}

    def common(self, schemas: Iterable[Kinds]) -> Kinds:
        # The first kind wins a conflict, so that `load` can name the first record that differs.
        kinds: Kinds = reduce(tables.widen, schemas, {}) or dict.fromkeys(self.empty_names(), str)
        rows.refuse_wide(_width(kinds))
        return {name: _without_empty_dicts(kind, None) for name, kind in kinds.items()}

    def load(self, stream: IO[bytes], own: Kinds, schema: Kinds) -> Iterator[Any]:
        file = require("pyarrow.parquet", "tables").ParquetFile(stream, pre_buffer=False)
        for group in range(file.num_row_groups):
            yield from self._converted(file.read_row_group(group, use_threads=False), own, schema)

    def _converted(self, table: Any, own: Kinds, schema: Kinds) -> Iterator[Any]:
        """The table with the columns and types of `schema`, in pieces if it is large."""
        try:
            rows.refuse_large(len(table), _width(schema) - _width(own))
            arrays = {
                name: _cast(name, table[name], kind, schema[name]) for name, kind in own.items()
            }
        except ValueError as error:
            cause = str(error)
        else:
            yield _table(arrays, schema, len(table))
            return
        if not (half := len(table) // 2):
            [row] = table.to_pylist()
            if isinstance(self.key, str) and self.key in row:
                raise self.refusal(f"the record with key {show(row[self.key])}", cause)
            raise self.refusal(f"the row {show(row)}", cause)
        yield from self._converted(table[:half], own, schema)
        yield from self._converted(table[half:], own, schema)

    def source(self, result: Place, codec: str | None) -> Source[Any, Any]:
        return ParquetSource((result,), None, None)


def page_codec(compression: str | None) -> str:
    """pyarrow's name for the value of a `compression=` argument.

    >>> page_codec("infer"), page_codec("zst"), page_codec(None)
    ('snappy', 'zstd', 'none')
    """
    name = str(compression).lower()
    name = {"infer": "snappy", "gz": "gzip", "zst": "zstd"}.get(name, name)
    if name != "none" and name not in _PAGE_CODECS:
        raise UsageError(
            f"Parquet has no compression={show(compression)}. Pass one of "
            f"{', '.join(map(repr, _PAGE_CODECS))}, or None."
        )
    return name


def _array(name: str, column: Any, earlier: Kind) -> tuple[Kind, Any]:
    """The kind of a column whose earlier values had the kind `earlier`, and its Arrow array."""
    if not isinstance(column, Sequence):
        own, column = _arrow_column(column)
        if own and earlier in (None, own):
            return own, column
        if isinstance(own, tables.Exact):
            kind = tables.widen(earlier, own)
            return kind, _cast(name, column, own, kind)
        column = tables.cells(column)
    types = set(map(type, column)) - {NoneType}
    if len(types) == 1 and types <= _SIMPLE and earlier in (None, *types):
        [simple] = types
        return simple, tables.array(name, column, simple, check=False)
    column = plain(column, _HOLDS)
    kind = tables.widen(earlier, tables.kind_of(column))
    return kind, tables.array(name, column, _storable(kind))


def _arrow_column(column: Any) -> tuple[Kind, Any]:
    """The kind of a batch's column and the column as that kind, or `None` if its cells must tell.

    It has the kind that its rows would have, unless that would lose something.
    """
    if column.null_count == len(column):
        return None, column
    if kind := tables.flat_kind(column.type):
        with suppress(ValueError):
            return kind, column.cast(tables.arrow_type(kind))
    own = column.type
    if not _BEYOND_PYTHON.search(str(own)) or str(own).startswith(("dictionary", "extension")):
        return None, column
    if kind is tables.Zoned:
        own = require("pyarrow", "tables").timestamp("ns", "UTC")
    return tables.Exact(own), column.cast(own)


def _cast(name: str, array: Any, own: Kind, kind: Kind) -> Any:
    if repr(own) == repr(kind):
        return array.cast(tables.arrow_type(kind))
    try:
        return tables.array(name, array.to_pylist(), kind)
    except ValueError as error:
        if "NoneType" in str(error) and own != _storable(own):
            raise ValueError(f"column {show(name)} has dicts, but none has a field") from None
        raise


def _table(arrays: dict[str, Any], kinds: Kinds, count: int) -> Any:
    """A table of `count` rows, with nulls for the columns that `arrays` lacks."""
    pa = require("pyarrow", "tables")
    return pa.table(
        {
            name: arrays[name]
            if name in arrays
            else pa.nulls(count, tables.arrow_type(_storable(kind)))
            for name, kind in kinds.items()
        }
    )


def _storable(kind: Kind) -> Kind:
    """Parquet has no struct without fields, so one has a blank field until others give it some."""
    return _without_empty_dicts(kind, {"": None})


def _without_empty_dicts(kind: Kind, replacement: Kind) -> Kind:
    if isinstance(kind, dict):
        return {
            n: _without_empty_dicts(inner, replacement) for n, inner in kind.items()
        } or replacement
    return [_without_empty_dicts(kind[0], replacement)] if isinstance(kind, list) else kind


def _width(kind: Kind) -> int:
    """How many columns Parquet stores for this kind.

    >>> _width({"a": int, "b": [{"c": str, "d": str}]})
    3
    """
    if isinstance(kind, dict):
        return sum(map(_width, kind.values()))
    return _width(kind[0]) if isinstance(kind, list) else 1


def _row_groups(chunks: Iterable[Any]) -> Iterator[Any]:
    """Join small tables, since small row groups are slow to write and to read."""
    concat = require("pyarrow", "tables").concat_tables
    waiting, count, size = [], 0, 0
    for table in chunks:
        waiting.append(table)
        # Each array has an overhead, which counts when the tables are tiny.
        count, size = count + len(table), size + table.nbytes + 500 * table.num_columns
        if count >= _GROUP_ROWS or size >= _GROUP_BYTES:
            yield concat(waiting)
            waiting, count, size = [], 0, 0
    if waiting:
        yield concat(waiting)
