"""Timing contenders in turn, sampling memory, and printing tables."""

import gc
import statistics
import subprocess
import sys
import time
from contextlib import suppress

import psutil

_SLOW = 8  # Seconds.


def race(contenders, verify, runs):
    """Each contender's median seconds for a call. A first call warms it, and is checked.

    A slow contender sits out every second round, unless that would leave it fewer than five.
    """
    strides = {}
    for name, call in contenders.items():
        start = time.perf_counter()
        result = call()
        strides[name] = 2 if time.perf_counter() - start > _SLOW and runs >= 9 else 1
        if not verify(name, result):
            raise AssertionError(f"{name} gave a wrong answer")
        del result
    times = {name: [] for name in contenders}
    for round in range(runs):
        for name, call in contenders.items():
            if round % strides[name] == 0:
                times[name].append(seconds(call))
    return {name: statistics.median(own) for name, own in times.items()}


def seconds(call):
    """A quick call is repeated for a tenth of a second, and the mean is taken."""
    gc.collect()
    for _ in range(40):  # The contender before may still be compiling or freeing memory.
        if psutil.cpu_percent(0.05) < 15:
            break
    start, results = time.perf_counter(), []
    while (elapsed := time.perf_counter() - start) < 0.1:
        results.append(call())  # Kept, so that freeing it is not timed.
    return elapsed / len(results)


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
