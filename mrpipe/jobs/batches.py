"""`map_batches`: one call for many values."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar, cast

from mrpipe.code.bound import Bound
from mrpipe.errors import UsageError
from mrpipe.jobs.job import Job, KeepsKeys
from mrpipe.plan.batches import Batched, MapBatches, with_batch
from mrpipe.plan.validation import check_function
from mrpipe.text import name_of, show

V = TypeVar("V")
R = TypeVar("R")


def map_batches(f: Callable[[list[V]], Iterable[R]], size: int) -> KeepsKeys[V, R]:
    """Like `map_values`, but `f` takes a list of up to `size` values and gives as many results.

    >>> map_batches(lambda words: [len(word) for word in words], 2)({1: "to", 2: "be", 3: "not"})
    {1: 2, 2: 2, 3: 3}
    """
    check_function(f, "argument of map_batches", "values")
    if not hasattr(size, "__index__") or size < 1:
        raise UsageError(f"map_batches(f, size) takes a size of 1 or more, not {show(size)}.")
    text = f"map_batches({name_of(f)}, {int(size)})"
    node = MapBatches(Batched(text, Bound(with_batch, f), size=int(size)))
    return cast("KeepsKeys[V, R]", Job((node,), text))
