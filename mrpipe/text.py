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


def printable_lines(text: str) -> str:
    """`printable`, but for the line feeds."""
    return "\n".join(map(printable, text.split("\n")))


def show(value: object) -> str:
    """A `repr` of bounded length that never raises.

    >>> show(list(range(1000)))
    '[0, 1, 2, 3, 4, 5, ...]'
    """
    try:
        return printable(_short.repr(value))
    except Exception:
        return f"<{type(value).__name__}>"


def shortened(text: str, most: int) -> str:
    """The text, with dots in place of its middle if it is longer than `most`.

    >>> shortened("abcdefghijkl", 9)
    'abc...jkl'
    """
    end = (most - 3) // 2
    return text if len(text) <= most else f"{text[: most - 3 - end]}...{text[-end:]}"


def users_function(function: Any) -> Any:
    """The function inside any partials, also those that mrpipe makes, as for `map_values`."""
    while isinstance(function, functools.partial):
        ours = (getattr(function.func, "__module__", None) or "").startswith("mrpipe.")
        wrapped = [argument for argument in function.args if ours and callable(argument)]
        function = wrapped[-1] if wrapped else function.func
    return function


def name_of(function: Any) -> str:
    """What a user would call this function.

    >>> name_of(functools.partial(max, 0))
    'max'
    """
    function = users_function(function)
    if isinstance(name := getattr(function, "__name__", None), str):
        return name
    text = show(function)
    return type(function).__name__ if " at 0x" in text else text


def where_is(function: Any) -> str:
    """Its name, with its file and line if it has them."""
    code = getattr(users_function(function), "__code__", None)
    return name_of(function) + (
        f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""
    )


def counted(number: int, noun: str) -> str:
    """A number with its noun.

    >>> counted(1, "pair"), counted(1200, "pair")
    ('1 pair', '1,200 pairs')
    """
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
