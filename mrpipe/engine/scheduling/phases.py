"""The phases of a stage and of an output, as the caller drives them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count, pairwise
from operator import attrgetter
from typing import Any

from mrpipe.code.pickled import Pickled
from mrpipe.engine.inputs import StageInput
from mrpipe.engine.scheduling.loop import Done
from mrpipe.engine.scheduling.runner import PhaseRunner, TaskSpec
from mrpipe.engine.shuffle.blocks import Block, row_count
from mrpipe.engine.shuffle.output import BlockRange, StageOutput, bucket_ends
from mrpipe.engine.tasks.mapping import MapInput, map_task
from mrpipe.engine.tasks.reducing import reduce_task, reroute_task
from mrpipe.engine.tasks.report import Report, TaskContext
from mrpipe.io.sink import Draft
from mrpipe.io.source import Source, even_edges
from mrpipe.plan.stages import Stage

Placed = list[tuple[int, Block]]

_rows_written, _first = attrgetter("report.rows"), attrgetter("first")


def map_phase(
    runner: PhaseRunner, sides: Sequence[tuple[Stage, Pickled, StageInput]], skip: int
) -> list[Done]:
    """Map each side's input in turn, into one set of partitions."""
    executor, numbers = runner.executor, count()
    total: int | None = 0
    unit = "records"
    for _, _, feed in sides:
        total = None if total is None or feed.total is None else total + feed.total
        unit = unit if feed.splits is None else "bytes"
    sizer = None if runner.inline else runner.sizer(sides[0][0], unit)

    def orders() -> Iterator[TaskSpec]:
        partitions, position = runner.partitions_for(total if total and unit == "records" else 0), 0
        for stage, pickled, feed in sides:
            cut = executor.cut(feed.total) if stage.combines else None
            for piece, units in feed.whole(cut) if sizer is None else feed.pieces(cut, sizer):
                # The count may rise while it is cheap to route again what has been mapped. The
                # first tasks are too small to see keys repeat, so their rows count for a third.
                if sizer is not None and total and 100 * position <= total:
                    rows = total * sizer.rows_per_unit / 3
                    partitions = max(partitions, runner.partitions_for(rows))
                position += units
                spent, feed.in_store = feed.in_store, []
                arguments = piece, 1 if stage.reduce is None else partitions, skip
                yield TaskSpec(pickled, arguments, _label(piece), next(numbers), units, spent)

    return runner.run(map_task, orders(), "map", total, unit, sizer, skip)


def placed_blocks(maps: Sequence[Done]) -> Placed:
    """The blocks of a map phase, with orders that run on from one task to the next."""
    placed, offset = [], 0
    for done in maps:
        blocks = done.report.blocks
        placed += [(p, b._replace(base=b.base + offset)) for p, b in blocks] if offset else blocks
        offset += done.report.rows
    return placed


def reduce_phase(
    runner: PhaseRunner, pickled: Pickled, maps: Sequence[Done]
) -> tuple[StageOutput, list[Done]]:
    placed, total = placed_blocks(maps), sum(map(_rows_written, maps))
    if runner.partitions > 1 and maps:
        placed = _routed_alike(runner, [done.report for done in maps], placed)
    partitions, workers = _by_place(placed), runner.executor.workers
    # A few rows are not worth a task for each partition that they fall in.
    if len(partitions) > workers:
        most = max(workers, min(total // 4, 3 * workers), total // 64)
        partitions = _by_place([(i % most, b) for i, own in enumerate(partitions) for b in own])
    orders, rows, ends = [], 0, bucket_ends(total, runner.partitions)
    for place, blocks in enumerate(partitions):
        first, units = min([block.base + block.first for block in blocks]), row_count(blocks)
        orders.append(TaskSpec(pickled, (blocks, ends), f"partition {place}", first, units))
        rows += units
    orders.sort(key=_first)
    reduces = runner.run(reduce_task, orders, "reduce", rows, "rows")
    runner.tracker.release(chain.from_iterable(partitions))
    buckets = _by_place([each for done in reduces for each in done.report.blocks])
    return StageOutput(buckets, runner.tracker), reduces


def write_phase(runner: PhaseRunner, draft: Draft, data: StageOutput) -> Source[Any, Any]:
    """Have the workers write `data`, in parts that depend on its length alone."""
    total, pickled = data.count(), runner.executor.pack(draft)
    parts = max(min(-(-total // 1000), 16), -(-total // 10**6))
    spans = [data.between(*edges) for edges in pairwise(even_edges(total, parts))] if total else []

    def values(function: Callable[..., None], orders: list[TaskSpec], shown: bool) -> list[Any]:
        ended = runner.run(function, orders, "write", total, "records" if shown else None)
        return [done.report.value.open() for done in ended if done.report.value]

    writes = [TaskSpec(pickled, (n, s), f"part {n}", n, s.size) for n, s in enumerate(spans)]
    receipts = values(_write_task, writes, shown=True)
    revisions = draft.revisions(receipts)
    rewrites = [TaskSpec(pickled, (f,), f"part {n}", n, 1) for n, f in revisions.items()]
    for position, receipt in zip(revisions, values(_revise_task, rewrites, shown=False)):
        receipts[position] = receipt
    return draft.commit(receipts)


def _revise_task(_: Draft, work: TaskContext, revise: Callable[[], Any]) -> None:
    work.report.value = Pickled.packed(revise())


def _write_task(draft: Draft, work: TaskContext, index: int, span: BlockRange) -> None:
    work.report.value = Pickled.packed(draft.write(index, work.watched(span.batches(), 0)))
    if work.tick is not None:
        work.tick(span.size)


def _routed_alike(runner: PhaseRunner, reports: Sequence[Report], placed: Placed) -> Placed:
    """With one partition for each key, however each map task routed its rows."""
    if any(report.unrouted for report in reports):
        return _rerouted(runner, placed, runner.partitions, by_hash=False)
    partitions = reports[-1].partitions
    early = sum(len(report.blocks) for report in reports if report.partitions < partitions)
    if early:
        placed[:early] = _rerouted(runner, placed[:early], partitions, by_hash=True)
    return placed


def _rerouted(runner: PhaseRunner, placed: Placed, partitions: int, by_hash: bool) -> Placed:
    blocks = [block for _, block in placed]
    arguments, rows = (blocks, partitions, by_hash), row_count(blocks)
    order = TaskSpec(runner.executor.pack(None), arguments, "the shuffle", 0, rows)
    [done] = runner.run(reroute_task, [order], "shuffle", rows, None if by_hash else "rows")
    runner.tracker.release(blocks)
    return done.report.blocks


def _by_place(placed: Placed) -> list[list[Block]]:
    places: dict[int, list[Block]] = {}
    for place, block in placed:
        places.setdefault(place, []).append(block)
    return list(map(places.__getitem__, sorted(places)))


def _label(piece: MapInput) -> str:
    parts = piece.parts
    if len(parts) > 1:
        return f"{parts[0]} through {parts[-1]}"
    return str(parts[0]) if parts else ""
