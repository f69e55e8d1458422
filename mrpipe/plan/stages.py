"""A stage is one map and perhaps one reduce. `reference` says what it means."""

from __future__ import annotations

import dis
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from types import CodeType, GeneratorType
from typing import Any

from mrpipe.errors import UsageError
from mrpipe.folds.fold import Fold
from mrpipe.plan.nodes import Node, Outline, Plan, Runs, all_nodes
from mrpipe.text import counted, show

Pair = tuple[Any, Any]
Map = Callable[[Any, Any], Any]
Reduce = Callable[[Any, list[Any]], Any]


@dataclass(frozen=True)
class Stage(Node):
    """A mapper, and perhaps a shuffle with its reducer. `job.stages` lists these."""

    name: str
    map: Map
    reduce: Reduce | None = None
    combine: Reduce | None = None
    #: For a secondary sort: the function of a value by which each key's values are sorted.
    order_by: Callable[[Any], Any] | None = None

    @property
    def shuffles(self) -> bool:
        """Whether it groups its pairs by key."""
        return self.reduce is not None

    @property
    def combines(self) -> bool:
        """Whether it has a combiner or a fold, which shrinks the shuffle."""
        return self.combine is not None or isinstance(self.reduce, Fold)

    def outline(self) -> Outline:
        if not self.shuffles:
            return Outline(self.name, "map", Runs.IN_A_PASS)
        does = "map, combine, shuffle, reduce" if self.combines else "map, shuffle, reduce"
        return Outline(self.name, does, Runs.TO_END_A_PASS)

    def __repr__(self) -> str:
        return f"Stage({self.name!r}, shuffles={self.shuffles}, combines={self.combines})"


@dataclass(frozen=True)
class Cogroup(Node):
    """One shuffle over named inputs. The stages of its `sides` differ only in their mappers."""

    sides: tuple[tuple[str, Stage], ...]

    def outline(self) -> Outline:
        does = f"map {counted(len(self.sides), 'input')}, shuffle, group"
        return Outline(self.sides[0][1].name, does, Runs.TO_END_A_PASS)


def stages_of(plan: Plan, every_side: bool = False) -> tuple[Stage, ...]:
    """The plan's stages in order. Those of a loop come once, and a cogroup is usually one stage."""
    stages: list[Stage] = []
    for node in all_nodes(plan):
        if isinstance(node, Cogroup):
            stages += [stage for _, stage in node.sides[: None if every_side else 1]]
        elif isinstance(node, Stage):
            stages.append(node)
        elif isinstance(stage := getattr(node, "stage", None), Stage):
            stages.append(stage)
    return tuple(stages)


# The next three functions become mappers when `Bound` gives them their first arguments. The engine
# knows them, and has a quicker loop for each that means the same.


def with_value(f: Callable[[Any], Any], key: Any, value: Any) -> list[Pair]:
    """The mapper of `map_values(f)`."""
    return [(key, f(value))]


def if_kept(keep: Callable[[Any, Any], object], key: Any, value: Any) -> list[Pair]:
    """The mapper of `filter_items(keep)`."""
    return [(key, value)] if keep(key, value) else []


def with_side(side: str, map: Map, key: Any, value: Any) -> Iterator[Pair]:
    """The mapper of one side of a cogroup, which puts the side's name beside each value."""
    return ((k, (side, v)) for k, v in pairs_of(map(key, value)))


def as_it_is(key: Any, value: Any) -> list[Pair]:
    """The mapper that changes nothing."""
    return [(key, value)]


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
    if type(output) is GeneratorType:
        return _refusing_returned_pairs(output) if returns_value(output.gi_code) else output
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


@lru_cache(256)
def returns_value(code: CodeType) -> bool:
    """Whether this code has a `return` that may give something other than None.

    >>> returns_value((lambda: None).__code__), returns_value((lambda x: x).__code__)
    (False, True)
    """
    for before, step in pairwise(dis.get_instructions(code)):
        if step.opname == "RETURN_CONST" and step.argval is not None:
            return True
        gives_none = before.opname.startswith("LOAD_CO") and before.argrepr == "None"
        if step.opname == "RETURN_VALUE" and (step.is_jump_target or not gives_none):
            return True
    return False


def _refusing_returned_pairs(pairs: Generator[Any, None, Any]) -> Iterator[Any]:
    returned = yield from pairs
    if isinstance(returned, Iterable) and (not isinstance(returned, Sized) or len(returned)):
        raise UsageError(
            f"The mapper {getattr(pairs, '__name__', '')} has a `yield`, and also returns "
            f"{show(returned)}. Python drops what a generator returns, so those pairs would be "
            "lost. Write `yield from pairs`, then a bare `return`."
        )
