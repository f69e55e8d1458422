"""A CSV cell as a date or a datetime, in any usual spelling."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from functools import cache, lru_cache, partial
from typing import Any, Literal, TypeAlias

from mrpipe.io.formats.csv.unreadable import Unreadable, is_not

# The order of day and month in a column. "dmy" and "mdy" are the user's word, and hold for dotted
# dates too. The next two are what the first rows show. With "unknown", a cell is read only if it
# has one reading.
Order: TypeAlias = Literal["dmy", "mdy", "day first", "month first", "unknown"]

_MONTHS = "january february march april may june july august september october november december"
_MOMENT = re.compile(
    r"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\ +)?
    (\d{1,4}|[a-z]+) (?:st|nd|rd|th)? ([-/., ]+)
    (\d{1,2}|[a-z]+) (?:st|nd|rd|th)? [-/., ]+
    (\d{1,4}) \.?
    (?: (?:t|,?\ +(?:at\ )?)
        (?P<hour>\d\d?) : (?P<minute>\d\d) (?: : (?P<second>\d\d (?:[.,]\d+)?) )?
        \ * (?: (?P<half>[ap]) \.?m\.? )?
        \ * (?P<utc>z|utc|gmt)? \ * (?: (?P<sign>[+-]) (?P<hours>\d\d?) :? (?P<minutes>[0-5]\d)? )?
    )?""",
    re.VERBOSE,
)
# Unguarded, `fromisoformat` takes 10.30 for 10:00:00.3, 10-15 for an hour and an offset, and some
# Unix times for dates in the seventeenth century.
_ISO = re.compile(
    r"""(?:\d{4}-\d\d-\d\d|\d{8})
    (?: (?: [T\ ]\d\d:\d\d (?::\d\d(?:[.,]\d+)?)? | T\d{4} (?:\d\d(?:[.,]\d+)?)? )
        (?: Z | [+-]\d\d (?::?[0-5]\d){0,2} )?
      | [T\ ]\d\dZ?
    )?""",
    re.VERBOSE,
)
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
# `fromisoformat` accepts an offset of 75 minutes.
_BAD_OFFSET = re.compile(r"[+-]\d\d(?::?\d\d)?:?[6-9]")


def _month(word: str) -> int:
    if word.isdigit():
        return int(word)
    starts = [len(word) > 2 and name.startswith(word) for name in _MONTHS.split()]
    return starts.index(True) + 1


def _calendar_day(year: str, month: str, day: str) -> date | None:
    try:
        return date(int(year), _month(month), int(day))
    except ValueError:
        return None


def _parts(cell: str) -> re.Match[str] | None:
    return _MOMENT.fullmatch(" ".join(cell.lower().split()))


def order_shown(cell: str) -> Order | None:
    """The order of day and month, if only one makes the cell a date. A dotted date shows none.

    >>> order_shown("13/04/2021"), order_shown("4/13/2021 10:30"), order_shown("03/04/2021")
    ('day first', 'month first', None)
    """
    if not (found := _parts(cell)):
        return None
    first, mark, second, year = found.group(1, 2, 3, 4)
    if not (first + second).isdigit() or len(year) != 4 or "." in mark:
        return None
    day_first, month_first = _calendar_day(year, second, first), _calendar_day(year, first, second)
    if bool(day_first) == bool(month_first):
        return None
    return "day first" if day_first else "month first"


@lru_cache(maxsize=4096)
def _day(first: str, mark: str, second: str, third: str, order: Order) -> date:
    if len(first) == 4 and first.isdigit():
        day_first = month_first = _calendar_day(first, second, third)
    elif len(third) == 4:
        day_first = _calendar_day(third, second, first)
        month_first = _calendar_day(third, first, second)
    else:
        raise Unreadable(
            "has no four-digit year, so it is ambiguous. Give the column a converter that calls "
            "datetime.strptime, where %y stands for a year of two digits."
        )
    if not (either := day_first or month_first):
        raise is_not("a day of the calendar")
    if day_first == month_first or not (first + second).isdigit():
        return either
    if "." in mark and order != "mdy":
        order = "dmy"
    if order == "unknown":
        if day_first and month_first:
            raise Unreadable(
                f"has two readings, {day_first} and {month_first}, and the file's first rows do "
                "not show which is meant. Pass dates='dmy' for the first, or dates='mdy' for the "
                "second."
            )
        return either
    if chosen := day_first if order in ("dmy", "day first") else month_first:
        return chosen
    shown, other, option = ("day", "month", "dmy") if day_first else ("month", "day", "mdy")
    raise Unreadable(
        f"has the {shown} first, but it is read with the {other} first. Correct the cell, or pass "
        f"dates={option!r} if the whole file has that order."
    )


def _clock(found: re.Match[str]) -> time:
    hour = int(found["hour"] or 0)
    if found["half"]:
        if hour > 12:
            raise is_not("a time of day")
        hour = hour % 12 + 12 * (found["half"] == "p")
    zone = "Z" if found["utc"] else ""
    if found["sign"]:
        zone = f"{found['sign']}{found['hours']:0>2}:{found['minutes'] or '00'}"
    minute, second = found["minute"] or "00", found["second"] or "00"
    try:
        return time.fromisoformat(f"{hour:02}:{minute}:{second}{zone}")
    except ValueError:
        raise is_not("a time of day") from None


def read_datetime(order: Order, cell: str) -> datetime:
    """The cell as a datetime.

    >>> read_datetime("mdy", "3/4/2021 1:05 PM")
    datetime.datetime(2021, 3, 4, 13, 5)
    """
    text = cell.strip()
    if _ISO.fullmatch(text):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    if not (found := _parts(text)):
        raise is_not(
            "a date with a year, month and day (then any time as 10:30, any zone as an offset)"
        )
    return datetime.combine(_day(*found.group(1, 2, 3, 4), order), _clock(found))


def read_date(order: Order, cell: str) -> date:
    """The cell as a date. It may have a time only if that is midnight.

    >>> read_date("unknown", "09.12.2025")
    datetime.date(2025, 12, 9)
    """
    moment = read_datetime(order, cell)
    if moment.time() != time():
        raise Unreadable("has a time of day. Read the column as datetime.")
    return moment.date()


@cache
def _remembering_dates(order: Order) -> Callable[[str], date]:
    return lru_cache(maxsize=2**15)(partial(read_date, order))


def quick_parser(
    cells: Sequence[str], kind: type, order: Callable[[], Order]
) -> Callable[[str], Any]:
    """The fastest function that reads each of these cells rightly, or else refuses it."""
    text = "\n".join(cells)
    shapes = text.encode("ascii", "replace").translate(_DIGITS_AS_ZEROS)
    if kind is date:
        is_iso = b"0" not in shapes.replace(b"0000-00-00", b"")
        return date.fromisoformat if is_iso else _remembering_dates(order())
    distinct = [shape.decode() for shape in set(shapes.split(b"\n")) if b"0" in shape]
    has_offsets = any("+" in shape or "-" in shape[8:] for shape in distinct)
    is_iso = shapes.count(b"\n") < len(cells) and all(map(_ISO.fullmatch, distinct))
    if is_iso and not (has_offsets and _BAD_OFFSET.search(text)):
        return datetime.fromisoformat
    return partial(read_datetime, order())
