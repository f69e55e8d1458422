"""A trace as plain tables."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich import box
from rich.console import Console, RenderableType
from rich.table import Column, Table

from mrpipe.tracing.brief import brief, clipped
from mrpipe.tracing.excerpts import Excerpt, costs, excerpts, heading, notes, skipped_note
from mrpipe.tracing.model import Item, StepTrace

# ASCII, which any terminal and any pipe can take.
_RULES = box.Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)


def tables(steps: Sequence[StepTrace]) -> str:
    """For each step, a table of each side of its shuffle, and its costs."""
    text = io.StringIO()
    console = Console(
        file=text,
        width=100,
        color_system=None,
        markup=False,
        emoji=False,
        highlight=False,
        force_jupyter=False,
        legacy_windows=False,
    )
    for excerpt in excerpts(steps, most_steps=8, most_lines=48):
        for paragraph in _paragraphs(excerpt):
            console.print(paragraph)
            console.print()
    lines = text.getvalue().rstrip().split("\n")
    return "\n".join(line.rstrip() for line in lines) or "No stage ran."


def _paragraphs(excerpt: Excerpt) -> Iterator[RenderableType]:
    step = excerpt.step
    if excerpt.skipped:
        yield skipped_note(excerpt)
    yield ": ".join(heading(step))
    if step.kind == "stage":
        yield _map_side(excerpt)
    if step.shuffles:
        rows = [(brief(group.key), group.text, made.text) for group, [made] in excerpt.shown.groups]
        yield _table(["key", "shuffle", "reduce"], rows)
    elif step.kind != "stage":
        given = [_record(row.item) for split in excerpt.shown.splits for row in split.rows]
        made = [_record(item) for row in excerpt.shown.groups for item in row.made]
        yield _table(["takes", "gives"], list(zip_longest(given, made, fillvalue="")))
    if lines := [*(f"{name}: {value}" for name, value in costs(step)), *notes(excerpt)]:
        yield "\n".join(lines)


def _map_side(excerpt: Excerpt) -> Table:
    rows: list[tuple[str, ...]] = []
    for split in excerpt.shown.splits:
        records, pairs = [], []
        for record, made in split.rows:
            records += [_record(record), *[""] * (len(made) - 1)]
            pairs += [_record(pair) for pair in made] or ["-"]
        columns = [[clipped(split.name, 30)], records, pairs, map(_record, split.combined)]
        rows += zip_longest(*columns, fillvalue="")
    headings = ["", "record", "map", "combine"][: 4 if excerpt.step.combines else 3]
    return _table(headings, [row[: len(headings)] for row in rows])


def _table(headings: list[str], rows: Sequence[Sequence[str]]) -> Table:
    columns = (Column(name, overflow="fold") for name in headings)
    table = Table(*columns, box=_RULES, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    return table


def _record(item: Item) -> str:
    return f"{brief(item.key)}: {item.text}"
