"""A beginner's slips that show before a job runs, each with its fix."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable
from itertools import groupby
from types import FunctionType
from typing import Any

from mrpipe.errors import UsageError
from mrpipe.folds.fold import Fold
from mrpipe.text import name_of, show, users_function

_FOLD_FOR = {"sum": "sum", "max": "max", "min": "min", "len": "count", "list": "collect"}
_OF_ONE_LIST = (sum, max, min, len, list, sorted, set, frozenset, tuple, any, all)


def check_function(function: Any, role: str, *parameters: str, waits: bool = False) -> None:
    """Refuse what cannot be called as `function(*parameters)`. With `waits`, it may be async."""
    shape = f"a function of ({', '.join(parameters)})"
    if not callable(function):
        raise UsageError(f"The {role} must be {shape}, and {show(function)} is not callable.")
    if not _accepts(function, len(parameters)):
        raise UsageError(
            f"The {role} must be {shape}, but {name_of(function)} takes "
            f"{inspect.signature(function)}. Give it those parameters, or wrap it in a lambda."
        )
    if not waits and (
        inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    ):
        raise UsageError(
            f"The {role} {name_of(function)} is async. Write it with a plain `def`, and put the "
            "waiting in a step of its own: map_concurrent(f) awaits f(value) for each value."
        )


def check_step(step: Any) -> None:
    """Refuse what cannot be called on a whole dict, as a step of a pipeline is."""
    shape = "A step is a job or a function from a dict to a dict"
    if not callable(step):
        raise UsageError(
            f"{shape}, and {show(step)} is not callable. Pass the steps one by one, as in "
            "pipeline(a, b), and call that on the data."
        )
    if isinstance(step, Fold):
        raise UsageError(
            f"{shape}, and {step} is a fold, which reduces the values of one key. Put it beside "
            f"its mapper, as in mapreducer(words, {step})."
        )
    if not _accepts(step, 1):
        name = name_of(step)
        raise UsageError(
            f"{shape}, but {name} takes {inspect.signature(step)}. If it is a mapper, write "
            f"mapper({name}) or mapreducer({name}, reduce). If it is a reducer, write "
            f"mapreducer(map, {name})."
        )


def not_a_result(step: Any, output: Any) -> UsageError:
    fix = "Apply anything else to the job's result."
    if users_function(step) is sorted:
        fix = "To sort the records use sort_by(), or sort_by(lambda key, value: value)."
    return UsageError(
        f"The step {name_of(step)} returned {show(output)}. A step of a pipeline takes a dict and "
        f"returns a dict or a source. {fix}"
    )


def check_reducer(function: Any, role: str) -> None:
    """Refuse what cannot be a reducer or a combiner."""
    if any(function is builtin for builtin in _OF_ONE_LIST):
        name = function.__name__
        fold = f"reduce=folds.{_FOLD_FOR[name]}, or " if name in _FOLD_FOR else ""
        raise UsageError(
            f"The {role} is called with (key, values), and the builtin {name} takes only the "
            f"values. Use {fold}`lambda key, values: {name}(values)`."
        )
    if getattr(function, "__module__", None) == "mrpipe.folds.stock":
        raise UsageError(
            f"folds.{name_of(function)} makes a fold, so call it first, as in folds.top(3)."
        )
    check_function(function, role, "key", "values")
    if inspect.isgeneratorfunction(function):
        raise yielded(role)


def yielded(role: str) -> UsageError:
    return UsageError(
        f"The {role} yields, or returns a generator. It must return the key's one value: write "
        "`return total` in place of `yield key, total`, or return a list."
    )


def check_data(data: Any) -> None:
    """Refuse what is neither a mapping nor a source, if it cannot be an iterable of pairs."""
    if isinstance(data, str | bytes | os.PathLike):
        fix = "For a file use read_text(path), and for one text use {1: text}."
    elif hasattr(data, "iterrows"):
        fix = "For a DataFrame's rows use frame.to_dict('index')."
    elif hasattr(data, "to_pylist"):
        fix = "For an Arrow table's rows use enumerate(table.to_pylist())."
    elif isinstance(data, groupby):
        fix = "Its groups go stale when workers read ahead: use ((k, list(g)) for k, g in groups)."
    elif not isinstance(data, Iterable) and not hasattr(data, "items"):
        fix = "For one record use {key: value}."
    else:
        return
    raise UsageError(
        "The data must be a dict, a source or an iterable of (key, value) pairs, not "
        f"{type(data).__name__}. {fix}"
    )


def not_a_record(item: object) -> UsageError:
    return UsageError(
        f"The data holds {show(item)}, which is not a (key, value) pair. To number the items use "
        "enumerate(items) or dict(enumerate(items)), and to read files use read_text(paths)."
    )


def _accepts(function: Any, count: int) -> bool:
    if type(function) is FunctionType and function.__code__.co_argcount == count:
        return True
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(count))
    except ValueError:  # Many builtins have no signature.
        return True
    except TypeError:
        return False
    return True
