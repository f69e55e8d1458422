"""`map_concurrent`: its time against `asyncio.gather`, its memory, and how soon Ctrl-C ends it."""

import asyncio
import os
import signal
import statistics
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

from benchmarks.measure import in_new_process, print_table
from mrpipe import Processes, Sequential, folds, map_concurrent, map_values, mapreducer, read_text

CALLS, IN_FLIGHT, SECONDS, REPEATS = 2000, 100, 0.05, 5


async def call(value):
    await asyncio.sleep(SECONDS)
    return value


def plain_call(value):
    time.sleep(SECONDS)
    return value


async def gathered(data):
    slots = asyncio.Semaphore(IN_FLIGHT)

    async def one(value):
        async with slots:
            return await call(value)

    return dict(zip(data, await asyncio.gather(*map(one, data.values()))))


def timed(work):
    start = time.perf_counter()
    assert len(work()) == CALLS
    return time.perf_counter() - start


def times(folder):
    data = {n: f"line {n}" for n in range(CALLS)}
    (path := Path(folder, "lines.txt")).write_text("\n".join(data.values()))
    job = partial(map_concurrent, concurrency=IN_FLIGHT)
    with Processes(2, progress=False) as processes, Sequential(progress=False):
        between = map_values(str) | job(call) | map_values(str)
        cases = {
            "From a dict": lambda: job(call)(data),
            "From a file": lambda: job(call)(read_text(path)),
            "A plain function": lambda: job(plain_call)(data),
            "`retries=3, timeout=10`": lambda: job(call, retries=3, timeout=10)(data),
            "`cache=`, first run": lambda: job(call, cache=tempfile.mkdtemp(dir=folder))(data),
            "`cache=`, later runs": lambda: job(call, cache=Path(folder, "answers"))(data),
            "Between two steps on `Processes(2)`": lambda: between(data, executor=processes),
        }
        for name, case in cases.items():
            ratios = (
                timed(case) / timed(lambda: asyncio.run(gathered(data))) for _ in range(REPEATS)
            )
            yield name, f"{statistics.median(ratios):.2f}"


def stream(records, slow):
    """Count so many answers of 100 bytes. With `slow`, the second call takes ten seconds."""

    async def answer(n):
        await asyncio.sleep(10 if n == 1 and slow == "True" else 0)
        return f"{n:100}"

    count = mapreducer(lambda _, text: [(len(text), 1)], folds.sum)
    job = map_concurrent(answer, concurrency=IN_FLIGHT) | count
    with Sequential(progress=False):
        assert job((n, n) for n in range(int(records))) == {100: int(records)}
    print(time.process_time())


def seconds_to_stop(function, folder):
    sent = []

    def interrupt():
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, interrupt).start()
    job = map_concurrent(function, concurrency=IN_FLIGHT, cache=folder, version="never")
    try:
        job({n: 60 + n for n in range(CALLS)}, executor=Sequential(progress=False))
    except KeyboardInterrupt:
        return time.perf_counter() - sent[0]
    raise AssertionError("The run was not interrupted.")


def main():
    with tempfile.TemporaryDirectory() as folder:
        print_table(("Case", "Time over that of `asyncio.gather`"), *times(folder))
        stops = {"Async": asyncio.sleep, "Plain": lambda seconds: time.sleep(seconds)}
        rows = [(name, f"{seconds_to_stop(f, folder):.3f} s") for name, f in stops.items()]
        print_table(("Function", "From Ctrl-C to the end of the run"), *rows)
    rows = []
    for name, slow in (("All quick", False), ("One takes 10 s", True)):
        runs = (in_new_process("benchmarks.slow_calls", n, slow) for n in (10**4, 10**6))
        rows.append((name, *(f"{peak:.0f} MB, {float(cpu):.0f} s of CPU" for cpu, peak in runs)))
    print_table(("Calls", "10,000 records", "1,000,000 records"), *rows)


if __name__ == "__main__":
    stream(*sys.argv[1:]) if sys.argv[1:] else main()
