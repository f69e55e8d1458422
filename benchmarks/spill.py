"""Peak memory of jobs far larger than `memory="100MB"`, at two sizes, each in a new process."""

import sys
import tempfile
import time

from benchmarks.measure import in_new_process, print_table
from mrpipe import Processes, Sequential, folds, mapreducer, to_pickle


def record(i, size):
    return f"key-{i:012}", f"{i:{size - 16}}"


def same(key, value):
    yield key, value


def only(_, values):
    [value] = values
    return value


def streamed(size):
    def case(total):
        count = total // size
        return mapreducer(same, only), (record(i, size) for i in range(count)), count

    return case


def expanded(total):
    job = mapreducer(lambda _, count: (record(i, 1000) for i in range(count)), folds.first)
    return job, {0: total // 1000}, total // 1000


def skewed(total):
    job = mapreducer(lambda key, value: [(int(value) % 10 < 9 or key, value)], folds.count)
    count = total // 1000
    return job, (record(i, 1000) for i in range(count)), count // 10 + 1


CASES = {
    "distinct keys, 100 B a pair": streamed(100),
    "distinct keys, 1 kB a pair": streamed(1000),
    "distinct keys, 1 MB a pair": streamed(10**6),
    "one record that emits all the pairs": expanded,
    "90% of the pairs on one key, counted": skewed,
}
EXECUTORS = {"Sequential": Sequential, "Processes(2)": lambda **options: Processes(2, **options)}


def one_run(case, executor, total):
    job, data, count = CASES[case](int(total))
    with (
        tempfile.TemporaryDirectory() as folder,
        EXECUTORS[executor](memory="100MB", progress=False),
    ):
        start = time.perf_counter()
        result = job.run(data, into=to_pickle(folder)).result
        seconds = time.perf_counter() - start
        assert sum(1 for _ in result) == count
    print(seconds)


def main():
    rows = [("Pairs", "Executor", "100 MB", "500 MB", "1 GB", "Time, 1 GB over 100 MB")]
    for case in CASES:
        for executor in EXECUTORS:
            sizes = (10**8, 5 * 10**8, 10**9)
            runs = [in_new_process("benchmarks.spill", case, executor, size) for size in sizes]
            growth = f"{float(runs[-1][0]) / float(runs[0][0]):.1f}"
            cells = (f"{peak:.0f} MB, {float(seconds):.1f} s" for seconds, peak in runs)
            rows.append((case, executor, *cells, growth))
            print(*rows[-1], sep=" | ", file=sys.stderr)
    print_table(*rows)


if __name__ == "__main__":
    one_run(*sys.argv[1:]) if sys.argv[1:] else main()
