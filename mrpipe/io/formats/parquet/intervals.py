"""Parquet's INTERVAL columns as durations. Arrow leaves each value as 12 bytes."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import Any

from mrpipe.errors import ReadError
from mrpipe.extras import require
from mrpipe.io.files.file import File
from mrpipe.text import show

_DAY_MILLISECONDS = 86_400_000
_months_days_milliseconds = struct.Struct("<3i").unpack


def interval_columns(parquet: Any, schema: Any) -> list[str]:
    """The names of the columns that are intervals, or that hold some."""
    names = [field.name for field in schema if "fixed_size_binary[12]" in str(field.type)]
    stored = parquet.schema if names else ()
    paths = [f"{column.path}." for column in stored if column.converted_type == "INTERVAL"]
    return [name for name in names if any(path.startswith(f"{name}.") for path in paths)]


def duration_types(names: Iterable[str]) -> dict[str, Any]:
    """The types that these columns have after `with_durations`."""
    return {name: require("pyarrow", "tables").duration("ms") for name in names}


def with_durations(file: File, table: Any, names: Iterable[str]) -> Any:
    """The table, with those of these columns that it has as durations."""
    pa = require("pyarrow", "tables")
    for name, kind in duration_types(names).items():
        if name in table.column_names:
            if table[name].type != pa.binary(12):
                raise _refusal(file, name, "intervals inside lists, structs or maps")
            cells = [cell and _milliseconds(file, name, cell) for cell in table[name].to_pylist()]
            table = table.set_column(table.column_names.index(name), name, pa.array(cells, kind))
    return table


def _milliseconds(file: File, name: str, cell: bytes) -> int:
    months, days, milliseconds = _months_days_milliseconds(cell)
    if months:
        raise _refusal(file, name, "an interval with months, which has no fixed length")
    return int(days * _DAY_MILLISECONDS + milliseconds)


def _refusal(file: File, name: str, what: str) -> ReadError:
    return ReadError(
        f"{file}: column {show(name)} has {what}. Leave it out of columns=, or write the file "
        "with numbers in its place."
    )
