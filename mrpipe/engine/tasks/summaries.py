"""How a stock fold's values cross the shuffle: as they are, or as summaries of many.

No split can change a stock fold's result, so a short group is left alone on the map side, and the
fold is called once for the key. Only a long group is worth summarizing early.
"""

from __future__ import annotations

from itertools import groupby
from typing import Any

from mrpipe import folds
from mrpipe.folds.fold import Fold, Shortcut, identity
from mrpipe.plan.stages import Stage


class Summary:
    """Stands among a key's values for several of them. It holds the fold's state for those."""

    __slots__ = ("state",)

    def __init__(self, state: Any) -> None:
        self.state = state

    def __reduce__(self) -> tuple[Any, ...]:
        return Summary, (self.state,)


def same_steps(fold: object, stock: Fold[Any, Any]) -> bool:
    """Whether `fold` is this stock fold, perhaps with `.then()` after it."""
    return isinstance(fold, Fold) and (fold.summarize, fold.merge) == (stock.summarize, stock.merge)


def shortcut_of(stage: Stage) -> Shortcut | None:
    """The shortcut of the stage's fold, if it has one. A count is run as a sum of ones."""
    fold = stage.reduce
    if not isinstance(fold, Fold) or fold.shortcut is None:
        return None
    if same_steps(fold, folds.count):
        return (folds.sum if fold.finish is identity else folds.sum.then(fold.finish)).shortcut
    return fold.shortcut


def sees_splits(stage: Stage) -> bool:
    """Whether the stage's result, or which of its errors comes first, could depend on splits."""
    shortcut = stage.reduce.shortcut if isinstance(stage.reduce, Fold) else None
    return stage.combines if shortcut is None else bool(shortcut.select or shortcut.is_exact)


def summary_of(fold: Fold[Any, Any], values: list[Any]) -> Summary:
    """One summary for these values, of which only the first may be a summary already."""
    if type(first := values[0]) is not Summary:
        return Summary(fold.summarize(values))
    return Summary(fold.merge([first.state, fold.summarize(values[1:])]))


def result_of(fold: Fold[Any, Any], values: list[Any]) -> Any:
    """The fold's result for one key's values and summaries.

    >>> result_of(folds.max, [3, Summary(folds.max.summarize([7, 1])), 5])
    7
    """
    return fold.complete(_states(fold, values))


def results_of(shortcut: Shortcut, groups: list[list[Any]]) -> list[Any]:
    """`result_of` for each group. Those with no summary take the shortcut together."""
    mixed = [Summary in map(type, group) for group in groups]
    plain = [group for group, has_summary in zip(groups, mixed) if not has_summary]
    found = iter(shortcut.results(plain) if plain else ())
    return [
        result_of(shortcut.fold, group) if has_summary else next(found)
        for group, has_summary in zip(groups, mixed)
    ]


def _states(fold: Fold[Any, Any], values: list[Any]) -> list[Any]:
    states: list[Any] = []
    plain: list[Any] = []
    for kind, run in groupby(values, type):
        if kind is not Summary:
            plain += run
            continue
        if plain:
            states.append(fold.summarize(plain))
            plain = []
        states += [summary.state for summary in run]
    return [*states, fold.summarize(plain)] if plain else states
