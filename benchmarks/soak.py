"""Runs generated pipelines on workers that are being killed at random.

Every result and counter must equal Sequential's, and nothing may hang or be left behind.
"""

import argparse
import faulthandler
import logging
import os
import tempfile
import threading
import time
from contextlib import suppress
from random import Random

import psutil

from mrpipe import (
    Processes,
    Sequential,
    filter_items,
    folds,
    increment,
    iterate,
    mapreducer,
    pipeline,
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

    return random.choice(
        [
            mapreducer(spread, add),
            mapreducer(spread, add, add),
            mapreducer(spread, folds.mean),
            iterate(mapreducer(spread, folds.sum), 2),
            filter_items(lambda key, value: increment("filtered") or value % 1 < 0.8),
        ]
    )


def kill_workers(stop, killed):
    random = Random(1)
    while not stop.wait(random.uniform(0.05, 0.5)):
        with suppress(psutil.Error, IndexError):
            random.choice(psutil.Process().children()).kill()
            killed.append(1)


class Retries(logging.Handler):
    count = 0

    def emit(self, record):
        self.count += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pipelines", type=int, default=200)
    count, random, me = parser.parse_args().pipelines, Random(0), psutil.Process()
    logging.getLogger("mrpipe").addHandler(retries := Retries(logging.WARNING))
    with tempfile.TemporaryDirectory() as folder:
        tempfile.tempdir = os.environ["TMPDIR"] = folder
        descriptors, threads, start = me.num_fds(), threading.active_count(), time.monotonic()
        stop, killed = threading.Event(), []
        killer = threading.Thread(target=kill_workers, args=(stop, killed), daemon=True)
        killer.start()
        # A small budget, so that workers also die with blocks on disk.
        with Processes(2, retries=20, memory="1MB", progress=False) as executor:
            for _ in range(count):
                faulthandler.dump_traceback_later(120, exit=True)
                job = pipeline(*(random_step(random) for _ in range(random.randint(1, 4))))
                data = {i: random.uniform(0, 100) for i in range(random.randint(0, 20_000))}
                run, clean = job.run(data, executor=executor), job.on(Sequential()).run(data)
                assert list(run.result.items()) == list(clean.result.items()), job
                assert run.counters == clean.counters, job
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


if __name__ == "__main__":
    main()
