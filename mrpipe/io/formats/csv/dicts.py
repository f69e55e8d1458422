"""A block's cells as one dict for each row, with the values that the user asked for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, NamedTuple

from toolz import groupby

from mrpipe.io.formats.csv.cells import Column, Converter, read_column
from mrpipe.io.formats.csv.rows import Rows
from mrpipe.text import show

# With more columns than this, a block has too few rows to convert each column by itself.
_NARROW = 40


class Group(NamedTuple):
    """Columns that are converted together. `column` says how, and is `None` for plain text."""

    names: list[str]
    positions: list[int]
    column: Column | None


def grouped(
    positions: Mapping[str, int],
    kinds: Mapping[str, Converter],
    column_at: Callable[[int, Converter], Column],
    spelling_at: Callable[[int, Converter], object],
) -> list[Group]:
    """Each column alone or, if they are many, with all those of the same type and spelling."""

    def likeness(name: str) -> object:
        kind = kinds.get(name, str)
        return id(kind), spelling_at(positions[name], kind)

    def group(names: list[str]) -> Group:
        kind, places = kinds.get(names[0], str), [positions[name] for name in names]
        return Group(names, places, None if kind is str else column_at(places[0], kind))

    if len(positions) <= _NARROW:
        return [group([name]) for name in positions]
    return list(map(group, groupby(likeness, positions).values()))


def as_dicts(
    rows: Rows, blank: dict[str, Any], groups: list[Group]
) -> tuple[list[dict[str, Any]], dict[int, str]]:
    """Each row as a copy of `blank` filled in, and what is wrong with each bad one by its index."""
    # Filling copies of one dict is twice as fast as `dict(zip(...))`.
    dicts = list(map(dict.copy, repeat(blank, len(rows.offsets))))
    causes: dict[int, str] = {}
    for names, positions, column in groups:
        values = _cells(rows, positions)
        if column:
            values, failures = read_column(values, column)
            for index, cause in failures.items():
                row_index, name_index = divmod(index, len(names))
                causes.setdefault(row_index, f"column {show(names[name_index])}: {cause}")
        if len(names) == 1:
            [name] = names
            for row, value in zip(dicts, values):
                row[name] = value
        else:
            rest = iter(values)
            for row in dicts:
                row.update(zip(names, rest))
    return dicts, causes


def _cells(rows: Rows, positions: list[int]) -> list[Any]:
    """The cells at these positions, row after row."""
    if len(positions) == 1:
        return rows.cells[positions[0] :: rows.stride]
    each_row = map(rows.row, range(len(rows.offsets)))
    return list(chain.from_iterable(map(itemgetter(*positions), each_row)))
