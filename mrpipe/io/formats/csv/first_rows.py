"""What a CSV file's first rows show: each column's decimal mark and date order, and any totals."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

from mrpipe.io.formats.csv.cells import Column, read_column
from mrpipe.io.formats.csv.dates import Order, order_shown
from mrpipe.io.formats.csv.head import Head
from mrpipe.io.formats.csv.numbers import Mark, mark_shown, readings
from mrpipe.io.formats.csv.rows import Layout

# Most columns are settled by one of the very first rows, so the others are parsed only on demand.
_FEW = 3
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


class FirstRows:
    """The rows in a file's head. Each answer is worked out once, when it is first needed."""

    def __init__(self, head: Head, layout: Layout, missing: frozenset[str]) -> None:
        self.head, self.layout, self._missing = head, layout, missing
        self._marks: dict[int, Mark | None] = {}
        self._orders: dict[int, Order] = {}

    def mark(self, position: int) -> Mark:
        """The decimal mark that the column's first telling cell shows, or else the file's."""
        return self._own_mark(position) or self._files_mark

    def order(self, position: int) -> Order:
        """The order of day and month that the column's first telling cell shows."""
        if position not in self._orders:
            shown = filter(None, map(order_shown, self._cells(position)))
            self._orders[position] = next(shown, "unknown")
        return self._orders[position]

    def totals_row(self, numbers: Iterable[tuple[int, Column]]) -> int | None:
        """The offset of a last row that is labelled "Total" and has the sums of these columns."""
        if b"total" not in self.head.data.rstrip(b'\r\n\t ,;|"')[-2000:].lower() or not self._all:
            return None
        offset, last = self._all[-1]
        if not _TOTAL.fullmatch(next(filter(None, map(str.strip, last)))):
            return None
        agreements = []
        for position, column in numbers:
            *above, total = read_column([cells[position] for _, cells in self._all], column)[0]
            terms = list(filter(None, above))
            if total is not None and len(terms) > 1:
                agreements.append(_is_sum(total, terms))
        return offset if any(agreements) else None

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        layout = self.layout
        rows = self.head.rows(layout.dialect, layout.start)
        return (row for row in rows if 0 <= len(row[1]) - layout.width <= layout.spare)

    @cached_property
    def _few(self) -> list[tuple[int, list[str]]]:
        return list(islice(self._rows(), _FEW))

    @cached_property
    def _all(self) -> list[tuple[int, list[str]]]:
        return list(self._rows())

    def _few_then_the_rest(self) -> Iterator[tuple[int, list[str]]]:
        yield from self._few
        yield from self._all[_FEW:]

    def _cells(self, position: int) -> Iterator[str]:
        """The column's cells, except missing ones."""
        for _, cells in self._few_then_the_rest():
            if cells[position].strip().casefold() not in self._missing:
                yield cells[position]

    def _own_mark(self, position: int) -> Mark | None:
        if position not in self._marks:
            shown = filter(None, map(mark_shown, self._cells(position)))
            self._marks[position] = next(shown, None)
        return self._marks[position]

    @cached_property
    def _files_mark(self) -> Mark:
        """The mark for a column that shows none, going by the file's other columns of numbers."""
        shown = set()
        for position in range(self.layout.width):
            mark, cells = self._own_mark(position), filter(str.strip, self._cells(position))
            if mark and mark not in shown and all(map(readings, cells)):
                shown.add(mark)
        if shown == {"."}:
            return "."
        # Semicolons are what spreadsheets write where the comma is the decimal mark. With another
        # delimiter, a cell such as 1,2 may as well be a list.
        if self.layout.dialect.delimiter == ";":
            return "," if shown == {","} else "unknown"
        return "unknown" if shown == {","} else "assumed"


def _is_sum(total: float, terms: list[float]) -> bool:
    """Whether `total` is the sum, apart from the rounding of floats.

    >>> _is_sum(0.3, [0.1, 0.2]), _is_sum(4, [1, 2])
    (True, False)
    """
    try:
        return math.isclose(total, sum(terms))
    except (ArithmeticError, ValueError):
        return False
