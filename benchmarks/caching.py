"""What `cached` costs and saves: `python -m benchmarks.caching [scale] [rounds]`.

Each figure is a time over that of the plain run on the same 20 files, and every answer is checked.
"""

import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from benchmarks.inputs import events, sentences
from benchmarks.measure import print_table
from mrpipe import Processes, Sequential, cached, folds, mapreducer, read_text

FILES = 20
EXECUTORS = {"Sequential": Sequential, "Processes(2)": lambda **options: Processes(2, **options)}


def by_country_and_month(_, line):
    event = json.loads(line)
    if event["status"] == 200:
        yield (event["country"], event["day"][:7]), event["amount"]


def words(_, line):
    return [(word, 1) for word in re.findall(r"\w+", line.lower())]


# Each has a job, its lines, and how many of them each file has.
WORKLOADS = {
    "JSON lines, a mean for 660 keys": (
        mapreducer(by_country_and_month, folds.mean),
        lambda count: map(json.dumps, events(count)),
        180_000,
    ),
    "Word count, 100,000 words": (mapreducer(words, folds.sum), sentences, 100_000),
}


def write_files(folder, workload, scale):
    """The last one waits outside the input, to be added."""
    _, make, count = WORKLOADS[workload]
    lines = make((FILES + 1) * (count := int(count * scale)))
    (folder / "input").mkdir()
    for name in [*(f"input/{number:02}.txt" for number in range(FILES)), "extra.txt"]:
        (folder / name).write_text("".join(f"{line}\n" for line in islice(lines, count)))


def killed_half_way(workload, executor, folder):
    def listener(event):
        if event.phase == "map" and 2 * event.done >= event.total:
            os.kill(os.getpid(), signal.SIGKILL)

    with EXECUTORS[executor](progress=listener):
        cached(WORKLOADS[workload][0], f"{folder}/kept")(read_text(f"{folder}/input"))


def one_round(workload, executor, folder, clock):
    job, source = WORKLOADS[workload][0], read_text(folder / "input")
    kept = cached(job, folder / "kept")

    def timed(step, expected=None):
        start, result = clock(), step(source)
        seconds = clock() - start
        assert expected is None or list(result.items()) == list(expected.items())
        return seconds, result

    plain, answer = timed(job)
    times = [timed(kept, answer)[0], timed(kept, answer)[0]]
    os.link(folder / "extra.txt", folder / "input/extra.txt")
    times.append(timed(kept, job(source))[0])
    os.remove(folder / "input/extra.txt")
    shutil.rmtree(folder / "kept")
    command = [sys.executable, "-m", "benchmarks.caching", "kill", workload, executor, folder]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    times.append(timed(kept, answer)[0])
    shutil.rmtree(folder / "kept")
    return [plain, *(seconds / plain for seconds in times)]


def main(scale="1", repeats="3"):
    rows = [("Job", "Executor", "Plain, s", "First run", "Unchanged", "A file added", "Resumed")]
    for workload in WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            write_files(Path(folder), workload, float(scale))
            for name, executor in EXECUTORS.items():
                # Other work on the machine disturbs the time of one process less than the clock's.
                clock = time.process_time if name == "Sequential" else time.perf_counter
                with executor(progress=False):
                    arguments = workload, name, Path(folder), clock
                    rounds = [one_round(*arguments) for _ in range(int(repeats))]
                medians = (f"{statistics.median(column):.2f}" for column in zip(*rounds))
                rows.append((workload, name, *medians))
                print(*rows[-1], sep=" | ", file=sys.stderr)
    print_table(*rows, ("Target", "", "10 or more", "1.15", "0.05", "0.15", "0.65"))


if __name__ == "__main__":
    from benchmarks import caching  # So that the job's functions have one name in every process.

    caching.killed_half_way(*sys.argv[2:]) if "kill" in sys.argv else caching.main(*sys.argv[1:])
