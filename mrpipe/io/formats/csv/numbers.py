"""A CSV cell as a number, with either decimal mark and any usual mark between thousands."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Context, Decimal, InvalidOperation
from typing import Any, Literal, TypeAlias

from mrpipe.io.formats.csv.unreadable import Unreadable, is_not

# A column's decimal mark. "assumed" is a point that no cell has confirmed, and with "unknown"
# a cell is read only if it has one reading.
Mark: TypeAlias = Literal[".", ",", "assumed", "unknown"]

_NAMES = {".": "a decimal point", ",": "a decimal comma"}
_OTHER = {".": ",", ",": "."}
_SPACES = " '\u2019\xa0\u202f\u2009"
_INDIAN = {".": r"|(?:,\d\d)+,\d{3}", ",": ""}
_SPELLINGS = {
    mark: re.compile(
        rf"""[+-]? (?=[{mark}]?\d)
        (?: [1-9]\d{{0,2}} (?: ([{other}{_SPACES}]) \d{{3}} (?:\1\d{{3}})* {_INDIAN[mark]}) | \d*)
        (?: [{mark}]\d* )? (?: [eE][+-]?\d+ )?""",
        re.VERBOSE,
    )
    for mark, other in _OTHER.items()
}
_TO_PYTHON = {mark: str.maketrans(mark, ".", other + _SPACES) for mark, other in _OTHER.items()}
# Lines in which the other mark only ever stands between thousands.
_WELL_GROUPED = {
    mark: re.compile(
        rf"(?>[+-]?[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+(?:[{mark}]\d*)?\n|[^{other}\n]*+\n)*+"
    )
    for mark, other in _OTHER.items()
}
_TWO_READINGS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_NEGATIVE = re.compile(r"\(([\d.,][^()]*)\)|([\d.,].*)-")
_POINT_ZERO = re.compile(r"\.0$(?<=\d\.0)", re.MULTILINE)
_WHOLE = re.compile(r"([+-]?\d+)(\.0*)?")
# The thread's own context may be one that turns bad text into NaN.
_STRICT = Context(traps=[InvalidOperation])

PARSERS: dict[Any, Callable[[str], Any]] = {
    int: int,
    float: float,
    Decimal: lambda text: Decimal(text, _STRICT),
}


def readings(cell: str) -> dict[str, str]:
    """The cell as Python spells a number, under each decimal mark that makes it one.

    >>> readings("1.200"), readings("1 234,5"), readings("(7)")
    ({'.': '1.200', ',': '1200'}, {',': '1234.5'}, {'.': '-7', ',': '-7'})
    """
    text = cell.strip().replace("\u2212", "-")
    if negative := _NEGATIVE.fullmatch(text):
        text = "-" + (negative[1] or negative[2])
    return {
        mark: text.translate(_TO_PYTHON[mark])
        for mark, spelling in _SPELLINGS.items()
        if spelling.fullmatch(text)
    }


def mark_shown(cell: str) -> Mark | None:
    """The decimal mark, if only one makes the cell a number.

    >>> mark_shown("-62,3"), mark_shown("1,234,567"), mark_shown("1.200")
    (',', '.', None)
    """
    if ("." not in cell and "," not in cell) or _TWO_READINGS.fullmatch(cell):
        return None  # These are most cells, and `readings` is slow.
    if len(found := readings(cell)) == 1:
        return "." if "." in found else ","
    return None


def number(cell: str, kind: type, mark: Callable[[], Mark]) -> Any:
    """The cell as an `int`, `float` or `Decimal`. `mark` is called only if the cell has a mark.

    >>> number("2.647,74", float, lambda: ","), number("12.0", int, lambda: ".")
    (2647.74, 12)
    """
    found = readings(cell)
    if not found:
        return _nan_or_infinity(cell, kind)
    if "." in cell or "," in cell:
        text = _choose(found, mark(), kind is not int and "." in cell)
    else:
        text = found["."]
    if kind is not int:
        return PARSERS[kind](text)
    # No exponents: a spreadsheet's 1.23E+15 has lost its last digits.
    if not (whole := _WHOLE.fullmatch(text)):
        raise is_not("a whole number")
    return int(whole[1])


def _nan_or_infinity(cell: str, kind: type) -> Any:
    if "_" not in cell:
        with suppress(ValueError, ArithmeticError):
            return PARSERS[kind](cell.strip().replace("\u2212", "-"))
    raise is_not("a number")


def _choose(found: dict[str, str], mark: Mark, may_assume_point: bool) -> str:
    if mark in found:
        return found[mark]
    if len(found) == 2:
        if mark == "assumed" and may_assume_point:
            return found["."]
        raise Unreadable(
            f"has two readings, {found['.']} and {found[',']}, and the file's first rows do not "
            "show which is meant. Pass decimal='.' for the first, or decimal=',' for the second."
        )
    [(shown, text)] = found.items()
    if mark == "unknown" or (mark, shown) == ("assumed", "."):
        return text
    raise Unreadable(
        f"is a number only with {_NAMES[shown]}, but this column is read with "
        f"{_NAMES[_OTHER[shown]]}. Correct the cell, or pass decimal={shown!r} if the whole file "
        "has that mark."
    )


def for_python(cells: Sequence[str], kind: type, mark: Callable[[], Mark]) -> Sequence[str] | None:
    """The cells respelled so that `PARSERS[kind]` reads each as `number` does, or else refuses it.

    It is `None` if every cell needs `number`.

    >>> for_python(["1.234,5", "7"], float, lambda: ","), for_python(["12.0"], int, lambda: ".")
    (['1234.5', '7'], ['12'])
    """
    text = original = "\n".join(cells)
    if "_" in text:  # Python takes 2021_03 for a number.
        return None
    if "." not in text and "," not in text:
        return cells
    settled = mark()
    if settled == "unknown":
        return None
    if settled != "assumed":
        other = _OTHER[settled]
        if other in text:
            is_grouped = _WELL_GROUPED[settled].fullmatch(f"{text}\n")
            text = text.replace(other, "" if is_grouped else "?")
        text = text.replace(settled, ".")
    if kind is int:
        text = _POINT_ZERO.sub("", text)
    if text == original:
        return cells
    respelled = text.split("\n")
    return respelled if len(respelled) == len(cells) else None
