"""Columns that are kept in the names of folders, as in `year=2024/region=north/part.parquet`."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable
from datetime import date
from typing import Any
from urllib.parse import unquote

from mrpipe.extras import require

_MISSING = "__HIVE_DEFAULT_PARTITION__"
_SPELLINGS = {"int64": r"0|-?[1-9][0-9]{0,18}", "date32": r"[0-9]{4}-[0-9]{2}-[0-9]{2}"}


def folder_texts(path: str) -> dict[str, str]:
    """The text after `=` in each `name=value` folder of a path or URL.

    >>> folder_texts("sales/year=2024/city=New%20York/n=1.parquet")
    {'year': '2024', 'city': 'New York'}
    """
    if "=" not in path:
        return {}
    if re.match("https?://", path):
        path = path.partition("?")[0]
    folders = (folder.partition("=") for folder in path.replace(os.sep, "/").split("/")[:-1])
    return {unquote(name): unquote(text) for name, equals, text in folders if name and equals}


def folder_kinds(paths: Iterable[str]) -> dict[str, str]:
    """The name of the Arrow type that holds all the values of each folder column.

    A number with a leading zero stays text, since it may be a code.

    >>> folder_kinds(["n=1/day=2024-01-31/zip=01234/a", "n=NULL/day=2024-02-01/zip=99501/a"])
    {'n': 'int64', 'day': 'date32', 'zip': 'string'}
    """
    texts: dict[str, set[str]] = {}
    for path in paths:
        for name, text in folder_texts(path).items():
            texts.setdefault(name, set()).add(text)
    return {name: _kind(found - {_MISSING}) for name, found in texts.items()}


def _kind(texts: Collection[str]) -> str:
    if not texts:
        return "null"
    present = [text for text in texts if text != "NULL"]
    fitting = (kind for kind in _SPELLINGS if present and all(_fits(t, kind) for t in present))
    return next(fitting, "string")


def _fits(text: str, kind: str) -> bool:
    try:
        return bool(re.fullmatch(_SPELLINGS[kind], text)) and _value(text, kind) is not None
    except ValueError:
        return False


def _value(text: str | None, kind: str) -> Any:
    if text is None or text == _MISSING or (text == "NULL" and kind != "string"):
        return None
    if kind == "int64" and abs(int(text)) >= 2**63:
        raise ValueError("past 64 bits")
    return int(text) if kind == "int64" else date.fromisoformat(text) if kind == "date32" else text


def folder_values(path: str, kinds: dict[str, str]) -> dict[str, Any]:
    """This file's Arrow scalar for each folder column. It is null if there is no such folder."""
    if not kinds:
        return {}
    pa, texts = require("pyarrow", "tables"), folder_texts(path)
    return {
        name: pa.scalar(_value(texts.get(name), kind), pa.type_for_alias(kind))
        for name, kind in kinds.items()
    }
