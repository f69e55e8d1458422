"""Sorting. Its workloads are in the registry. Run it for the peak memory of two 1 GB sorts."""

import heapq
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from itertools import islice, pairwise
from operator import itemgetter
from pathlib import Path
from random import Random

from benchmarks import inputs
from benchmarks.measure import in_new_process, print_table
from benchmarks.workload import OTHER, Output, Workload
from mrpipe import (
    Processes,
    Sequential,
    mapreducer,
    read_text,
    sort_by,
    take,
    to_csv,
    to_jsonl,
    to_pickle,
)


def into_files(input, format, writer, rank):
    output = Output(partial(writer, overwrite=True, key=None), format)
    job = sort_by(lambda _, row: rank(row))
    return Workload("sort_by", input, job, loop=partial(sorted, key=rank), output=output)


def gaps(days):
    return sum(before != after for before, after in pairwise(days))


def visits(rows):
    groups = defaultdict(list)
    for row in rows:
        groups[row["user"]].append((row["day"], row["product"]))
    return {user: gaps(sorted(own, key=itemgetter(0))) for user, own in groups.items()}


JSON_LINES = partial(into_files, inputs.EVENTS_JSONL, inputs.JSONL, to_jsonl)
WORKLOADS = {
    "sort_by: JSON lines by a number": JSON_LINES(itemgetter("amount")),
    "sort_by: JSON lines, 90% of them tied": JSON_LINES(lambda row: max(row["amount"], 450)),
    "sort_by: CSV by two columns": into_files(
        inputs.EVENTS_CSV, inputs.CSV, to_csv, itemgetter("country", "day")
    ),
    "take: the top 20 of a sort": Workload(
        OTHER,
        inputs.EVENTS_JSONL,
        sort_by(lambda _, row: row["amount"], reverse=True) | take(20),
        loop=lambda rows: dict(enumerate(heapq.nlargest(20, rows, key=itemgetter("amount")))),
        answer=lambda top: list(top.values()),
    ),
    "order_by: each user's visits": Workload(
        OTHER,
        inputs.EVENTS_JSONL,
        mapreducer(
            lambda _, row: [(row["user"], (row["day"], row["product"]))],
            lambda _, own: gaps(own),
            order_by=0,
        ),
        loop=visits,
    ),
}

LINE = 100  # Bytes, of which the first ten are the sort key, as in the original paper.
EXECUTORS = {"Sequential": Sequential, "Processes(2)": partial(Processes, 2)}


def count_in_order(_, lines):
    """The number of lines, if they are in order."""
    return 1 + sum(before[:10] <= after[:10] for before, after in pairwise(lines))


def sort_file(source, folder):
    job = sort_by(lambda _, line: line[:10])
    result = job.run(source, into=to_pickle(folder, overwrite=True)).result
    return lambda: count_in_order(None, (line for _, line in result))


def one_key(source, _):
    job = mapreducer(lambda _, line: [(0, line)], count_in_order, order_by=lambda line: line[:10])
    return partial(job(source).get, 0)


def one_run(case, executor, path):
    with EXECUTORS[executor](memory="100MB", progress=False):
        start = time.perf_counter()
        count = globals()[case](read_text(path), Path(path).with_name("sorted"))
        seconds = time.perf_counter() - start
    if count() != Path(path).stat().st_size // LINE:
        raise AssertionError(f"{case} on {executor} gave a wrong answer")
    print(seconds)


def main(megabytes=1000):
    rows, random = [(f'{megabytes} MB, memory="100MB"', *EXECUTORS)], Random(0)
    lines = (random.randbytes(5).hex().ljust(LINE - 1, ".") + "\n" for _ in iter(int, 1))
    with tempfile.TemporaryDirectory() as folder:
        with open(path := Path(folder, "lines.txt"), "w", encoding="ascii", newline="") as file:
            file.writelines(islice(lines, int(megabytes) * 10**6 // LINE))
        for name, case in {"sort_by": "sort_file", "order_by=, one key": "one_key"}.items():
            runs = (in_new_process("benchmarks.sorting", case, each, path) for each in EXECUTORS)
            rows.append((name, *(f"{peak:.0f} MB, {float(took):.0f} s" for took, peak in runs)))
    print("Peak resident memory of all processes together:\n")
    print_table(*rows)


if __name__ == "__main__":
    one_run(*sys.argv[1:]) if len(sys.argv) > 2 else main(*sys.argv[1:])
