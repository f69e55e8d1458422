"""The map and reduce phases, as the caller drives them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from operator import attrgetter
from typing import NamedTuple

from mrpipe.code.pickled import Pickled
from mrpipe.engine.failures import Failed
from mrpipe.engine.inputs import Data, Stream, records_of
from mrpipe.engine.scheduling.cuts import Cut
from mrpipe.engine.scheduling.loop import Done
from mrpipe.engine.scheduling.pass_input import PassInput
from mrpipe.engine.scheduling.runner import Phase, PhaseRunner, TaskSpec
from mrpipe.engine.shuffle.blocks import Block, row_count
from mrpipe.engine.shuffle.output import BlockRange, StageOutput, bucket_ends
from mrpipe.engine.shuffle.rows import Rows, columns
from mrpipe.engine.tasks.mapping import MapInput, map_task
from mrpipe.engine.tasks.reducing import reduce_task, reroute_task
from mrpipe.engine.tasks.report import Output

Placed = list[tuple[int, Block]]


class MapWork(NamedTuple):
    """A packed pass and its input. With a `cut`, tasks tell the splits of its records apart."""

    functions: Pickled
    input: PassInput
    cut: Cut | None


def map_phase(
    runner: PhaseRunner, phase: Phase, works: Sequence[MapWork], skip: int
) -> list[list[Done]]:
    """Run each pass over its input in turn, into one set of partitions. Give the tasks of each."""
    totals = [work.input.total for work in works]
    total = None if None in totals else sum(filter(None, totals))
    unit = "records" if all(work.input.splits is None for work in works) else "bytes"
    sizer = None if runner.inline else runner.sizer((works[0].functions, unit))
    owners: list[int] = []  # The number of the input that each task reads.
    current = 0

    def specs() -> Iterator[TaskSpec]:
        nonlocal current
        partitions, position = runner.partitions_for(total if total and unit == "records" else 0), 0
        for current, (functions, data, cut) in enumerate(works):
            for piece, units, spent in data.pieces(cut, sizer) if sizer else data.whole(cut):
                # The count may rise while it is cheap to route again what has been mapped. The
                # first tasks are too small to see keys repeat, so their rows count for a third.
                if sizer is not None and total and 100 * position <= total:
                    rows = total * sizer.rows_per_unit / 3
                    partitions = max(partitions, runner.partitions_for(rows))
                position += units
                owners.append(current)
                given = functions, (piece, partitions, skip), label_of(piece), len(owners) - 1
                yield TaskSpec(
                    *given, units, spent, _rereading(data.data, piece) if runner.lineage else None
                )

    try:
        ended = runner.run(map_task, specs(), phase._replace(total=total, unit=unit), sizer, skip)
    except Failed as failed:
        order = failed.failure.order
        failed.input = owners[order] if order < len(owners) else current
        raise
    tasks: list[list[Done]] = [[] for _ in works]
    for owner, done in zip(owners, ended):
        tasks[owner].append(done)
    return tasks


def stored_output(runner: PhaseRunner, outputs: Sequence[Output], keep_splits: bool) -> StageOutput:
    """The records that map tasks have stored."""
    ends: list[int] = []
    offset = 0
    for output in outputs:
        ends += [offset + end for end in output.split_ends]
        offset += output.rows
    buckets = ([block] for output in outputs for _, block in output.blocks)
    return StageOutput(buckets, runner.tracker, ends if keep_splits else None)


def reduce_phase(
    runner: PhaseRunner, phase: Phase, functions: Pickled, branch: int, outputs: Sequence[Output]
) -> tuple[StageOutput, list[Done]]:
    """Reduce what map tasks wrote for one branch of their pass."""
    placed, total = _placed_blocks(outputs), sum(output.rows for output in outputs)
    if runner.partitions > 1 and outputs:
        placed = _routed_alike(runner, phase._replace(phase="shuffle"), outputs, placed)
    partitions, workers = by_place(placed), runner.executor.workers
    # A few rows are not worth a task for each partition that they fall in.
    if len(partitions) > workers and not runner.keeps_partitions:
        most = max(workers, min(total // 4, 3 * workers), total // 64)
        partitions = by_place([(i % most, b) for i, own in enumerate(partitions) for b in own])
    ends, summarized = bucket_ends(total, runner.partitions), any(o.summarized for o in outputs)
    specs = []
    for place, blocks in enumerate(partitions):
        first = min(block.base + block.first for block in blocks)
        arguments = branch, blocks, ends, summarized
        specs.append(TaskSpec(functions, arguments, f"partition {place}", first, row_count(blocks)))
    specs.sort(key=attrgetter("first"))
    rows = sum(spec.units for spec in specs)
    reduces = runner.run(reduce_task, specs, phase._replace(total=rows, unit="rows"))
    runner.tracker.release(chain.from_iterable(partitions))
    buckets = by_place(each for done in reduces for each in done.report.blocks)
    return StageOutput(buckets, runner.tracker), reduces


def by_place(placed: Iterable[tuple[int, Block]]) -> list[list[Block]]:
    """The blocks of each partition or bucket that has any."""
    places: dict[int, list[Block]] = {}
    for place, block in placed:
        places.setdefault(place, []).append(block)
    return list(map(places.__getitem__, sorted(places)))


def label_of(piece: MapInput) -> str:
    """How messages name a task's input."""
    parts = piece.parts
    if len(parts) > 1:
        return f"{parts[0]} through {parts[-1]}"
    return str(parts[0]) if parts else ""


def _rereading(data: Data, piece: MapInput) -> Callable[[], MapInput] | None:
    """What makes the same blocks again from a dict or a list, so that they need not be kept."""
    records = data.items if isinstance(data, Stream) else data
    if not isinstance(records, Collection) or not isinstance(sent := piece.parts[0], BlockRange):
        return None
    counts, bare = list(map(row_count, sent.buckets)), replace(sent, buckets=())
    piece = piece._replace(parts=())

    def reread() -> MapInput:
        rest = islice(records_of(data), bare.start, None)
        rows = [Rows(range(count), *columns(list(islice(rest, count)))) for count in counts]
        buckets = [[block] for block in bare.block_io.put_all(rows, math.inf)]
        return piece._replace(parts=[replace(bare, buckets=buckets)])

    return reread


def _placed_blocks(outputs: Sequence[Output]) -> Placed:
    """The blocks of a map phase, with orders that run on from one task to the next."""
    placed, offset = [], 0
    for output in outputs:
        placed += [(place, b._replace(base=b.base + offset)) for place, b in output.blocks]
        offset += output.rows
    return placed


def _routed_alike(
    runner: PhaseRunner, phase: Phase, outputs: Sequence[Output], placed: Placed
) -> Placed:
    """The blocks with one partition for each key, however each map task routed its rows."""
    if any(output.unrouted for output in outputs):
        return _rerouted(runner, phase, placed, runner.partitions, by_hash=False)
    partitions = outputs[-1].partitions
    if early := sum(len(output.blocks) for output in outputs if output.partitions < partitions):
        placed[:early] = _rerouted(runner, phase, placed[:early], partitions, by_hash=True)
    return placed


def _rerouted(
    runner: PhaseRunner, phase: Phase, placed: Placed, partitions: int, by_hash: bool
) -> Placed:
    blocks = [block for _, block in placed]
    arguments, rows = (blocks, partitions, by_hash), row_count(blocks)
    spec = TaskSpec(runner.executor.pack(None), arguments, "the shuffle", 0, rows)
    shown = phase._replace(total=rows, unit=None if by_hash else "rows")
    [done] = runner.run(reroute_task, [spec], shown)
    runner.tracker.release(blocks)
    return done.report.blocks
