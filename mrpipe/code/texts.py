"""The texts that some code holds, and the environment variables that they may name."""

from __future__ import annotations

import gc
import os
import re
from argparse import Namespace
from collections.abc import Collection, Iterable, Iterator
from dataclasses import is_dataclass
from functools import partial
from pathlib import PurePath
from types import CodeType, MappingProxyType, MethodType, SimpleNamespace

from toolz import curry

from mrpipe.code.digests import CODE
from mrpipe.code.mentions import mentions
from mrpipe.code.users_code import is_users

_HOLDERS = (partial, curry, MethodType, SimpleNamespace, Namespace, MappingProxyType)
_CONTAINERS = (list, tuple, set, frozenset, dict)
_MOST_SETTINGS = 1000  # A longer container holds data.


def texts_in(values: Iterable[object]) -> set[str]:
    """The strings and paths in these values and their parts. Functions are not looked into.

    >>> sorted(texts_in([{"model": PurePath("a.bin")}, partial(open, "b.txt"), 1]))
    ['a.bin', 'b.txt', 'model']
    """
    found: set[str] = set()
    seen: set[int] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if issubclass(type(value), str | PurePath):
            found.add(str.__str__(os.fspath(value)))  # type: ignore[call-overload]
        elif id(value) not in seen:
            seen.add(id(value))
            pending += _parts(value)
    return found


def variables_named(texts: Collection[str]) -> Iterator[str]:
    """The environment variables that are set, and that a text names whole, in part or with `$`.

    >>> from unittest.mock import patch
    >>> with patch.dict(os.environ, {"APP_UNIT": "", "ROOT": "", "OTHER": ""}, clear=True):
    ...     list(variables_named({"APP_", "${ROOT}/data"}))
    ['APP_UNIT', 'ROOT']
    """
    whole = {*texts, *(name for text in texts for name in re.findall(r"\$\{?(\w+)", text))}
    pieces = [text for text in texts if text.strip("_")]
    starts = tuple(text for text in pieces if text.endswith("_"))
    ends = tuple(text for text in pieces if text.startswith("_"))
    return (n for n in os.environ if n in whole or n.startswith(starts) or n.endswith(ends))


def _parts(value: object) -> Iterable[object]:
    kind = type(value)
    if isinstance(value, CodeType):
        return mentions(value).strings
    if issubclass(kind, CODE):
        return ()
    if isinstance(value, _CONTAINERS):
        keys = dict.keys(value) if isinstance(value, dict) else ()
        return (*keys, *gc.get_referents(value)) if len(value) <= _MOST_SETTINGS else ()
    if issubclass(kind, _HOLDERS) or is_dataclass(kind) or is_users(kind.__module__):
        return gc.get_referents(value)
    return ()
