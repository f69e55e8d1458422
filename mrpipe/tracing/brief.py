"""A value as one short line. `reprlib` would sort a dict, whose order is part of a result."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from mrpipe.text import printable

_ROOM = 90
_INNER_ROOM = 32

# The escapes of invisible characters that spell a word or an emoji: a joiner after a character of
# the scripts that use one, and the tags of a flag. Elsewhere they stay spelt out.
_SPELLING = re.compile(
    r"(?<=[^\x00-\u05ff])\\u200[cd]|(?<=\U0001f3f4)(?:\\U000e00[2-7][0-9a-f]){1,8}"
)


def brief(value: object) -> str:
    """Like `repr`, but printable, and it reads no more of a container than it shows.

    >>> brief({"b": 1 / 3, "a": (0.5,)})
    "{'b': ~0.333333, 'a': (0.5,)}"
    """
    text = ""
    try:
        for token in [repr(value[:_ROOM])] if type(value) is str else _tokens(value):
            text += token
            if len(text) > _ROOM and len(clipped(text, _ROOM + 1)) > _ROOM:
                break
    except Exception:
        text = f"<{type(value).__name__}>"
    return clipped(text, _ROOM)


def clipped(text: str, room: int) -> str:
    """Printable text of at most `room` characters."""
    text = printable(text[: 10 * room])
    text = _SPELLING.sub(lambda escapes: escapes[0].encode().decode("unicode_escape"), text)
    return text if len(text) <= room else text[: room - 3] + "..."


def _tokens(value: Any) -> Iterator[str]:
    kind = type(value)
    if kind is int:
        yield repr(value)
    elif kind is str or kind is bytes:
        # Both ends, since paths differ at the end and prose at the start.
        long = len(value) > _INNER_ROOM
        yield repr(value[:12] + ("..." if kind is str else b"...") + value[-16:] if long else value)
    elif kind is float:
        yield repr(value) if len(repr(value)) <= 10 else f"~{value:.6g}"
    elif isinstance(value, dict):
        yield from _between("{", (_entry(_tokens(k), ": ", v) for k, v in value.items()), "}")
    elif kind is list:
        yield from _between("[", map(_tokens, value), "]")
    elif kind is tuple:
        yield from _between("(", map(_tokens, value), ",)" if len(value) == 1 else ")")
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        fields = (_entry([name], "=", v) for name, v in zip(value._fields, value))
        yield from _between(f"{kind.__name__}(", fields, ")")
    elif (kind is set or kind is frozenset) and value:
        yield from _between("{", sorted([brief(v)] for v in islice(value, _ROOM // 2)), "}")
    else:
        yield " ".join(line.strip() for line in repr(value)[: 10 * _ROOM].split("\n"))


def _entry(name: Iterable[str], sign: str, value: Any) -> Iterator[str]:
    yield from name
    yield sign
    yield from _tokens(value)


def _between(opening: str, parts: Iterable[Iterable[str]], closing: str) -> Iterator[str]:
    yield opening
    for index, part in enumerate(parts):
        if index:
            yield ", "
        yield from part
    yield closing
