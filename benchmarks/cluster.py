"""What a task, a block and a megabyte cost on `Dask(workers=2)`. docs/cluster.md has the table.

Each measurement has a new caller and a new cluster, and checks its answer.
"""

import json
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil

from benchmarks.measure import in_new_process, print_table
from mrpipe import Dask, folds, map_values, mapreducer, pipeline, read_text, to_pickle

LINE_BYTES, FILE_BYTES = 200, 10**7


class Counting(Dask):
    tasks = blocks = 0

    def wait(self, futures):
        done = super().wait(futures)
        self.tasks += len(done)
        self.blocks += sum(len(future.result().blocks) for future in done)
        return done


class TaskForEachSplit(Counting):
    def prepare(self):
        return super().prepare()._replace(task_seconds=1e-9)


class AsIfHundred(TaskForEachSplit):
    """Has the partitions of a hundred workers."""

    workers = 100


@contextmanager
def measured(kind, **options):
    """A warm executor, and then the seconds, processor seconds and memory that the block took."""
    with kind(workers=2, progress=False, **options) as executor:
        mapreducer(lambda *pair: [pair], folds.sum)(dict.fromkeys(range(8), 1))
        executor.tasks = executor.blocks = 0
        client, caller, over = executor.client, psutil.Process(), threading.Event()
        before = caller.memory_info().rss
        cost = SimpleNamespace(peak=before)

        def clocks():
            return {
                "seconds": time.perf_counter(),
                "caller": time.process_time(),
                "scheduler": client.run_on_scheduler(time.process_time),
                "workers": sum(client.run(time.process_time).values()),
            }

        def sample():
            while not over.wait(0.02):
                cost.peak = max(cost.peak, caller.memory_info().rss)

        start = clocks()
        threading.Thread(target=sample, daemon=True).start()
        yield cost
        over.set()
        vars(cost).update({name: now - start[name] for name, now in clocks().items()})
        cost.growth, cost.tasks, cost.blocks = cost.peak - before, executor.tasks, executor.blocks


def thousand_splits(folder, kind):
    (folder / "in.txt").write_text("".join(f"{n % 5000:09}\n" for n in range(100_000)))
    lines = read_text(folder / "in.txt", split_bytes=1000)
    assert len(lines.splits()) == 1000
    with measured(kind) as cost:
        counts = mapreducer(lambda _, line: [(line, 1)], folds.sum)(lines)
    assert list(counts.values()) == [20] * 5000
    return cost


def splits(folder):
    cost = thousand_splits(folder, Counting)
    return {"1,000 splits, planned and run": f"{cost.seconds:.1f} s, in {cost.tasks} Dask tasks"}


def tasks(folder):
    cost = thousand_splits(folder, TaskForEachSplit)
    caller, scheduler = (1000 * spent / cost.tasks for spent in (cost.caller, cost.scheduler))
    return {
        "The same, forced to a task a split": f"{cost.seconds:.1f} s, in {cost.tasks:,} Dask tasks",
        "A task, CPU time": f"{caller:.1f} ms in the caller, {scheduler:.1f} in the scheduler",
    }


def blocks(_):
    job = mapreducer(lambda *_: [(n, 1) for n in range(1000)], lambda _, ones: len(ones))
    with measured(AsIfHundred) as cost:
        assert job(dict.fromkeys(range(400))) == dict.fromkeys(range(1000), 400)
    caller, workers = (1e6 * spent / cost.blocks for spent in (cost.caller, cost.workers))
    return {
        "A block, CPU time": f"{caller:.0f} µs in the caller, {workers:.0f} on the workers",
        "A block, memory in the caller": f"{cost.growth / cost.blocks:.0f} bytes",
    }


def bandwidth(folder, store):
    job = mapreducer(lambda key, size: [(key, bytes(size))], lambda _, values: len(values[0]))
    sizes = dict.fromkeys(range(400), 10**6)
    with measured(Counting, store=folder if store == "a folder" else None) as cost:
        assert job(sizes) == sizes
    return {f"Shuffling 1 MB values through {store}": f"{400 / cost.workers:.0f} MB/s a worker"}


def three_stages(folder, megabytes):
    """Every byte of the input goes through both shuffles and into the output."""
    count, each = int(megabytes) * 10**6 // LINE_BYTES, FILE_BYTES // LINE_BYTES
    for start in range(0, count, each):
        lines = (f"{n:0{LINE_BYTES - 1}}\n" for n in range(start, start + each))
        (folder / f"{start:09}.txt").write_text("".join(lines))
    job = pipeline(
        mapreducer(lambda _, line: [(int(line) % (count // 10), line)], lambda _, lines: lines),
        map_values(sorted),
        mapreducer(lambda _, lines: [(int(line), line) for line in lines], lambda _, one: one[0]),
    )
    with measured(Counting) as cost:
        run = job.run(read_text(folder / "*.txt"), into=to_pickle(folder / "out"))
    assert sum(key == int(line) for key, line in run.result) == count
    return {
        f"Three stages, {megabytes} MB into `to_pickle`": (
            f"{cost.seconds:.1f} s, or {int(megabytes) / cost.workers:.1f} MB/s a worker; the "
            f"caller peaks at {cost.peak / 1e6:.0f} MB, {cost.growth / 1e6:.0f} MB above idle"
        )
    }


MEASUREMENTS = [
    ["splits"], ["tasks"], ["blocks"], ["bandwidth", "worker memory"], ["bandwidth", "a folder"],
    ["three_stages", 100], ["three_stages", 200],
]  # fmt: skip


def one_run(name, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(globals()[name](Path(folder), *arguments)))


def main():
    lines = (in_new_process("benchmarks.cluster", *each)[0] for each in MEASUREMENTS)
    print_table(("What", "Measured"), *(row for line in lines for row in json.loads(line).items()))


if __name__ == "__main__":
    one_run(*sys.argv[1:]) if sys.argv[1:] else main()
