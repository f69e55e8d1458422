"""Which objects can be keys: those that a dict finds again after a trip through pickle."""

from __future__ import annotations

from datetime import date
from typing import Any

from mrpipe.errors import InvalidKeyError
from mrpipe.pickling import dumps, loads
from mrpipe.text import show

ALWAYS_VALID = frozenset({str, int, bytes, bool, type(None), date})


def check_key(key: object) -> None:
    """Raise `InvalidKeyError` unless `key` can be a key on every executor."""
    try:
        if _is_valid(key):
            return
        problem = (
            "is not equal to its pickled copy, so workers could not group it. Replace NaN with "
            "None, and give a class __eq__ and __hash__, as @dataclass(frozen=True) does"
        )
    except Exception as error:
        problem = (
            f"cannot be hashed and pickled ({error}). Use a string, a number, a tuple, a frozenset "
            "or a frozen dataclass"
        )
    raise InvalidKeyError(f"The key {show(key)} {problem}.")


def _is_valid(key: Any) -> bool:
    kind = type(key)
    if kind in ALWAYS_VALID:
        return True
    if kind is tuple or kind is frozenset:
        return ALWAYS_VALID.issuperset(map(type, key)) or all(map(_is_valid, key))
    if kind is float:
        return bool(key == key)
    return loads(dumps(key)) in {key}
