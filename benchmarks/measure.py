"""Timing contenders in turn, sampling memory, and printing tables."""

import gc
import statistics
import subprocess
import sys
import time
from contextlib import suppress

import psutil


def race(contenders, check, rounds, pause):
    """Each contender's median seconds for a call. They take turns, and `pause` starts each round.

    `check(name, result)` is given each contender's first result.
    """
    times = {name: [] for name in contenders}
    gc.collect()
    for round in range(rounds):
        pause()
        for name, call in contenders.items():
            seconds, result = timed(call)
            times[name].append(seconds)
            if round == 0:
                check(name, result)
            del result
            if seconds > 0.05:  # After a quicker call there is little to collect, and it is slow.
                gc.collect()
    return {name: statistics.median(own) for name, own in times.items()}


def timed(call):
    """A call's seconds and result. A quick call is repeated for 20 ms, and the mean is taken."""
    start, results = time.perf_counter(), []
    while not results or time.perf_counter() - start < 0.02:
        results.append(call())  # Kept, so that freeing it is not timed.
    return (time.perf_counter() - start) / len(results), results[-1]


def wait_until_idle():
    """Wait for up to half a second, since Java goes on compiling and collecting after a job."""
    for _ in range(10):
        if psutil.cpu_percent(0.05) < 25:
            break


def in_new_process(module, *arguments):
    """What `python -m module` prints last, and the peak megabytes of it and all its children."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        peak = 0
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.1)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return process.stdout.read().splitlines()[-1], peak / 1e6


def print_table(*rows):
    """In Markdown, as docs/performance.md has it."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows)]
    rule = ["-" * width for width in widths]
    for row in (rows[0], rule, *rows[1:]):
        print("| " + " | ".join(str(cell).ljust(w) for cell, w in zip(row, widths)) + " |")
    print(flush=True)
