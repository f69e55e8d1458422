"""The name that a function's answers are recorded under: its version, or else its fingerprint."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mrpipe.code.fingerprint import Fingerprint, fingerprint
from mrpipe.errors import SerializationError, UsageError
from mrpipe.text import name_of, show

# Calls change what their function reaches, such as a session's cookies or a total of tokens. For
# each fingerprint that calls have left behind in this process, this has the name that they used.
_left_by_calls: dict[str, str] = {}


def counted_code(function: Callable[..., Any]) -> Fingerprint:
    """The fingerprint of a function that has no version."""
    try:
        return _fingerprint(function)
    except SerializationError as error:
        raise SerializationError(
            f"{error} Or give map_concurrent a version=, which then stands for {name_of(function)}."
        ) from None


def recorded_under(code: Fingerprint) -> str:
    """The name for the calls that are about to begin."""
    return _left_by_calls.get(code.digest, f"code {code.digest}")


def keep_name(function: Callable[..., Any], name: str) -> None:
    """Its calls have just ended. It keeps their name until something else changes it."""
    with suppress(SerializationError, RuntimeError):  # A call that hangs may be changing a dict.
        _left_by_calls.setdefault(_fingerprint(function).digest, name)


def check_same(first: Callable[..., Any], second: Callable[..., Any], version: str) -> None:
    """Refuse two functions of one run that share a folder and a version, unless they are alike."""
    if first is second:
        return
    try:
        same = _fingerprint(first).digest == _fingerprint(second).digest
    except SerializationError:
        same = first == second
    if not same:
        raise UsageError(
            f"{name_of(first)} and {name_of(second)} have the same cache= and version="
            f"{show(version)}, so each would get the other's answers. Give each a version of its "
            "own."
        )


def _fingerprint(function: Callable[..., Any]) -> Fingerprint:
    return fingerprint(function, name=f"an argument of {name_of(function)}")
