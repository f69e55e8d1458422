"""A trace as plain tables."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich import box
from rich.console import Console, RenderableType
from rich.table import Column, Table

from mrpipe.tracing.brief import brief, clipped
from mrpipe.tracing.excerpts import (
    Excerpt,
    Gap,
    costs,
    excerpts,
    heading,
    notes,
    skipped_note,
    verdict,
)
from mrpipe.tracing.model import Item, Row, StepTrace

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
        yield _reduce_side(excerpt)
    elif step.kind != "stage":
        given = excerpt.items([row.item for split in step.splits for row in split.rows], "record")
        columns = map(_record, given), map(_record, excerpt.items(step.outputs, "output"))
        yield _table(["takes", "gives"], list(zip_longest(*columns, fillvalue="")))
    if lines := [*(f"{name}: {value}" for name, value in costs(step)), *notes(excerpt)]:
        yield "\n".join(lines)


def _map_side(excerpt: Excerpt) -> Table:
    rows: list[tuple[str, ...]] = []
    for split in excerpt.splits():
        if isinstance(split, Gap):
            rows.append((str(split),))
            continue
        records, pairs = [], []
        for row in excerpt.rows(split.rows, "record"):
            if isinstance(row, Gap):
                record, made = str(row), [""]
            else:
                record, made = _record(row.item), [*map(_record, excerpt.items(row.made, "pair"))]
            records += [record, *[""] * (len(made) - 1)]
            pairs += made or ["-"]
        combined = map(_record, excerpt.items(split.combined, "pair"))
        rows += zip_longest([clipped(split.name, 30)], records, pairs, combined, fillvalue="")
    headings = ["", "record", "map", "combine"][: 4 if excerpt.step.combines else 3]
    return _table(headings, [row[: len(headings)] for row in rows])


def _reduce_side(excerpt: Excerpt) -> Table:
    step = excerpt.step
    headings = ["key", "shuffle", "reduce", *([""] if step.otherwise else [])]
    if not step.partitions:
        return _table(headings, _groups(excerpt, step.groups))
    rows: list[list[str]] = []
    for each in excerpt.partitions():
        if isinstance(each, Gap):
            rows.append([str(each)])
        else:
            groups = _groups(excerpt, each[1].groups) or [["-"]]
            names = [f"reducer {each[0]}", *[""] * (len(groups) - 1)]
            rows += ([name, *cells] for name, cells in zip(names, groups))
    return _table(["", *headings], rows)


def _groups(excerpt: Excerpt, groups: Sequence[Row]) -> list[list[str]]:
    def cells(group: Item, made: Sequence[Item]) -> list[str]:
        if excerpt.step.sorts:
            outputs = [*map(_record, excerpt.items(made, "record"))]
        else:
            outputs = [item.text for item in made]
        verdicts = filter(None, (verdict(excerpt.step, item) for item in made))
        return [brief(group.key), group.text, ", ".join(outputs), *verdicts]

    rows = excerpt.rows(groups, "key")
    return [[str(row)] if isinstance(row, Gap) else cells(*row) for row in rows]


def _table(headings: list[str], rows: Sequence[Sequence[str]]) -> Table:
    columns = (Column(name, overflow="fold") for name in headings)
    table = Table(*columns, box=_RULES, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    return table


def _record(item: Item | Gap) -> str:
    return str(item) if isinstance(item, Gap) else f"{brief(item.key)}: {item.text}"
