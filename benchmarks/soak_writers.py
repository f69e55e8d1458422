"""Starts two writers on one folder at the same moment, many times.

Each time, the folder must hold the whole result of a run that reported success, and nothing else.
"""

import argparse
import multiprocessing
import os
import shutil
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from random import Random

from mrpipe import Sequential, WriteError, map_values, read_jsonl, to_jsonl

_barrier = None


def keep(barrier):
    global _barrier
    _barrier = barrier


def records(name, count):
    return dict.fromkeys(range(count), name)


def write(folder, name, count, delay):
    """Whether this run wrote its result. It starts `delay` seconds after the other may start."""
    data, sink = records(name, count), to_jsonl(folder, overwrite=True)
    _barrier.wait(timeout=120)
    time.sleep(delay)
    try:
        map_values(str).run(data, executor=Sequential(), into=sink)
    except WriteError as error:
        assert "Another run is writing" in str(error), error
        return False
    return True


def race(pool, folder, number, random):
    """Start two writers, check the folder, and return how many of them succeeded."""
    if random.random() < 0.2:
        shutil.rmtree(folder, ignore_errors=True)
    names = f"a{number}", f"b{number}"
    counts = [random.choice([1, 300, 3000]) for _ in names]
    # Some runs start a little later, so that a start meets each step of the other's commit.
    delays = 0, random.choice([0, 0, random.uniform(0, 0.03)])
    succeeded = list(pool.map(write, [folder] * 2, names, counts, delays))
    wholes = [records(name, count) for name, count, ok in zip(names, counts, succeeded) if ok]
    found = [(row["key"], row["value"]) for _, row in read_jsonl(folder)]
    assert found in [list(whole.items()) for whole in wholes], f"start {number}: {succeeded}"
    others = [name for name in os.listdir(folder) if not name.startswith("part-")]
    assert others == ["_mrpipe_manifest.json"], f"start {number} left {others}"
    assert len(list(read_jsonl(f"{folder}/part-*"))) == len(found), f"start {number}: old parts"
    return sum(succeeded)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random, context = Random(options.seed), multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(2, context, keep, (context.Barrier(2),))
    with tempfile.TemporaryDirectory() as scratch, pool:
        folder = os.path.join(scratch, "out")
        outcomes = Counter(race(pool, folder, number, random) for number in range(options.starts))
    print(
        f"{options.starts:,} starts each left one whole result. One run got WriteError in "
        f"{outcomes[1]:,}, and the runs wrote one after the other in {outcomes[2]:,}."
    )


if __name__ == "__main__":
    main()
