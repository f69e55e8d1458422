"""What a CSV file's first rows show: each column's decimal mark and date order, and any totals."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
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
# What has a point and may be no number: a time or a day, a month and its year, or the reverse.
_TIME_OR_DATE = re.compile(r"([0-2]?\d|3[01])\.[0-5]\d|\d\d?\.(19|20)\d\d|(19|20)\d\d\.[0-5]?\d")
_PADDED = re.compile(r"0\d")


class FirstRows:
    """The rows in a file's head. Each answer is worked out once, when it is first needed.

    `numeric` names the columns that are read as numbers.
    """

    def __init__(
        self, head: Head, layout: Layout, missing: frozenset[str], numeric: frozenset[str]
    ) -> None:
        self.head, self.layout, self._missing = head, layout, missing
        self._is_numeric = {at: name in numeric for name, at in layout.positions.items()}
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
        """The offset of the last row with numbers, if it is labelled "Total" and has their sums."""
        if b"total" not in self.head.data.rstrip(b'\r\n\t ,;|"')[-2000:].lower():
            return None
        rows = [cells for _, cells in self._all]
        if not any(_TOTAL.fullmatch(_label(cells)) for cells in rows):
            return None
        columns = [
            read_column([cells[position] for cells in rows], column._replace(kind=Decimal))[0]
            for position, column in numbers
        ]
        filled = (n for values in columns for n, value in enumerate(values) if value is not None)
        last = max(filled, default=0)
        if not last or not _TOTAL.fullmatch(_label(rows[last])):
            return None
        repeats = _repeats(rows[last], rows[:last])
        has_sum = any(_is_total(values[last], values[:last], repeats) for values in columns)
        return self._all[last][0] if has_sum else None

    def comment_for(self, offset: int) -> str:
        """A `comment=` that leaves out the row of totals at this offset, and no other line."""
        dialect = self.layout.dialect
        lines = dict(self.head.lines(dialect))
        text = lines.pop(offset).rstrip("\r\n")
        start = text[: text.find(dialect.delimiter, text.lower().find("total")) + 1]
        return text if any(line.startswith(start) for line in lines.values()) else start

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
            mark = self._own_mark(position)
            if mark and mark not in shown and self._speaks_for_others(position, mark):
                shown.add(mark)
        if shown == {"."}:
            return "."
        # Semicolons are what spreadsheets write where the comma is the decimal mark. With another
        # delimiter, a cell such as 1,2 may as well be a list.
        if self.layout.dialect.delimiter == ";":
            return "," if shown == {","} else "unknown"
        return "unknown" if shown == {","} else "assumed"

    def _speaks_for_others(self, position: int, mark: Mark) -> bool:
        """Whether the column holds numbers, and not times, dates or codes that look like them."""
        cells = list(filter(None, map(str.strip, self._cells(position))))
        if not all(map(readings, cells)):
            return False
        if mark == "," or self.layout.dialect.delimiter == ",":
            return True
        telling = list(filter(mark_shown, cells))
        if any(map(_PADDED.match, telling)):
            return False
        if position in self._is_numeric:
            return self._is_numeric[position]
        numbers_items = telling[0] == "1.1"
        return not numbers_items and not all(map(_TIME_OR_DATE.fullmatch, telling))


def _label(cells: list[str]) -> str:
    return next(filter(None, map(str.strip, cells)))


def _repeats(row: list[str], above: list[list[str]]) -> bool:
    """Whether each cell after the row's label is blank, or is also in a row above."""
    _, *filled = ((cell, column) for cell, column in zip(row, zip(*above)) if cell.strip())
    return all(cell in column for cell, column in filled)


def _is_total(total: Decimal | None, above: list[Decimal | None], repeats: bool) -> bool:
    """To equal one number is weak evidence, so then the row must repeat, and not just a flag."""
    terms = list(filter(None, above))
    if total is None or (len(terms) < 2 and (not repeats or str(total) == "1")):
        return False
    return bool(terms) and _is_sum(total, terms)


def _is_sum(total: Decimal, terms: list[Decimal]) -> bool:
    """Whether `total` is the sum, apart from what rounding explains, up to 1% of it.

    >>> _is_sum(Decimal(100), [Decimal("33.3")] * 3), _is_sum(Decimal(4), [Decimal(1), Decimal(2)])
    (True, False)
    """
    try:
        rounding = (_last_place(total) + len(terms) * min(map(_last_place, terms))) / 2
        allowed = min(rounding, abs(float(total)) / 100)
        return math.isclose(float(total), math.fsum(terms), abs_tol=allowed)
    except (ArithmeticError, ValueError):
        return False


def _last_place(number: Decimal) -> float:
    """What 1 in the number's last digit is worth. NaN and infinities raise `ValueError`."""
    return math.pow(10, int(number.as_tuple().exponent))
