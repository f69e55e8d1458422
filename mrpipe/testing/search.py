"""Letting Hypothesis look for an input, without a trace in the user's test run or folder."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory
from typing import Any


def is_strategy(inputs: object) -> bool:
    strategies = sys.modules.get("hypothesis.strategies")
    return strategies is not None and isinstance(inputs, strategies.SearchStrategy)


def inside_given() -> bool:
    hypothesis = sys.modules.get("hypothesis")
    return hypothesis is not None and bool(hypothesis.currently_in_test_context())


def search(strategy: Any, fails: Callable[[Any], bool], count: int) -> None:
    """Call `fails` on `count` inputs, the same each time, and once it holds, on smaller ones."""
    try:
        if not inside_given():
            return _search(strategy, fails, count)
        with ThreadPoolExecutor(1) as thread:  # Hypothesis refuses to nest within one thread.
            thread.submit(_search, strategy, fails, count).result()
    except _Abort as abort:
        raise abort.args[0] from None


def _search(strategy: Any, fails: Callable[[Any], bool], count: int) -> None:
    from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
    from hypothesis.errors import Flaky

    @seed(0)
    @settings(
        settings.get_profile("default"),
        max_examples=count,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @given(strategy)
    def attempt(data: Any) -> None:
        try:
            failed = fails(data)
        except Exception as error:  # Not the job's, so there is nothing to shrink.
            raise _Abort(error) from None
        if failed:
            raise _Found

    with suppress(_Found, Flaky), _no_folder():
        attempt()


class _Found(Exception):
    pass


class _Abort(BaseException):
    pass


@contextmanager
def _no_folder() -> Iterator[None]:
    """Even with no database, Hypothesis would make `.hypothesis` here for its caches."""
    from hypothesis.configuration import set_hypothesis_home_dir, storage_directory

    found: Any = storage_directory(intent_to_write=False)
    if os.path.exists(home := getattr(found, "path", found)):
        yield
        return
    with TemporaryDirectory(prefix="mrpipe-") as folder:
        set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            set_hypothesis_home_dir(home)


@contextmanager
def off_the_deadline() -> Iterator[None]:
    """Starting processes takes longer than Hypothesis allows one example of a user's test."""
    start = time.perf_counter()
    try:
        yield
    finally:
        internals = sys.modules.get("hypothesis.internal.conjecture.junkdrawer")
        if inside_given() and (exclude := getattr(internals, "exclude_from_timing", None)):
            exclude(time.perf_counter() - start)
