"""Sorting and taking, as plain values. A record's rank is its sort key."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from types import GeneratorType
from typing import Any

from toolz import partition_all

from mrpipe.code.bound import Bound
from mrpipe.errors import UsageError
from mrpipe.folds.fold import Fold
from mrpipe.plan.nodes import Node, On, Outline, Plan, Runs, body
from mrpipe.plan.ranks import Incomparable, in_order, ranks_of
from mrpipe.plan.stages import Pair, Reduce, Stage
from mrpipe.text import counted, name_of, show

_FOLDED_AT_ONCE = 256


@dataclass(frozen=True, repr=False)
class SortStage(Stage):
    """The map side of a sort. For each record, its mapper gives the one pair `(key, rank)`."""

    reverse: bool = False
    #: How many records of the result are wanted, if not all.
    first: int | None = None

    @property
    def shuffles(self) -> bool:
        return True


@dataclass(frozen=True)
class Sort(Node):
    """Put the records in the order of their ranks."""

    stage: SortStage

    def outline(self) -> Outline:
        first = self.stage.first
        does = "sort, merge" if first is None else f"keep the top {first:,}, merge"
        return Outline(self.stage.name, does, Runs.TO_END_A_PASS)


@dataclass(frozen=True)
class Take(Node):
    """Keep the first `count` records. Its `stage` only stands for it in lists of stages."""

    stage: Stage
    count: int

    def outline(self) -> Outline:
        does = f"stop after {counted(self.count, 'record')}"
        return Outline(self.stage.name, does, Runs.TO_END_A_PASS)


def with_rank(rank: Callable[[Any, Any], Any], key: Any, value: Any) -> list[Pair]:
    """The mapper of a `SortStage`."""
    return [(key, rank(key, value))]


def with_top_n(plan: Plan) -> Plan:
    """The same plan, in which each sort that a take follows knows how many records are wanted."""
    nodes = list(plan)
    for position, (node, following) in enumerate(pairwise(plan)):
        while isinstance(following, On) and body(following):
            following = body(following)[0]
        if isinstance(following, Take):
            nodes[position] = _keeping(following.count, node)
    return tuple(nodes)


def _keeping(count: int, node: Node) -> Node:
    if isinstance(node, Sort):
        return Sort(replace(node.stage, first=count))
    if isinstance(node, On) and (plan := body(node)):
        return replace(node, parts=(("", (*plan[:-1], _keeping(count, plan[-1]))),))
    return node


def with_order(stage: Stage) -> Stage:
    """The stage, with a reducer that sorts each key's values by its `order_by`, if it has one.

    That reducer takes a list as any other does, so tools need know nothing of `order_by`.
    """
    reduce = stage.reduce
    if stage.order_by is None or reduce is None:
        return stage
    if stage.combine is not None:
        raise UsageError(
            "With order_by= the reducer gets all of a key's values in order, and a combiner would "
            "merge some of them before they are sorted. Leave out combine=."
        )
    if isinstance(reduce, Fold):
        reduce = Bound(_fold_in_pieces, reduce)
    return replace(stage, reduce=Bound(reduce_in_order, stage.order_by, reduce))


def reduce_in_order(
    order_by: Callable[[Any], Any], reduce: Reduce, key: Any, values: list[Any]
) -> Any:
    """The reducer of a stage with `order_by`.

    >>> reduce_in_order(len, lambda _, words: " ".join(words), "key", ["ccc", "b", "a"])
    'b a ccc'
    """
    try:
        ordered = in_order(ranks_of(order_by, values), values)
    except Incomparable as found:
        raise found.error("values") from None
    return reduce_sorted(reduce, key, ordered)


def reduce_sorted(reduce: Callable[..., Any], key: Any, values: Iterable[Any]) -> Any:
    """Call the reducer with an iterator, which is of one type wherever the values are."""
    result = reduce(key, chain(values))
    if isinstance(result, Iterator) and type(result) is not GeneratorType:
        raise UsageError(
            f"The reducer {name_of(reduce)} returned an iterator, {show(type(result))}. With "
            "order_by= the values can be read only during the call. Wrap the result in list(...)."
        )
    return result


def _fold_in_pieces(fold: Fold[Any, Any], key: Any, values: Iterator[Any]) -> Any:
    pieces = partition_all(_FOLDED_AT_ONCE, values)
    return fold.complete([fold.summarize(list(piece)) for piece in pieces])
