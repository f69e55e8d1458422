"""The nodes of `join` and `using`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from mrpipe.plan.nodes import Node, Outline, Plan, Read, Runs, body
from mrpipe.plan.stages import Pair, Stage
from mrpipe.text import counted

How = Literal["inner", "left", "semi", "anti"]

_PRESENT = frozenset({str, int, tuple})
_OF_PANDAS = ("NAType", "NaTType")


def is_missing(key: object) -> bool:
    """Whether it is `None`, or the `NA` or `NaT` of pandas. Such a join key matches nothing."""
    return key is None or (type(key) not in _PRESENT and type(key).__name__ in _OF_PANDAS)


def by_join_key(on: Callable[[Any], Any] | None, key: Any, value: Any) -> list[Pair]:
    """The mapper that gives a value its join key."""
    return [(key if on is None else on(value), value)]


@dataclass(frozen=True, repr=False, kw_only=True)
class Lookup(Stage):
    """The step of a pass that joins each record with its matches. `map` gives the join key."""

    how: How
    #: The other side's values by join key. With None, each record's matches are stored beside it.
    table: Mapping[Any, list[Any]] | None = None


@dataclass(frozen=True)
class Join(Node):
    """Join the records with those that its one part reads, whose join keys `other_on` gives."""

    stage: Lookup
    other_on: Callable[[Any], Any] | None

    @property
    def other(self) -> Any:
        """The other side as it was given, or its plan if it is lazy."""
        match plan := body(self):
            case [Read(data)]:
                return data
        return plan

    def __hash__(self) -> int:
        return hash(self.stage)  # The other side may be a dict.

    def outline(self) -> Outline:
        return Outline(self.stage.name, f"{self.stage.how} join", Runs.IN_A_PASS)


@dataclass(frozen=True)
class Using(Node):
    """Run each part on the records, and then the plan that `build` makes of their results."""

    name: str
    build: Callable[..., Plan]

    def outline(self) -> Outline:
        does = f"builds a job from {counted(len(self.parts), 'result')}"
        return Outline(self.name, does, Runs.IN_THE_CALLER)
