"""Users' keys, values and functions as short text that is safe in a terminal."""

from __future__ import annotations

import functools
import reprlib
from typing import Any

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 200
_short.maxtuple = 12


def printable(text: str) -> str:
    r"""Spell out control characters, so that a terminal shows them and does not obey them.

    >>> print(printable("red\x1b[31m"))
    red\x1b[31m
    """
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def show(value: object) -> str:
    """A `repr` of bounded length that never raises.

    >>> show(list(range(1000)))
    '[0, 1, 2, 3, 4, 5, ...]'
    """
    try:
        return printable(_short.repr(value))
    except Exception:
        return f"<{type(value).__name__}>"


def name_of(function: Any) -> str:
    """What a user would call this function.

    >>> name_of(functools.partial(max, 0))
    'max'
    """
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def counted(number: int, noun: str) -> str:
    """A number with its noun.

    >>> counted(1, "pair"), counted(1200, "pair")
    ('1 pair', '1,200 pairs')
    """
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
