"""How much of a trace to show, and the words that go with it, for the terminal and the page."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from mrpipe.text import counted
from mrpipe.tracing.brief import brief, clipped
from mrpipe.tracing.model import Item, Row, Split, StepTrace

T = TypeVar("T")

_MOST_SPLITS = 6


class Excerpt(NamedTuple):
    """A step, and the part of it to show. `skipped` steps come just before it."""

    step: StepTrace
    shown: StepTrace
    skipped: int


def excerpts(steps: Sequence[StepTrace], most_steps: int, most_lines: int) -> list[Excerpt]:
    """The first and last steps. One that needs more than `most_lines` is cut well below that."""
    chosen = _ends(range(len(steps)), most_steps)
    return [
        Excerpt(steps[index], _shown(steps[index], most_lines), index - before - 1)
        for before, index in zip([-1, *chosen], chosen)
    ]


def heading(step: StepTrace) -> tuple[str, str]:
    """What kind of step it is, with the rounds and branches around it, and its name."""
    kind = "In the caller" if step.number is None else f"Stage {step.number}"
    return clipped(", ".join([kind, *step.within]), 90), clipped(step.name, 90)


def costs(step: StepTrace) -> list[tuple[str, str]]:
    """The measures that courses teach, each with its name."""
    if step.kind != "stage":
        return []
    shuffled = f"{step.shuffled:,}"
    if step.combines:
        shuffled += f" with the combiner, {step.pairs:,} without"
    measures = [("pairs shuffled", shuffled), ("replication rate", f"{step.replication:.2f}")]
    if largest := step.largest:
        size = f"{counted(largest.pairs, 'value')} for key {brief(largest.key)}"
        after = f", {largest.shuffled:,} once combined" if step.combines else ""
        measures.append(("largest reducer", size + after))
    return measures


def notes(excerpt: Excerpt) -> Iterator[str]:
    """What a reader could not tell from the picture."""
    step = excerpt.step
    if step.kind == "call":
        yield "A plain function takes the whole dict, so any output may come from any record."
    if step.otherwise:
        output, other = next(iter(step.otherwise.items()))
        yield (
            f"The cuts change {counted(len(step.otherwise), 'result')}: these splits give {other} "
            f"for {brief(output.key)}, and a normal run gives {output.text}, which is shown. "
            "Unless that is rounding, the combiner is not lawful."
        )
    whole, shown = _sizes(step), _sizes(excerpt.shown)
    missing = [
        f"{size - shown[noun]:,} of {counted(size, noun)}"
        for noun, size in whole.items()
        if size > shown[noun]
    ]
    if missing:
        yield f"Left out: {', '.join(missing)}."


def skipped_note(excerpt: Excerpt) -> str:
    return f"Left out: {counted(excerpt.skipped, 'step')}."


def _sizes(step: StepTrace) -> dict[str, int]:
    return {
        "split": len(step.splits),
        "record": step.records,
        "pair": step.pairs,
        "combined pair": sum(len(split.combined) for split in step.splits),
        "output": sum(len(row.made) for row in step.groups),
    }


def _shown(step: StepTrace, most: int) -> StepTrace:
    """The first records of each split and their first pairs, followed through to their outputs."""
    left = sum(len(row.made) or 1 for split in step.splits for row in split.rows)
    if max(left, len(step.splits), len(step.outputs)) <= most:
        return step
    chosen = _ends(step.splits, _MOST_SPLITS)
    lines = max(most // 2 // len(chosen), 1)
    splits = [_start_of(split, lines) for split in chosen]
    sent = set(replace(step, splits=splits, groups=()).items())
    groups = [row for row in step.groups if _reached(row.item, sent) or not row.item.sources]
    groups = [Row(item, made[: most // 2]) for item, made in groups[:most]]
    return replace(step, splits=splits, groups=groups)


def _start_of(split: Split, lines: int) -> Split:
    rows, room = [], lines
    for record, pairs in split.rows[:lines]:
        if room > 0:
            rows.append(Row(record, pairs[: min(room, max(lines // 2, 1))]))
            room -= len(rows[-1].made) or 1
    kept = {pair for row in rows for pair in row.made}
    return Split(split.name, rows, [item for item in split.combined if _reached(item, kept)])


def _reached(item: Item, shown: set[Item]) -> bool:
    return not shown.isdisjoint(item.sources)


def _ends(things: Sequence[T], most: int) -> Sequence[T]:
    return things if len(things) <= most else [*things[: most - most // 2], *things[-(most // 2) :]]
