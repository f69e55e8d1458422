"""A stage is one map and perhaps one reduce. `reference` says what it means."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mrpipe.errors import UsageError
from mrpipe.folds.fold import Fold
from mrpipe.text import show

Pair = tuple[Any, Any]
Map = Callable[[Any, Any], Any]
Reduce = Callable[[Any, list[Any]], Any]


@dataclass(frozen=True)
class Stage:
    """The functions of one pass over the data. Without `reduce` there is no shuffle."""

    name: str
    map: Map
    reduce: Reduce | None = None
    combine: Reduce | None = None

    @property
    def combines(self) -> bool:
        """Whether its functions can see where the input is cut."""
        return self.combine is not None or isinstance(self.reduce, Fold)


def reference(map: Map, reduce: Reduce, records: Iterable[Pair]) -> dict[Any, Any]:
    """The dict that every executor must return.

    >>> reference(lambda _, word: [(len(word), word)], lambda _, words: words, [(0, "to")])
    {2: ['to']}
    """
    groups: dict[Any, list[Any]] = {}
    for key, value in records:
        for k, v in pairs_of(map(key, value)):
            groups.setdefault(k, []).append(v)
    return {k: reduce(k, values) for k, values in groups.items()}


def pairs_of(output: Any) -> Iterator[Pair]:
    """The pairs in whatever a mapper returned."""
    return map(as_pair, items_of(output))


def items_of(output: Any) -> Iterable[Any]:
    """What a mapper returned, as an iterable whose items have yet to pass `as_pair`."""
    if output is None:
        return ()
    if isinstance(output, Mapping):
        return output.items()
    if isinstance(output, tuple) and len(output) == 2:
        # Even if both are pairs: ((i, j), (x, y)) could be meant either way.
        raise UsageError(
            f"The mapper returned one bare pair, {show(output)}. Write `yield key, value`, or "
            "return a list of pairs: `[(key, value)]`."
        )
    if isinstance(output, str | bytes) or not isinstance(output, Iterable):
        raise UsageError(
            f"The mapper returned {show(output)}. It must yield (key, value) pairs, or return a "
            "list of pairs, a dict or None. To change only the values, use map_values."
        )
    return output


def as_pair(item: Any) -> Pair:
    """One thing that a mapper emitted, as a pair."""
    if isinstance(item, (tuple, list)) and len(item) == 2:
        return item[0], item[1]
    raise UsageError(
        f"The mapper emitted {show(item)}, which is not a (key, value) pair. Write "
        "`yield key, value`, as in `yield word, 1`, or return a list of pairs: `[(key, value)]`."
    )
