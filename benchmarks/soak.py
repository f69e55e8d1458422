"""Runs generated pipelines on workers that die at random: simulated ones, and then real ones.

Every result and counter must equal Sequential's, and nothing may hang or be left behind.
"""

import argparse
import faulthandler
import logging
import os
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from random import Random

import psutil

from mrpipe import (
    Processes,
    Sequential,
    Simulated,
    cogroup,
    fanout,
    filter_items,
    folds,
    increment,
    iterate,
    join,
    map_batches,
    map_values,
    mapreducer,
    pipeline,
    sample,
    sort_by,
    take,
    using,
)


def random_step(random):
    keys, fan = random.choice([3, 50, 2000]), random.randint(1, 3)

    def spread(key, value):
        increment("mapped")
        for i in range(fan):
            yield f"k{(int(value * 1000) + i) % keys}", value % 7 + i / 3

    def add(key, values):
        increment("added")
        return sum(values)

    def scaled(most):
        return map_values(lambda value: value / (1 + most.get("all", 0)))

    total = mapreducer(spread, folds.sum)
    table = {n: n / 3 for n in range(5)} | map_values(abs)
    return random.choice(
        [
            mapreducer(spread, add),
            mapreducer(spread, add, add),
            mapreducer(spread, folds.mean),
            mapreducer(spread, add, order_by=lambda value: -value),
            iterate(total, 2),
            filter_items(lambda key, value: increment("filtered") or value % 1 < 0.8),
            sort_by(lambda key, value: increment("ranked") or round(value, 1)),
            sort_by(lambda key, value: -value) | take(keys),
            total | take(keys // 2),
            sample(0.8, keys),
            map_batches(lambda values: increment("batches") or [v + 1 for v in values], 7),
            join(table, lambda value: int(value) % 7) | map_values(sum),
            fanout(a=total, b=map_values(abs))
            | cogroup(a=spread, b=spread)
            | map_values(lambda sides: sum(sides["a"]) + sum(sides["b"])),
            using(scaled, most=mapreducer(lambda _, value: [("all", value)], folds.max)),
        ]
    )


def checked_run(random, executor, most_records):
    """Run a random pipeline, and compare it with a run on `Sequential`."""
    job = pipeline(*(random_step(random) for _ in range(random.randint(1, 4))))
    data = {i: random.uniform(0, 100) for i in range(random.randint(0, most_records))}
    run, clean = job.run(data, executor=executor), job.run(data, executor=Sequential())
    assert list(run.result.items()) == list(clean.result.items()), (executor, job)
    assert run.counters == clean.counters, (executor, job)
    return run


def kill_workers(stop, killed):
    """Kill each worker after a random amount of CPU time, so that a busy machine is no harder."""
    random, lives = Random(1), {}
    while not stop.wait(0.05):
        for worker in psutil.Process().children():
            with suppress(psutil.Error):
                life = lives.setdefault(worker, random.uniform(0.05, 0.9))
                if worker not in killed and sum(worker.cpu_times()[:2]) > life:
                    worker.kill()
                    killed.add(worker)


class Warnings(logging.Handler):
    """Counts the warnings that mrpipe logs, and those that say that a whole run starts again."""

    count = restarts = 0

    def emit(self, record):
        self.count += 1
        self.restarts += "starting again" in record.getMessage()


def simulated(seeds):
    logging.getLogger("mrpipe").addHandler(warnings := Warnings(logging.WARNING))
    seen = Counter()
    for seed in range(seeds):
        random = Random(seed)
        workers, crashes = random.randint(1, 4), random.choice([0.05, 0.2, 0.5])
        executor = Simulated(workers, seed=seed, crashes=crashes, stragglers=0.1, progress=False)
        attempts = checked_run(random, executor, 200).timeline().attempts
        deaths = sum(each.outcome == "crashed" for each in attempts)
        seen.update(deaths=deaths, hit=deaths > 0, retries=sum(each.again for each in attempts))
        assert not warnings.restarts, executor
    print(f"{seeds:,} seeds of Simulated agreed with Sequential, and no run started again.")
    print(
        f"{seen['deaths']:,} workers died in {seen['hit']:,} of them, "
        f"and {seen['retries']:,} attempts were retries."
    )


def real(count):
    random, me = Random(0), psutil.Process()
    logging.getLogger("mrpipe").addHandler(retries := Warnings(logging.WARNING))
    with tempfile.TemporaryDirectory() as folder:
        tempfile.tempdir = os.environ["TMPDIR"] = folder
        descriptors, threads, start = me.num_fds(), threading.active_count(), time.monotonic()
        stop, killed = threading.Event(), set()
        killer = threading.Thread(target=kill_workers, args=(stop, killed), daemon=True)
        killer.start()
        # A small budget, so that workers also die with blocks on disk.
        with Processes(2, retries=20, memory="1MB", progress=False) as executor:
            for _ in range(count):
                faulthandler.dump_traceback_later(120, exit=True)
                checked_run(random, executor, 20_000)
            faulthandler.cancel_dump_traceback_later()
            stop.set()
            killer.join()
        left = {
            "processes": len(me.children(recursive=True)),
            "threads": threading.active_count() - threads,
            "file descriptors": me.num_fds() - descriptors,
            "temporary files": os.listdir(folder),
        }
    print(f"{count} pipelines agreed with Sequential in {time.monotonic() - start:.0f} s.")
    print(f"{len(killed)} workers were killed, and {retries.count} tasks retried. Left: {left}")
    assert not any(left.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="runs on Simulated")
    parser.add_argument("--pipelines", type=int, default=200, help="runs on Processes")
    options = parser.parse_args()
    if options.seeds:
        simulated(options.seeds)
    if options.pipelines:
        real(options.pipelines)


if __name__ == "__main__":
    main()
