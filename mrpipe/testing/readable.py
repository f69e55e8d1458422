"""Values in messages, with tables and arrays on lines of their own."""

from __future__ import annotations

from textwrap import indent
from typing import Any

from mrpipe.text import printable_lines, show

_WIDTH, _LINES = 500, 30


def readable(value: Any) -> str:
    r"""Not `show`, which sorts a dict and gives four of its items. A table starts on a new line.

    >>> class Table:
    ...     __repr__ = lambda self: "a b\n1 2"
    >>> print("got:" + readable({"all": Table()}))
    got:
        'all':
            a b
            1 2
    """
    try:
        lines = printable_lines(_laid_out(value)).split("\n")
    except Exception:
        return show(value)
    lines = [line if len(line) <= _WIDTH else f"{line[:_WIDTH]}..." for line in lines]
    lines[_LINES:] = ["..."] if len(lines) > _LINES else []
    return lines[0] if len(lines) == 1 else "\n" + indent("\n".join(lines), "    ")


def _laid_out(value: Any) -> str:
    text = repr(value)
    if "\n" not in text or type(value) not in (dict, list, tuple):
        return text
    if type(value) is not dict:
        return "\n".join(map(_laid_out, value[:_LINES]))
    items = list(value.items())[:_LINES]
    return "\n".join(f"{key!r}:\n{indent(_laid_out(each), '    ')}" for key, each in items)
