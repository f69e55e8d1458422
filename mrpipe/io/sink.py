"""What the engine asks of an output: `job.run(data, into=sink)`.

The caller opens a `Draft` before any work starts. Workers then `write` the parts of the result, in
one pass over the records. A part that lacks a column or type that another part has is rewritten by
one of the `revisions`. Then the caller commits. If anything goes wrong, it discards the draft.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mrpipe.io.source import Source

# The keys and the values of consecutive records. Under `memory=`, one batch fits the budget.
Batch = tuple[Sequence[Any], Sequence[Any]]


class Draft(ABC):
    """An output that is being written. It pickles, and workers use copies of it."""

    @abstractmethod
    def protect(self, source: Source[Any, Any]) -> None:
        """In the caller, before `source` is read: raise if this output would land on it."""

    @abstractmethod
    def write(self, index: int, batches: Iterable[Batch]) -> Any:
        """On a worker: write one part, and return a small receipt. It may run twice, even at once.

        There may be no batches. An error that iterating over them raises passes through unchanged,
        and comes before any error about a record that the format cannot hold.
        """

    @abstractmethod
    def revisions(self, receipts: Sequence[Any]) -> dict[int, Callable[[], Any]]:
        """In the caller: the positions of the parts that lack the common schema. Most have it.

        Each has a small picklable function, which rewrites the part on a worker. It returns the
        receipt that takes that position.
        """

    @abstractmethod
    def commit(self, receipts: Sequence[Any]) -> Source[Any, Any]:
        """In the caller: publish the parts that have records, in order, and return their source."""

    @abstractmethod
    def discard(self) -> None:
        """In the caller: remove what was staged, and leave the folder as it was found."""


class Sink(ABC):
    """Where and how to write a result. It is a value: nothing happens until a run opens it."""

    @abstractmethod
    def open(self) -> Draft:
        """Begin an output, or refuse the place."""
