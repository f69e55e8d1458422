"""Which objects can be keys: those that a dict finds again after a trip through pickle."""

from __future__ import annotations

from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from mrpipe.code.pickling import dumps_here, loads
from mrpipe.errors import InvalidKeyError
from mrpipe.text import show

ALWAYS_VALID = frozenset({str, int, bytes, bool, type(None), date})
_VALID_UNLESS_NAN = frozenset({float, complex, Decimal, timedelta})


def check_key(key: object) -> None:
    """Raise `InvalidKeyError` unless `key` can be a key on every executor."""
    try:
        if _is_valid(key):
            return
        problem = (
            "is not equal to its pickled copy, so workers could not group it. Replace NaN with "
            "None, and give a class __eq__ and __hash__, as @dataclass(frozen=True) does, with no "
            "hash saved in its state"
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
    if kind is tuple or kind is frozenset or _is_namedtuple(kind):
        return ALWAYS_VALID.issuperset(map(type, key)) or all(map(_is_valid, key))
    if kind in _VALID_UNLESS_NAN or kind.__module__ == "numpy":
        return key in {key} and bool(key == key)
    copy = loads(dumps_here(key))
    return not _carries_hash_of_text(copy, hash(key)) and copy in {key}


def _carries_hash_of_text(copy: object, number: int) -> bool:
    """A hash that was saved with the key, and that another process would work out differently."""
    slots = getattr(copy, "__slots__", ())
    state = [*getattr(copy, "__dict__", {}).values(), *(getattr(copy, s, None) for s in slots)]
    others = tuple(value for value in state if type(value) is not int or value != number)
    if len(others) == len(state):
        return False
    with suppress(TypeError):
        return any(hash(each) == number and _has_text(each) for each in (*others, others))
    return False


def _has_text(value: object) -> bool:
    if isinstance(value, (tuple, frozenset)):
        return any(map(_has_text, value))
    return isinstance(value, (str, bytes)) and len(value) > 0


def _is_namedtuple(kind: Any) -> bool:
    return bool(
        kind.__bases__ == (tuple,) and "_fields" in vars(kind) and "__eq__" not in vars(kind)
    )
