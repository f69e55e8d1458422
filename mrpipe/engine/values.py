"""What flows from one node of a plan to the next. It is all in the caller, and none is large."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from mrpipe.engine.executor import Executor
from mrpipe.engine.inputs import Data
from mrpipe.engine.stats import StageTally
from mrpipe.plan.stages import Stage

#: The executor that `job.on()` named, or None for the run's own.
Tie: TypeAlias = Executor | None


@dataclass(frozen=True)
class Given:
    """What a user gave as input. A plain function may take it even if it holds no records."""

    data: Any


@dataclass(frozen=True)
class Input:
    """Data, and the shuffle-free steps that are still to run on it, on the executor of `tie`."""

    data: Data
    tie: Tie = None
    steps: tuple[Stage, ...] = ()
    tallies: tuple[StageTally, ...] = ()

    def then(self, stage: Stage, tally: StageTally, tie: Tie) -> Input:
        return replace(self, tie=tie, steps=(*self.steps, stage), tallies=(*self.tallies, tally))


class Dataset(NamedTuple):
    """Records that nothing has asked for yet: those of each input, one input after another."""

    inputs: tuple[Input, ...]

    @classmethod
    def of(cls, data: Data, tie: Tie = None) -> Dataset:
        return cls((Input(data, tie),))

    @property
    def data(self) -> Data | None:
        """The records, if they are all in one place with no step left to run."""
        [first, *others] = self.inputs
        return None if others or first.steps else first.data


@dataclass(frozen=True)
class Results:
    """What a fanout gives. It becomes a dict of dicts only if something asks for that."""

    by_name: dict[str, Value]


Value: TypeAlias = Given | Dataset | Results
