"""`Run`: a job's result, with what it took to get it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

from toolz import groupby

from mrpipe.engine.scheduling.loop import Done
from mrpipe.engine.tasks.report import Output
from mrpipe.engine.timeline import Timeline
from mrpipe.text import counted, html_table, printable, shortened, show, text_table

R = TypeVar("R", covariant=True)

_MOST_ROWS, _WIDEST_NAME = 20, 48
_COUNTS = "records", "pairs", "shuffled", "results", "bytes"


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

    def __repr__(self) -> str:
        key, error, stage, value = self.key, show(self.error), self.stage, self.value
        return f"Skipped({key=}, error={error}, {stage=}, {value=})"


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
    #: In a later round of a loop: the number of the same step's stage in the first round.
    repeats: int | None = None


@dataclass(frozen=True, repr=False)
class Run(Generic[R]):
    """What `job.run` returns. Print it for a table of its stages."""

    result: R
    counters: dict[str, Any]
    skipped: list[Skipped]
    stages: list[StageStats]
    id: str
    _timeline: Timeline = field(default_factory=Timeline, compare=False)

    def timeline(self) -> Timeline:
        """Every attempt at a task, on every worker. Print it, or show it, for a chart."""
        return self._timeline

    def __repr__(self) -> str:
        return "\n".join([*text_table(_rows(self.stages), 1), *islice(self._remarks(), _MOST_ROWS)])

    def _repr_html_(self) -> str:
        return html_table(_rows(self.stages), 1, list(islice(self._remarks(), _MOST_ROWS)))

    def _remarks(self) -> Iterator[str]:
        if self.counters:
            yield "counters: " + ", ".join(
                f"{printable(k)}={n:,}" for k, n in self.counters.items()
            )
        kinds = groupby(lambda each: (each.stage, type(each.error)), self.skipped)
        for (name, _), [first, *others] in kinds.items():
            amount = f"{counted(1 + len(others), 'record')} in {printable(name)}"
            yield f"skipped: {amount}, first {show(first.key)}: {show(first.error)}"
        for number, rounds in _by_step(self.stages).items():
            reused = sum(each.reused for each in rounds) / len(rounds)
            because = _first(each.recomputed_because for each in rounds)
            if reused or because:
                why = f": {printable(because)}" if because else ""
                yield f"stage {number} reused {int(100 * reused + 1e-9)}%{why}"
            if hot_key := _first(each.hot_key for each in rounds):
                yield f"stage {number} has a hot key: {hot_key}"
            if straggler := _first(each.straggler for each in rounds):
                yield f"stage {number} has a straggler: {straggler}"
        yield from self._timeline.remarks()


def _first(texts: Iterable[str | None]) -> str | None:
    return next(filter(None, texts), None)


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
    repeats: StageTally | None = None  # The same step in an earlier round of a loop.

    @property
    def first_round(self) -> StageTally:
        return self if self.repeats is None else self.repeats.first_round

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
            straggler=_first(stragglers) if self.ends_pass else None,
            hot_key=_hot_key(outputs, self.pairs, self.results),
            reused=self.reused,
            recomputed_because=self.recomputed_because,
            repeats=None if self.repeats is None else self.first_round.number,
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


def link_rounds(rounds: Sequence[Sequence[StageTally]]) -> None:
    """Tell each stage of a loop's later rounds which stage of an earlier round it repeats."""
    firsts: dict[tuple[str, int], StageTally] = {}
    for tallies in rounds:
        seen: Counter[str] = Counter()
        for tally in (each for each in tallies if each.repeats is None):
            seen[tally.name] += 1
            if (first := firsts.setdefault((tally.name, seen[tally.name]), tally)) is not tally:
                tally.repeats = first


def _by_step(stages: Sequence[StageStats]) -> dict[int, list[StageStats]]:
    """Each stage with its later rounds, by its number."""
    steps: dict[int, list[StageStats]] = {}
    for number, stage in enumerate(stages, 1):
        steps.setdefault(stage.repeats or number, []).append(stage)
    return steps


def _rows(stages: Sequence[StageStats]) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = [("stage", *_COUNTS, "seconds", "tasks", "balance")]
    for number, rounds in _by_step(stages).items():
        name = f"{number} {shortened(rounds[0].name, _WIDEST_NAME)}"
        name += f" ({len(rounds):,} rounds)" if len(rounds) > 1 else ""
        counts = (f"{sum(getattr(each, count) for each in rounds):,}" for count in _COUNTS)
        seconds, tasks = sum(each.seconds for each in rounds), sum(each.tasks for each in rounds)
        balance = sum(each.balance for each in rounds) / len(rounds)
        rows.append((name, *counts, f"{seconds:.2f}", f"{tasks:,}", f"{balance:.1f}"))
    if len(rows) > _MOST_ROWS + 1:
        rows[_MOST_ROWS // 2 : -_MOST_ROWS // 2] = [("...", *[""] * (len(rows[0]) - 1))]
    return rows
