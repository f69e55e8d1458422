"""Letting Hypothesis look for an input, without a trace in the user's test run or folder."""

from __future__ import annotations

import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from tempfile import TemporaryDirectory
from typing import Any


def is_strategy(inputs: object) -> bool:
    strategies = sys.modules.get("hypothesis.strategies")
    return strategies is not None and isinstance(inputs, strategies.SearchStrategy)


def inside_given() -> bool:
    hypothesis = sys.modules.get("hypothesis")
    return hypothesis is not None and bool(hypothesis.currently_in_test_context())


def is_rejection(error: BaseException) -> bool:
    """Whether `assume()` raised it."""
    errors = sys.modules.get("hypothesis.errors")
    return errors is not None and isinstance(error, errors.UnsatisfiedAssumption)


@contextmanager
def allowing_assume() -> Iterator[None]:
    """Hypothesis warns of `assume()` outside its tests, where example data is shrunk."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Using `(assume|reject)` outside")
        yield


def loaded_profile() -> Any:
    """The settings of the profile that the user has loaded, or None."""
    from hypothesis import settings

    name = settings._current_profile or "default"
    profile = settings.get_profile(name)
    # Hypothesis itself loads its "ci" profile on a CI server.
    stock = name == "default" or (name == "ci" and profile.derandomize)
    return None if stock and profile.max_examples == 100 else profile


def search(strategy: Any, fails: Callable[[Any], bool], own: Any, count: int, name: str) -> None:
    """Call `fails` on inputs, and once it holds, on smaller ones.

    The user's `own` settings say how. With None, it tries `count` inputs, the same each time. An
    example database keeps the failure under `name`.
    """
    try:
        if not inside_given():
            return _search(strategy, fails, own, count, name)
        with ThreadPoolExecutor(1) as thread:  # Hypothesis refuses to nest within one thread.
            thread.submit(_search, strategy, fails, own, count, name).result()
    except _Abort as abort:
        raise abort.args[0] from None


def _search(strategy: Any, fails: Callable[[Any], bool], own: Any, count: int, name: str) -> None:
    from hypothesis import HealthCheck, Phase, Verbosity, core, given, seed, settings
    from hypothesis.errors import Flaky

    quick = {"max_examples": count, "database": None, "verbosity": Verbosity.quiet}
    parent = own or settings(settings.get_profile("default"), **quick)  # type: ignore[arg-type]

    @settings(
        parent,
        deadline=None,
        phases=[phase for phase in parent.phases if phase != Phase.explain],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def attempt(data: Any) -> None:
        try:
            failed = fails(data)
        except Exception as error:  # Not the job's, so there is nothing to shrink.
            raise error if is_rejection(error) else _Abort(error) from None
        if failed:
            raise _Found

    attempt.hypothesis.inner_test._hypothesis_internal_add_digest = name.encode()
    if own is None and core.global_force_seed is None:  # Which --hypothesis-seed sets.
        attempt = seed(0)(attempt)
    with suppress(_Found, Flaky), _no_folder() if parent.database is None else nullcontext():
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
