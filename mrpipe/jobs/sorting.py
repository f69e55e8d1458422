"""`sort_by` and `take`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

from mrpipe.code.bound import Bound
from mrpipe.errors import UsageError
from mrpipe.jobs.job import Job, KeepsRecords
from mrpipe.plan.sorting import Sort, SortStage, Take, with_rank
from mrpipe.plan.stages import Stage, as_it_is
from mrpipe.plan.validation import check_function
from mrpipe.text import name_of, show


def sort_by(key: Callable[[Any, Any], Any] | None = None, *, reverse: bool = False) -> KeepsRecords:
    """Sort the records by `key(key, value)`, or by their keys. Ties keep their order.

    >>> sort_by(lambda _, n: n, reverse=True)({"a": 1, "b": 2, "c": 1})
    {'b': 2, 'a': 1, 'c': 1}
    """
    if key is not None:
        check_function(key, "argument of sort_by", "key", "value")
    if not hasattr(reverse, "__index__"):
        raise UsageError(f"reverse= takes True or False, not {show(reverse)}.")
    arguments = [name_of(key)] * (key is not None) + ["reverse=True"] * bool(reverse)
    text = f"sort_by({', '.join(arguments)})"
    mapper = Bound(with_rank, _own_key if key is None else key)
    return cast("KeepsRecords", Job((Sort(SortStage(text, mapper, reverse=bool(reverse))),), text))


def take(n: int) -> KeepsRecords:
    """Keep the first `n` records, and read no further.

    >>> from itertools import count
    >>> take(2)((n, n * n) for n in count(5))
    {5: 25, 6: 36}
    """
    if not hasattr(n, "__index__") or n < 0:
        raise UsageError(f"take(n) takes a count of 0 or more, not {show(n)}.")
    text = f"take({int(n)})"
    return cast("KeepsRecords", Job((Take(Stage(text, as_it_is), int(n)),), text))


def _own_key(key: Any, value: Any) -> Any:
    return key
