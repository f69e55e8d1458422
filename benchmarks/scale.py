"""Peak memory of each contender, and the cost of ten times the input. Each in a new process."""

import argparse
import pickle
import statistics
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.measure import in_new_process, print_table, seconds
from benchmarks.speed import BAG, FIVE, LOOP, PROCESSES, SEQUENTIAL, SPARK
from benchmarks.workloads import WORKLOADS
from mrpipe import Processes, Sequential


def prepared(contender, workload, stack):
    """A function from data to a call of the workload on it."""
    if contender == LOOP:
        return lambda data: partial(workload.plain_loop, data)
    if contender in (BAG, SPARK):
        rival = stack.enter_context(peers.dask_bag() if contender == BAG else peers.pyspark())
        return partial(rival, workload)
    executor = (
        Processes(2, progress=False) if contender == PROCESSES else Sequential(progress=False)
    )
    return partial(workload.on, stack.enter_context(executor))


def one_process(contender, name, runs, *files):
    """Print the median time on the last input over that on the first. They take turns."""
    with ExitStack() as stack:
        call_on = prepared(contender, WORKLOADS[name], stack)

        def loaded(file):  # Anew each time, so that the collector never walks the other input.
            return call_on(pickle.loads(Path(file).read_bytes()))

        loaded(files[0])()
        rounds = [[seconds(loaded(file)) for file in files] for _ in range(int(runs))]
    medians = list(map(statistics.median, zip(*rounds)))
    print(medians[-1] / medians[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs, ours = parser.parse_args().runs, [LOOP, SEQUENTIAL, PROCESSES]
    peaks, growth = [["Workload", *ours, BAG, SPARK]], [["Workload", *ours]]
    for name in FIVE:
        with tempfile.TemporaryDirectory() as folder:
            small, large = files = [Path(folder, f"{scale}.pickle") for scale in (1, 10)]
            for file, scale in zip(files, (1, 10)):
                file.write_bytes(pickle.dumps(WORKLOADS[name].make(folder, scale)))
            measure = partial(in_new_process, "benchmarks.scale", "--one")
            once = [measure(each, name, 1, small) for each in peaks[0][1:]]
            peaks.append([name, *(f"{peak:.0f} MB" for _, peak in once)])
            # The plain loop has no target: it shows what the machine does to any program.
            counts = {LOOP: min(runs, 3), SEQUENTIAL: runs, PROCESSES: runs}
            both = [measure(each, name, counts[each], small, large) for each in ours]
            growth.append([name, *(f"{float(ratio):.1f}x, {peak:.0f} MB" for ratio, peak in both)])
            print(*peaks[-1], *growth[-1][1:], sep=" | ", file=sys.stderr)
    print("Peak memory of all processes together, with the input:")
    print_table(*peaks)
    print("Ten times the input: the time over that at the usual size, and peak memory:")
    print_table(*growth)


if __name__ == "__main__":
    one_process(*sys.argv[2:]) if sys.argv[1:2] == ["--one"] else main()
