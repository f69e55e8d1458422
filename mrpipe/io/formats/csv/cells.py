"""A CSV cell as a number, a date or a truth value, however it is spelled, but never by a guess."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, TypeAlias

from mrpipe.text import name_of, printable, show

Converter: TypeAlias = Callable[[str], Any]

_GROUPED = re.compile(
    r"([+-]?[1-9]\d{0,2}(?:([, '\u2019\xa0\u202f])\d{3}(?:\2\d{3})*|(?:,\d\d)+,\d{3}))"
    r"(?:(?!\2)[.,](\d*))?"
)
_MONTHS = "january february march april may june july august september october november december"
_MOMENT = re.compile(
    r"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\ +)?
    (\d{1,4}|[a-z]+) (?:st|nd|rd|th)? [-/., ]+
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
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Unreadable(ValueError):
    """Says what is wrong with a cell, and the fix, in words that follow the cell's text."""


def _is_not(what: str) -> Unreadable:
    return Unreadable(
        f"is not {what}. If it means no value, add it to missing=. Otherwise correct it, or give "
        "the column a converter of your own."
    )


def _digits(cell: str) -> str:
    """A number as Python spells it.

    >>> _digits("1,234.5"), _digits("1 234,5"), _digits("0,125")
    ('1234.5', '1234.5', '0.125')
    """
    text = cell.strip().replace("\u2212", "-")
    if "_" in text:
        raise _is_not("a number")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        raise Unreadable(
            f"has two readings, {text.replace(',', '')} and {text.replace(',', '.')}. Give the "
            "column a converter, such as lambda text: float(text.replace(',', ''))."
        )
    if re.fullmatch(r"[+-]?\d{1,3}(\.\d{3}){2,}(,\d*)?|[+-]?\d{1,3}\.\d{3},\d*", text):
        raise Unreadable(
            "has a point between thousands, but a point is always the decimal mark. Give the "
            "column a converter: lambda text: float(text.replace('.', '').replace(',', '.'))."
        )
    if grouped := _GROUPED.fullmatch(text):
        whole, _, fraction = grouped.groups()
        return re.sub(r"[^-+\d]", "", whole) + (f".{fraction}" if fraction else "")
    return text.replace(",", ".")


def _int(cell: str) -> int:
    text = _digits(cell)
    if re.fullmatch(r"[+-]?[1-9]\d{0,2}\.000", cell.strip()):
        raise Unreadable(
            f"has two readings, {text[:-4]} and {text.replace('.', '')}. Read the column as "
            "float if the point is a decimal mark, or give it a converter of your own."
        )
    # No exponents: a spreadsheet's 1.23E+15 has lost its last digits.
    if not (whole := re.fullmatch(r"([+-]?\d+)(\.0*)?", text)):
        raise _is_not("a whole number")
    return int(whole[1])


def _number(kind: Converter, cell: str) -> Any:
    text = _digits(cell)
    try:
        return kind(text)
    except (ValueError, ArithmeticError):
        raise _is_not("a number") from None


def _bool(cell: str) -> bool:
    truth = _TRUTHS.get(cell.strip().lower())
    if truth is None:
        raise _is_not("true or false")
    return truth


def _month(word: str) -> int:
    if word.isdigit():
        return int(word)
    starts = [len(word) > 2 and name.startswith(word) for name in _MONTHS.split()]
    return starts.index(True) + 1


@lru_cache(maxsize=4096)
def _day(first: str, second: str, third: str) -> date:
    fix = "Give the column a converter, such as lambda text: datetime.strptime(text, {!r}).date()."
    if len(first) == 4 and first.isdigit():
        orders = [(first, second, third)]
    elif len(third) == 4:
        orders = [(third, second, first), (third, first, second)]
    else:
        raise Unreadable(f"has no four-digit year, so it is ambiguous. {fix.format('%d/%m/%y')}")
    days = set()
    for year, month, day in orders:
        with suppress(ValueError):
            days.add(date(int(year), _month(month), int(day)))
    if len(days) > 1:
        raise Unreadable(f"has two readings, {min(days)} and {max(days)}. {fix.format('%d/%m/%Y')}")
    if not days:
        raise _is_not("a day of the calendar")
    return days.pop()


def _clock(found: re.Match[str]) -> time:
    hour = int(found["hour"] or 0)
    if found["half"]:
        if hour > 12:
            raise _is_not("a time of day")
        hour = hour % 12 + 12 * (found["half"] == "p")
    zone = "Z" if found["utc"] else ""
    if found["sign"]:
        zone = f"{found['sign']}{found['hours']:0>2}:{found['minutes'] or '00'}"
    minute, second = found["minute"] or "00", found["second"] or "00"
    try:
        return time.fromisoformat(f"{hour:02}:{minute}:{second}{zone}")
    except ValueError:
        raise _is_not("a time of day") from None


def _datetime(cell: str) -> datetime:
    text = cell.strip()
    if _ISO.fullmatch(text):
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
    if not (found := _MOMENT.fullmatch(" ".join(text.lower().split()))):
        raise _is_not(
            "a date with a year, month and day (then any time as 10:30, any zone as an offset)"
        )
    return datetime.combine(_day(*found.group(1, 2, 3)), _clock(found))


@lru_cache(maxsize=4096)
def _date(cell: str) -> date:
    moment = _datetime(cell)
    if moment.time() != time():
        raise Unreadable("has a time of day. Read the column as datetime.")
    return moment.date()


_STOCK: dict[Any, Converter] = {
    int: _int,
    float: partial(_number, float),
    Decimal: partial(_number, Decimal),
    bool: _bool,
    date: _date,
    datetime: _datetime,
}


def convert(cells: Sequence[str], kind: Converter, missing: frozenset[str]) -> Sequence[Any]:
    """A column's values, or `Unreadable`. The spellings in `missing` are folded and stripped.

    >>> convert(["4 March 2021", "13/04/2021", " NA"], date, frozenset(["na"]))
    [datetime.date(2021, 3, 4), datetime.date(2021, 4, 13), None]
    """
    if kind is str:
        return cells
    spellings = [cell.strip().casefold() for cell in cells]
    if missing.isdisjoint(spellings):
        return _converted(cells, kind)
    values = iter(_converted([c for c, s in zip(cells, spellings) if s not in missing], kind))
    return [None if spelling in missing else next(values) for spelling in spellings]


def _converted(cells: Sequence[str], kind: Converter) -> list[Any]:
    if kind in (int, float) and "_" not in "".join(cells):
        with suppress(ValueError):
            return list(map(kind, cells))
    converter = _STOCK.get(kind, kind) if isinstance(kind, type) else kind
    values = []
    try:
        for cell in cells:
            values.append(converter(cell))
    except (MemoryError, OSError):
        raise
    except Unreadable as error:
        raise Unreadable(f"{show(cell)} {error}") from None
    except Exception as error:
        cause = printable(f"{name_of(kind)} raised {type(error).__name__}: {error}")
        raise Unreadable(f"{show(cell)} cannot be converted, as {cause}") from error
    return values
