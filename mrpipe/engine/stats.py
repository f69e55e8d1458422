"""`Run`: a job's result, with what it took to get it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

from toolz import groupby

from mrpipe.engine.scheduling.loop import Done
from mrpipe.engine.tasks.report import Output
from mrpipe.text import counted, printable, show

R = TypeVar("R", covariant=True)

_MOST_ROWS = 20


@dataclass(frozen=True)
class Skipped:
    """A record that `skip=` left out. It unpacks as `key, error`.

    `stage` is the name of the step that failed on it, or "reading". `value` is the record's value,
    or the text that did not parse.
    """

    key: Any
    error: BaseException
    stage: str = ""
    value: Any = None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.key, self.error))


class StageStats(NamedTuple):
    """What one stage did.

    It mapped `records` to `pairs`, of which `shuffled` were left after combining, and gave
    `results`. Its map tasks wrote `bytes`, which is 0 where nothing is pickled. `balance` is the
    slowest task's time over the mean, in the longer phase: 1 is even. Inside `cached`, `reused` is
    the share of its records that were not mapped again, and `recomputed_because` says why any of
    its work was done again.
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
    reused: float = 0.0
    recomputed_because: str | None = None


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
        kinds = groupby(lambda each: (each.stage, type(each.error)), self.skipped)
        for (name, _), [first, *others] in kinds.items():
            amount = f"{counted(1 + len(others), 'record')} in {printable(name)}"
            yield f"skipped: {amount}, first {show(first.key)}: {show(first.error)}"
        for number, stage in enumerate(self.stages, 1):
            if stage.reused or stage.recomputed_because:
                why = f": {printable(stage.recomputed_because)}" if stage.recomputed_because else ""
                yield f"stage {number} reused {int(100 * stage.reused + 1e-9)}%{why}"
            if stage.hot_key:
                yield f"stage {number} has a hot key: {stage.hot_key}"
            if stage.straggler:
                yield f"stage {number} has a straggler: {stage.straggler}"


@dataclass(eq=False)
class StageTally:
    """What one stage has done so far. The steps of one pass share its tasks and its time."""

    name: str
    number: int
    records: int = 0
    pairs: int = 0
    results: int = 0
    seconds: float = 0.0
    maps: list[list[Done]] = field(default_factory=list)  # The map tasks of each input.
    outputs: list[Output] = field(default_factory=list)  # What they wrote for this stage.
    reduces: list[Done] = field(default_factory=list)
    ends_pass: bool = False
    reused: float = 0.0
    recomputed_because: str | None = None

    @property
    def title(self) -> str:
        return f"stage {self.number} ({printable(self.name)})"

    def stats(self) -> StageStats:
        maps = [done for tasks in self.maps for done in tasks]
        times = max(([d.report.seconds for d in phase] for phase in (maps, self.reduces)), key=sum)
        stragglers = (_straggler(phase, self.seconds) for phase in (*self.maps, self.reduces))
        outputs = [*self.outputs, *(done.report.outputs[0] for done in self.reduces)]
        return StageStats(
            name=self.name,
            records=self.records,
            pairs=self.pairs,
            shuffled=sum(output.shuffled for output in self.outputs),
            results=self.results,
            bytes=sum(block.size for output in self.outputs for _, block in output.blocks),
            seconds=self.seconds,
            tasks=len(maps) + len(self.reduces),
            balance=max(times) * len(times) / sum(times) if sum(times) else 1.0,
            straggler=next(filter(None, stragglers), None) if self.ends_pass else None,
            hot_key=_hot_key(outputs, self.pairs, self.results),
            reused=self.reused,
            recomputed_because=self.recomputed_because,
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


def _hot_key(outputs: Sequence[Output], pairs: int, keys: int) -> str | None:
    sizes: Counter[str] = Counter()
    for output in outputs:
        size, key = output.largest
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
