"""Times every workload on mrpipe beside its peers, checks each answer, and judges the targets."""

import argparse
import compileall
import logging
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import warnings
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from pathlib import Path

import mrpipe
from benchmarks import peers
from benchmarks.chart import draw
from benchmarks.measure import print_table, race
from benchmarks.workloads import WORKLOADS
from mrpipe import Dask, Processes, Sequential, Threaded

LOOP, BAG, SPARK = "plain loop", "dask.bag", "PySpark"
SEQUENTIAL, THREADED, PROCESSES = "Sequential", "Threaded(2)", "Processes(2)"
FIVE = [name for name in WORKLOADS if name != "tiny"]
PARTS = [*WORKLOADS, "grid events", "cluster"]
SHUFFLES = ["index", "median", "PageRank"]

# A contender's time on a workload, over a rival's, or in seconds, must be at most the bound.
TARGETS = [
    *((SEQUENTIAL, workload, LOOP, 1.25) for workload in FIVE),
    (SEQUENTIAL, "tiny", None, 100e-6),
    (PROCESSES, "CPU-bound", LOOP, 1 / 1.85),
    (PROCESSES, "word count", LOOP, 1 / 1.5),
    (PROCESSES, "word count", BAG, 1),
    *((PROCESSES, workload, BAG, 1 / 2) for workload in SHUFFLES),
    *((PROCESSES, workload, SPARK, 1 / 1.5) for workload in SHUFFLES),
    *((PROCESSES, workload, LOOP, 1.4) for workload in SHUFFLES),
    (PROCESSES, "tiny", None, 3e-3),
    (PROCESSES, "first call", None, 0.5),
    (THREADED, "grid events", "DuckDB", 1.75),
    (THREADED, "grid events", SEQUENTIAL, 1 / 1.6),
    *(("Dask", f"{workload}, cluster", BAG, 1) for workload in ("index", "median")),
    ("import mrpipe", "import", None, 0.1),
]


def checker(expected):
    """mrpipe must give the plain loop's very dict. The peers promise less."""

    def verify(name, result):
        if name in (BAG, SPARK):
            return peers.close(expected, result)
        return list(result.items()) == list(expected.items())

    return verify


def on_one_machine(names, folder, runs, with_peers):
    with ExitStack() as stack:
        executors = {
            SEQUENTIAL: Sequential(progress=False),
            THREADED: stack.enter_context(Threaded(2, progress=False)),
            PROCESSES: stack.enter_context(Processes(2, progress=False)),
        }
        rivals = {BAG: peers.dask_bag, SPARK: peers.pyspark} if with_peers and names else {}
        rivals = {name: stack.enter_context(start()) for name, start in rivals.items()}
        for name in names:
            workload = WORKLOADS[name]
            data = workload.make(folder, 1)
            contenders = {
                LOOP: partial(workload.plain_loop, data),
                **{label: workload.on(executor, data) for label, executor in executors.items()},
                **{label: rival(workload, data) for label, rival in rivals.items()},
            }
            rounds = 3 * runs if name == "tiny" else runs
            yield name, race(contenders, checker(workload.plain_loop(data)), rounds)


def on_a_cluster(folder, runs):
    from distributed import Client

    warnings.filterwarnings("ignore", "Sending large graph")  # A bag's graph holds its input.
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    quiet = {"dashboard_address": None, "silence_logs": logging.ERROR, "set_as_default": False}
    with Client(**options, **quiet) as client, Dask(client, progress=False) as executor:
        for name in ("index", "median"):
            workload = WORKLOADS[name]
            data = workload.make(folder, 1)
            contenders = {
                LOOP: partial(workload.plain_loop, data),
                "Dask": workload.on(executor, data),
                BAG: partial(peers.with_bag, workload, data, scheduler=client),
            }
            yield f"{name}, cluster", race(contenders, checker(workload.plain_loop(data)), runs)


def grid_events(folder, runs):
    import duckdb

    from examples.grid_events import WEEKDAYS, generate, job, outages

    generate(events := Path(folder, "events"))
    query = """select isodow(start) - 1, avg(epoch(restored) - epoch(start)) / 3600
               from read_parquet(?) where customers > 0 group by 1"""
    with duckdb.connect(config={"threads": 2}) as database, Threaded(2, progress=False) as threads:

        def with_duckdb():
            rows = database.execute(query, [f"{events}/*.parquet"]).fetchall()
            return {WEEKDAYS[day]: hours for day, hours in rows}

        batches, expected = outages(events).batches(), with_duckdb()
        contenders = {
            SEQUENTIAL: partial(job, batches, executor=Sequential(progress=False)),
            THREADED: partial(job, batches, executor=threads),
            "DuckDB": with_duckdb,
        }
        yield "grid events", race(contenders, lambda _, got: peers.close(expected, got), runs)


def cold_starts(runs):
    def seconds(setup, timed):
        clock = "time.perf_counter()"
        code = f"import time; {setup}; start = {clock}; {timed}; print({clock} - start)"
        command = [sys.executable, "-c", code]
        return statistics.median(float(subprocess.check_output(command)) for _ in range(runs))

    compileall.compile_dir(Path(mrpipe.__file__).parent, quiet=1)  # As pip does when it installs.
    yield "import", {"import mrpipe": seconds("pass", "import mrpipe")}
    setup = "import mrpipe; from benchmarks.workloads import WORKLOADS; tiny = WORKLOADS['tiny']"
    first = "workers = mrpipe.Processes(2); tiny.on(workers, tiny.make(None, 1))()"
    yield "first call", {PROCESSES: seconds(setup, first)}


def duration(seconds):
    if seconds >= 0.1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} µs"


def verdicts(times):
    for contender, workload, rival, bound in TARGETS:
        row = times.get(workload, {})
        if contender not in row or (rival and rival not in row):
            continue
        figure = row[contender] / row[rival] if rival else row[contender]
        if rival is None:
            goal, got = f"at most {duration(bound)}", duration(figure)
        elif bound < 1:
            goal, got = f"at least {1 / bound:g}x as fast as {rival}", f"{1 / figure:.2f}x"
        else:
            goal, got = f"at most {bound:g}x the time of {rival}", f"{figure:.2f}x"
        yield contender, workload, goal, got, "yes" if figure <= bound else "**no**"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"some of {PARTS}; by default, all")
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--no-peers", action="store_true", help="only mrpipe and the plain loop")
    parser.add_argument("--chart", default="docs/images/speed.png")
    arguments = parser.parse_args()
    runs, with_peers = arguments.runs, not arguments.no_peers
    packages = ["dask", "pyspark", "duckdb", "pyarrow"] if with_peers else []
    versions = [f"{name} {version(name)}" for name in packages]
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}", *versions, sep=", ")

    asked = arguments.only or PARTS
    chosen = [name for name in WORKLOADS if name in asked]
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        parts = [cold_starts(runs), on_one_machine(chosen, folder, runs, with_peers)]
        parts += [grid_events(folder, 3 * runs)] if with_peers and "grid events" in asked else []
        parts += [on_a_cluster(folder, min(runs, 5))] if with_peers and "cluster" in asked else []
        for part in parts:
            for workload, row in part:
                times[workload] = row
                cells = ", ".join(f"{name} {duration(s)}" for name, s in row.items())
                print(f"{workload}: {cells}", flush=True)
    print()
    names = list(times[chosen[0]]) if chosen else []
    cells = ([name, *(duration(times[name][each]) for each in names)] for name in chosen)
    print_table(["Workload", *names], *cells)
    print_table(["Executor", "Workload", "Target", "Measured", "Met"], *verdicts(times))
    if with_peers and times.keys() >= set(FIVE):
        shown = [SEQUENTIAL, PROCESSES, BAG, SPARK]
        ratios = {w: {each: times[w][each] / times[w][LOOP] for each in shown} for w in FIVE}
        draw(ratios, arguments.chart)


if __name__ == "__main__":
    main()
