"""`Run`: a job's result, with what it took to get it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

from mrpipe.engine.scheduling.loop import Done
from mrpipe.text import counted, printable, show

R = TypeVar("R", covariant=True)

_MOST_ROWS = 20


class Skipped(NamedTuple):
    """A record that `skip=` left out."""

    key: Any
    error: BaseException


class StageStats(NamedTuple):
    """What one stage did.

    It mapped `records` to `pairs`, of which `shuffled` were left after combining, and gave
    `results`. Its map tasks wrote `bytes`, which is 0 where nothing is pickled. `balance` is the
    slowest task's time over the mean, in the longer phase: 1 is even.
    """

    name: str
    records: int
    pairs: int
    shuffled: int
    results: int
    bytes: int
    seconds: float
    tasks: int
    balance: float
    straggler: str | None
    hot_key: str | None


@dataclass(frozen=True, repr=False)
class Run(Generic[R]):
    """What `job.run` returns. Print it for a table of its stages."""

    result: R
    counters: dict[str, Any]
    skipped: list[Skipped]
    stages: list[StageStats]
    id: str

    def __repr__(self) -> str:
        return "\n".join([*_table(self.stages), *islice(self._remarks(), _MOST_ROWS)])

    def _remarks(self) -> Iterator[str]:
        if self.counters:
            yield "counters: " + ", ".join(
                f"{printable(k)}={n:,}" for k, n in self.counters.items()
            )
        if self.skipped:
            key, error = self.skipped[0]
            amount = counted(len(self.skipped), "record")
            yield f"skipped: {amount}, first {show(key)}: {show(error)}"
        for number, stage in enumerate(self.stages, 1):
            if stage.hot_key:
                yield f"stage {number} has a hot key: {stage.hot_key}"
            if stage.straggler:
                yield f"stage {number} has a straggler: {stage.straggler}"


def stage_stats(
    name: str, maps: Sequence[Done], reduces: Sequence[Done] | None, results: int, seconds: float
) -> StageStats:
    reports = [done.report for done in maps]
    pairs = sum(report.pairs for report in reports)
    phases = [maps, reduces or []]
    times = max(([done.report.seconds for done in phase] for phase in phases), key=sum)
    return StageStats(
        name=name,
        records=sum(report.records for report in reports),
        pairs=pairs,
        shuffled=0 if reduces is None else sum(report.shuffled for report in reports),
        results=results,
        bytes=sum(block.size for report in reports for _, block in report.blocks),
        seconds=seconds,
        tasks=sum(map(len, phases)),
        balance=max(times) * len(times) / sum(times) if sum(times) else 1.0,
        straggler=_straggler(maps, seconds) or _straggler(reduces or [], seconds),
        hot_key=_hot_key([*maps, *(reduces or [])], pairs, results),
    )


def _straggler(phase: Sequence[Done], seconds: float) -> str | None:
    """A task that held the stage up, and was far slower than its size explains."""
    if len(phase) < 2:
        return None
    slowest, *others = sorted(phase, key=lambda done: -done.report.seconds)
    rate = sum(done.report.seconds for done in others) / max(1, sum(d.units for d in others))
    took, expected = slowest.report.seconds, rate * slowest.units
    if took > max(0.1, seconds / 4, 4 * expected, 2 * others[len(others) // 2].report.seconds):
        return f"{printable(slowest.label)} took {took:.2f} s of the stage's {seconds:.2f} s"
    return None


def _hot_key(tasks: Sequence[Done], pairs: int, keys: int) -> str | None:
    sizes: Counter[str] = Counter()
    for done in tasks:
        size, key = done.report.largest
        sizes[key] += size
    for key, size in sizes.most_common(1):
        if keys > 1 and size >= max(50, pairs / 4, 4 * (pairs - size) / (keys - 1)):
            return f"{key} has {size / pairs:.0%} of the pairs"
    return None


def _table(stages: Sequence[StageStats]) -> list[str]:
    rows = [
        ("stage", "records", "pairs", "shuffled", "results", "bytes", "seconds", "tasks", "balance")
    ]
    for number, stage in enumerate(stages, 1):
        counts = (stage.records, stage.pairs, stage.shuffled, stage.results, stage.bytes)
        times = (f"{stage.seconds:.2f}", str(stage.tasks), f"{stage.balance:.1f}")
        rows.append((f"{number} {printable(stage.name)}", *(f"{n:,}" for n in counts), *times))  # type: ignore[arg-type]
    if len(stages) > _MOST_ROWS:
        rows[_MOST_ROWS // 2 : -_MOST_ROWS // 2] = [("...", "", "", "", "", "", "", "", "")]
    first, *widths = (max(map(len, column)) for column in zip(*rows))
    return [
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in rows
    ]
