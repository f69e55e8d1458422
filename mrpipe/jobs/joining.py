"""`join` and `using`: the two ways for a job to see data besides its own records."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, get_args

from mrpipe.code.bound import Bound
from mrpipe.errors import UsageError
from mrpipe.folds.getters import Getter, as_function
from mrpipe.io.source import Source
from mrpipe.jobs.job import AnyJob, Job, Records, Step, describe_call, lazy, plan_of
from mrpipe.plan.joining import How, Join, Lookup, Using, by_join_key, is_missing
from mrpipe.plan.nodes import Plan, Read
from mrpipe.text import counted, name_of, show


def join(
    other: Records[Any, Any],
    on: Getter | None = None,
    *,
    other_on: Getter | None = None,
    how: How = "inner",
) -> AnyJob:
    """Pair each record's value with each of its matches in `other`.

    >>> pets = {"Tom": {"owner": 2}, "Rex": {"owner": 9}}
    >>> join({1: "Ann", 2: "Bo"}, on="owner")(pets)
    {'Tom': ({'owner': 2}, 'Bo')}
    """
    if how not in get_args(How):
        raise UsageError(
            f'how= is "inner", "left", "semi" or "anti", not {show(how)}. For a right join swap '
            "the two sides, and for a full one use cogroup."
        )
    if isinstance(other, Job | Iterator):
        raise UsageError(
            f"The other side of a join is a dict or a source, not {show(other)}. For a job's "
            "result write `source | job`, and for an iterator of pairs use list(pairs)."
        )
    plan = lazy(other).plan
    if isinstance(on, list) and other_on is None and isinstance(other, dict):
        _as_wide_as(on, next(iter(other), None))
    if isinstance(on, list) and isinstance(other_on, list):
        _as_wide_as(on, tuple(other_on))
    getters = {"on": on, "other_on": other_on}
    named = [
        f"{name}={name_of(as_function(get))}" for name, get in getters.items() if get is not None
    ]
    named += [] if how == "inner" else [f"how={how!r}"]
    side = counted(len(other), "record") if isinstance(other, dict | list) else show(other)
    text = f"join({', '.join([side, *named])})"
    stage = Lookup(text, Bound(by_join_key, _join_key(on, other_on)), how=how)
    return Job((Join(stage, _join_key(other_on, on), parts=(("other", plan),)),), text)


def using(build: Callable[..., Step | Source[Any, Any]], /, **sides: Step) -> AnyJob:
    """Run each side on the data, and then the job that `build` makes of their small results.

    >>> from mrpipe import folds, map_values, mapreducer
    >>> total = mapreducer(lambda _, n: [("all", n)], folds.sum)
    >>> using(lambda sums: map_values(lambda n: n / sums["all"]), sums=total)({"a": 1, "b": 3})
    {'a': 0.25, 'b': 0.75}
    """
    if not callable(build) or isinstance(build, Job):
        raise UsageError(
            f"using takes a function that returns a job, not {show(build)}. Write it as in "
            "using(lambda totals: map_values(...), totals=job)."
        )
    parts = tuple((name, plan_of(step)) for name, step in sides.items())
    node = Using(f"using({name_of(build)})", Bound(_built, build), parts=parts)
    return Job((node,), partial(describe_call, "using", build, **sides))


def _join_key(getter: Getter | None, opposite: Getter | None) -> Callable[[Any], Any] | None:
    if isinstance(getter, list):
        return Bound(_unless_missing, as_function(getter))
    if isinstance(opposite, list) and isinstance(getter, str | int):
        return Bound(_field_as_wide_as, as_function(getter), opposite)
    return None if getter is None else as_function(getter)


def _field_as_wide_as(field: Callable[[Any], Any], fields: list[Any], value: Any) -> Any:
    return _as_wide_as(fields, field(value))


def _as_wide_as(fields: list[Any], key: Any) -> Any:
    """The key of one side, unless it could never equal the other side's tuple of these fields."""
    if not (is_missing(key) or (isinstance(key, tuple) and len(key) == len(fields))):
        raise UsageError(
            f"One side of the join has the fields {show(fields)}, which give a tuple of "
            f"{len(fields)}, and the other has the key {show(key)}. They can never match. Name "
            "as many fields on each side, and a single field without a list."
        )
    return key


def _unless_missing(fields: Callable[[Any], tuple[Any, ...]], value: Any) -> Any:
    """As in SQL, a key of several fields matches nothing if one of them is missing."""
    key = fields(value)
    for part in key:
        if is_missing(part):
            return None
    return key


def _built(build: Callable[..., Any], results: dict[str, Any]) -> Plan:
    step = build(**results)
    if isinstance(step, Source):
        return (Read(step),)
    if not callable(step):
        raise UsageError(
            f"{name_of(build)} returned {show(step)}. The function given to using must return a "
            "job, such as map_values(f), which then runs on the data."
        )
    return plan_of(step)
