"""Peak memory of ten shuffle-free steps into a fold, with no `memory=`, each in a new process.

It should not grow with the input. With --workloads, it gives each contender's peak on those.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from benchmarks import inputs, wide
from benchmarks.measure import in_new_process, print_table
from benchmarks.workload import LOOP, PROCESSES, SEQUENTIAL
from benchmarks.workloads import WORKLOADS
from mrpipe import filter_items, folds, map_values, mapper, mapreducer, pipeline, read_text

TEN_STEPS = pipeline(
    map_values(str.strip),
    filter_items(lambda _, line: line),
    map_values(str.upper),
    mapper(lambda place, line: [(place, line.replace("E", "3"))]),
    map_values(str.lower),
    filter_items(lambda _, line: not line.startswith("a")),
    map_values(lambda line: line.partition(" ")),
    map_values(lambda parts: (parts[0], parts[2])),
    filter_items(lambda _, parts: len(parts[0]) > 3),
    map_values(lambda parts: (parts[0][0], len(parts[1]))),
    mapreducer(lambda _, pair: [pair], folds.sum),
)


def plain_loop(lines):
    totals = Counter()
    for line in lines:
        word, _, rest = line.strip().replace("e", "3").partition(" ")
        if not word.startswith("a") and len(word) > 3:
            totals[word[0]] += len(rest)
    return totals


def megabyte():
    """Whole lines of about 200 bytes."""
    return "\n".join(inputs.sentences(6000, 32))[: 10**6].rpartition("\n")[0] + "\n"


def ten_steps(executor, path, megabytes):
    start = time.perf_counter()
    with wide.EXECUTORS[executor](progress=False):
        result = TEN_STEPS(read_text(path))
    seconds = time.perf_counter() - start
    with open(path, encoding="utf-8") as file:
        once = plain_loop(file.read(Path(path).stat().st_size // int(megabytes)).splitlines())
    if result != {key: total * int(megabytes) for key, total in once.items()}:
        raise AssertionError(f"{executor} gave a wrong answer")
    print(seconds)


def one_workload(contender, name):
    with ExitStack() as stack, tempfile.TemporaryDirectory() as folder:
        workload = WORKLOADS[name]
        wide.start([contender], stack)[contender](workload, wide.data_for(workload, 1), folder)
    print("done")


def measured(function, *arguments):
    return in_new_process("benchmarks.memory", "--one", function.__name__, *arguments)


def chain_rows(sizes):
    runs, text = {SEQUENTIAL: [], PROCESSES: []}, megabyte()
    with tempfile.TemporaryDirectory() as folder:
        for size in sizes:
            with open(path := Path(folder, "text.txt"), "w", encoding="utf-8", newline="") as file:
                file.writelines([text] * size)
            for executor, own in runs.items():
                own.append(measured(ten_steps, executor, path, size))
    yield "Ten steps into a fold", *(f"{size:,} MB" for size in sizes), "Growth of the peak"
    for executor, own in runs.items():
        cells = (f"{peak:.0f} MB, {float(seconds):.1f} s" for seconds, peak in own)
        yield executor, *cells, f"{own[-1][1] / own[0][1]:.2f}"


def workload_rows(names):
    contenders = [LOOP, SEQUENTIAL, PROCESSES, *wide.PEERS]
    yield "Workload", *contenders
    for name in names:
        if WORKLOADS[name].on_files:
            wide.data_for(WORKLOADS[name], 1)  # So that no contender's peak includes writing them.
        entered = [each for each in contenders if wide.takes_part(each, WORKLOADS[name])]
        peaks = {each: f"{measured(one_workload, each, name)[1]:.0f} MB" for each in entered}
        yield name, *(peaks.get(each, "") for each in contenders)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", nargs="+", type=int, default=[100, 1000])
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, metavar="NAME")
    options = parser.parse_args()
    print("Peak resident memory of all processes together:\n")
    names = options.workloads
    print_table(*(workload_rows(names) if names else chain_rows(options.megabytes)))


if __name__ == "__main__":
    globals()[sys.argv[2]](*sys.argv[3:]) if sys.argv[1:2] == ["--one"] else main()
