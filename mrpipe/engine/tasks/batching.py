"""The loop of `map_batches`. A batch never reaches past the end of a split."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from mrpipe.engine.failures import Failed
from mrpipe.engine.tasks.emitter import Emitter, unreadable
from mrpipe.engine.tasks.skipping import Skipper
from mrpipe.io.source import Reject, Split
from mrpipe.plan.batches import Batched, WrongResults
from mrpipe.plan.stages import Pair


@dataclass
class Whole(Split):
    """A split that is never divided, so that its batches are the same on every executor."""

    part: Split
    of_file: bool

    def __post_init__(self) -> None:
        self.size = self.part.size

    def read(self, reject: Reject) -> Iterable[Pair]:
        return self.part.read(reject)

    def locate(self, key: Any) -> str:
        return self.part.locate(key)

    def __str__(self) -> str:
        return str(self.part)


def in_batches(
    stage: Batched, first: Emitter | None, step: int, skipper: Skipper, records: Iterable[Pair]
) -> Iterator[Pair]:
    """`first` is the first step before this one that can change a key, if there is one."""
    if isinstance(skipper.split, Whole) and not skipper.split.of_file:
        skipper.split = None
    records, failed = iter(records), None
    while failed is None:
        keys, values, origins = [], [], []
        try:
            for key, value in islice(records, stage.size):
                keys.append(key)
                values.append(value)
                origins.append(first and first.key)
        except Failed as error:  # It waits for the records before it.
            failed = error
        except Exception as error:
            failed = unreadable(error)
        if not keys:
            break
        # A failure finds its line by the key that `first` is at, and `first` has read ahead.
        ahead = first and first.key
        at = origins if first is None else _going_back(first, origins)
        skipper.keep_counts()
        try:
            pairs = list(stage.map(keys, values))
        except BaseException as error:
            yield from _one_by_one(stage, step, skipper, zip(at, keys, values), error)
        else:
            yield from (pair for _, pair in zip(at, pairs))
        if first is not None:
            first.key = ahead
    if failed is not None:
        raise failed


def _going_back(first: Emitter, origins: list[Any]) -> Iterator[None]:
    for first.key in origins:
        yield None


def _one_by_one(
    stage: Batched,
    step: int,
    skipper: Skipper,
    batch: Iterable[tuple[Any, Any, Any]],
    error: BaseException,
) -> Iterator[Pair]:
    """The batch has raised `error`. Its failed records are those that also fail alone."""
    skipper.new_counts.clear()
    of_batch, explained = None, False
    for _, key, value in batch:
        of_batch = of_batch or skipper.failed(error, step, key)
        if isinstance(error, WrongResults) or not isinstance(error, Exception):
            break
        skipper.keep_counts()
        try:
            [pair] = stage.map([key], [value])
        except BaseException as alone:
            skipper.skip(alone, step, key, value)
            explained = True
        else:
            yield pair
    if of_batch is not None and not explained:
        raise of_batch
