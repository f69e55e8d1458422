"""What the engine asks of an output: `job.run(data, into=sink)`.

The caller opens a `Draft` before any work starts. When the result is ready, workers `survey` its
parts if the format needs one schema for all, then `write` them, and the caller commits. Whatever
goes wrong on the way, the caller discards the draft.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from mrpipe.io.source import Source

# The keys and the values of consecutive records. Under `memory=`, one batch fits the budget.
Batch = tuple[Sequence[Any], Sequence[Any]]


class Draft(ABC):
    """An output that is being written. It pickles, and workers use copies of it."""

    needs_survey: bool

    @abstractmethod
    def protect(self, source: Source[Any, Any]) -> None:
        """In the caller, before `source` is read: raise if this output would land on it."""

    @abstractmethod
    def survey(self, batches: Iterable[Batch]) -> Any:
        """On a worker: a small summary of one part's columns and types."""

    @abstractmethod
    def settle(self, surveys: Sequence[Any]) -> Any:
        """In the caller: the one schema for all parts, from their surveys, if there are any."""

    @abstractmethod
    def write(self, index: int, batches: Iterable[Batch], schema: Any) -> Any:
        """On a worker: write one part, return a small receipt. It may run twice, even at once."""

    @abstractmethod
    def commit(self, receipts: Sequence[Any], schema: Any) -> Source[Any, Any]:
        """In the caller: publish the parts, in order, and return the source that reads them."""

    @abstractmethod
    def discard(self) -> None:
        """In the caller: remove what was staged, and leave the folder as it was found."""


class Sink(ABC):
    """Where and how to write a result. It is a value: nothing happens until a run opens it."""

    @abstractmethod
    def open(self) -> Draft:
        """Begin an output, or refuse the place."""
