"""`map_concurrent`: `map_values` for a function that waits."""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Awaitable, Callable, Iterable
from numbers import Integral, Real
from typing import Any, TypedDict, TypeVar, Unpack, cast, overload

from mrpipe.code.bound import Bound
from mrpipe.engine.concurrent.node import Concurrent
from mrpipe.engine.concurrent.options import CallOptions
from mrpipe.errors import UsageError
from mrpipe.jobs.job import Job, KeepsKeys
from mrpipe.plan.stages import Stage, with_value
from mrpipe.plan.validation import check_function
from mrpipe.text import name_of, show

V = TypeVar("V")
R = TypeVar("R")


class _Options(TypedDict, total=False):
    concurrency: int
    rate: float | None
    retries: int
    timeout: float | None
    cache: str | os.PathLike[str] | None
    version: str | int | None


@overload
def map_concurrent(
    f: Callable[[V], Awaitable[R]], *, batch: None = None, **options: Unpack[_Options]
) -> KeepsKeys[V, R]: ...
@overload
def map_concurrent(
    f: Callable[[V], R], *, batch: None = None, **options: Unpack[_Options]
) -> KeepsKeys[V, R]: ...
@overload
def map_concurrent(
    f: Callable[[list[V]], Awaitable[Iterable[R]] | Iterable[R]],
    *,
    batch: int,
    **options: Unpack[_Options],
) -> KeepsKeys[V, R]: ...
def map_concurrent(
    f: Callable[[Any], Any],
    *,
    concurrency: int = 16,
    rate: float | None = None,
    retries: int = 0,
    timeout: float | None = None,
    batch: int | None = None,
    cache: str | os.PathLike[str] | None = None,
    version: str | int | None = None,
) -> KeepsKeys[Any, Any]:
    """`map_values(f)`, for an `f` that waits, as on an API. It may be `async def` or plain.

    In the whole run, at most `concurrency` calls are in flight, and `rate` begin in a second. A
    call that raises or takes over `timeout` seconds is tried up to `retries` more times. With
    `batch`, `f` takes a list of up to so many values, and returns as many results.

    `cache` is a folder where each answer is recorded as it arrives, so that it is never asked for
    again. It is recorded under its value and the code of `f`, or `version` in place of that code.

    >>> async def shout(word):
    ...     return word.upper()
    >>> map_concurrent(shout, concurrency=2)({1: "to", 2: "be"})
    {1: 'TO', 2: 'BE'}
    """
    parameter = "value" if batch is None else "values"
    check_function(f, "argument of map_concurrent", parameter, waits=True)
    if inspect.isasyncgenfunction(f):
        raise UsageError(f"{name_of(f)} yields. For map_concurrent it must return its one result.")
    options = CallOptions(
        _count("concurrency", concurrency, least=1),
        _amount("rate", rate, "calls a second"),
        _count("retries", retries, least=0),
        _amount("timeout", timeout, "seconds"),
        None if batch is None else _count("batch", batch, least=1),
        _folder(cache),
        _version(version),
    )
    text = f"map_concurrent({name_of(f)})"
    node = Concurrent(Stage(text, Bound(with_value, f)), f, options)
    return cast("KeepsKeys[Any, Any]", Job((node,), text))


def _count(name: str, given: object, least: int) -> int:
    if not isinstance(given, Integral) or isinstance(given, bool) or int(given) < least:
        raise UsageError(f"{name}= takes a whole number of {least} or more, not {show(given)}.")
    return int(given)


def _amount(name: str, given: object, unit: str) -> float | None:
    if given is None:
        return None
    if not isinstance(given, Real) or isinstance(given, bool) or not 0 < float(given) < math.inf:
        raise UsageError(f"{name}= takes a number of {unit} above 0, or None, not {show(given)}.")
    return float(given)


def _folder(cache: object) -> str | None:
    if cache is None:
        return None
    if not isinstance(cache, str | os.PathLike) or not cache or "://" in os.fspath(cache):
        raise UsageError(f"cache= takes the path of a folder on this machine, not {show(cache)}.")
    return os.path.abspath(os.path.expanduser(cache))


def _version(version: object) -> str | None:
    if version is None:
        return None
    if not isinstance(version, str | int):
        raise UsageError(
            f'version= takes text or a whole number, such as "v1", not {show(version)}.'
        )
    return str(version)
