"""Times every workload beside its plain loop and its peers, and checks each answer."""

import argparse
import cProfile
import json
import os
import platform
import pstats
import sys
import tempfile
from contextlib import ExitStack
from functools import lru_cache, partial
from importlib.metadata import version
from pathlib import Path

from toolz import keyfilter

from benchmarks import peers, report
from benchmarks.measure import race, wait_until_idle
from benchmarks.workload import BAG, DASK, LOOP, POOL, PROCESSES, SEQUENTIAL, SPARK, THREADED
from benchmarks.workloads import WORKLOADS
from mrpipe import Dask, Processes, Sequential, Threaded

SIZES = {"small": 0.1, "large": 1}
EXECUTORS = {
    SEQUENTIAL: Sequential,
    PROCESSES: partial(Processes, 2),
    THREADED: partial(Threaded, 2),
    DASK: partial(Dask, workers=2),
}
PEERS = {POOL: peers.hand_written_pool, BAG: peers.dask_bag, SPARK: peers.pyspark}


def start(names, stack, peer_loops=False):
    """For each contender, a function `run(workload, data, folder)` whose workers stay up."""

    def runner(name):
        if name == LOOP:
            return lambda workload, *where: workload.with_loop(*where)
        if name in PEERS:
            return stack.enter_context(PEERS[name](peer_loops))
        executor = stack.enter_context(EXECUTORS[name](progress=False))
        return lambda workload, *where: workload.with_mrpipe(executor, *where)

    return {name: runner(name) for name in names}


def takes_part(contender, workload):
    """The peers need a form, and only PySpark is timed on a dict."""
    if contender not in PEERS:
        return True
    return workload.form is not None and (workload.on_files or contender == SPARK)


@lru_cache(len(SIZES) + 1)  # One more for the call that warms the workers.
def generated(input, count):
    return input(count)


def data_for(workload, scale):
    return generated(workload.input, max(round(workload.size * scale), 10))


def measure(name, runners, scale, rounds):
    """Each contender's seconds on a workload. It raises if an answer differs from the loop's."""
    workload, answers = WORKLOADS[name], {}
    data = data_for(workload, scale)

    def check(contender, result):
        answer = workload.comparable(result)
        if not workload.agrees(contender, answers.setdefault(LOOP, answer), answer):
            raise AssertionError(f"{contender} gave a wrong answer on {name!r}")

    with tempfile.TemporaryDirectory() as scratch:
        contenders = {
            contender: partial(run, workload, data, tempfile.mkdtemp(dir=scratch))
            for contender, run in runners.items()
            if takes_part(contender, workload)
        }
        if runners.keys() & PEERS.keys():
            contenders |= {other: partial(run, data) for other, run in workload.others.items()}
        return race(
            contenders, check, rounds, wait_until_idle if SPARK in runners else lambda: None
        )


def profile(name, scale):
    workload = WORKLOADS[name]
    with tempfile.TemporaryDirectory() as folder, Sequential(progress=False) as executor:
        workload.with_mrpipe(executor, data_for(workload, scale / 100), folder)  # For the imports.
        data, profiler = data_for(workload, scale), cProfile.Profile()
        profiler.runcall(workload.with_mrpipe, executor, data, folder)
    pstats.Stats(profiler).strip_dirs().sort_stats("tottime").print_stats(30)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="40%% of the records, and no peers unless asked")
    add("--only", nargs="+", metavar="SUBSTRING", help="workloads with one in their name, or kind")
    add("--peers", action=argparse.BooleanOptionalAction, help="the pool, dask.bag and PySpark")
    add("--peer-loops", action="store_true", help="peers run the plain loop in each partition")
    add("--also", nargs="+", default=[], choices=[THREADED, DASK], help="further executors")
    add("--rounds", type=int, default=3, metavar="N")
    add("--scale", type=float, help="multiply the size of every input")
    add("--json", type=Path, metavar="FILE", help="save the times, for the report and the chart")
    add("--profile", metavar="NAME", help="only profile that workload on Sequential")
    add("--list", action="store_true", help="only print the workloads' names")
    options = parser.parse_args()
    parts = [options.profile] if options.profile else options.only or [""]
    matches = {
        part: [name for name, each in WORKLOADS.items() if part in name or part == each.kind]
        for part in parts
    }
    for part, names in matches.items():
        if not names:
            parser.error(f"no workload matches {part!r}; --list prints their names")
    options.names = [name for name in WORKLOADS if any(name in each for each in matches.values())]
    if options.profile and options.profile not in WORKLOADS:
        if len(options.names) > 1:
            parser.error(f"--profile takes one workload, and these match: {options.names}")
        [options.profile] = options.names
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    options.scale = options.scale or (0.4 if options.quick else 1)
    options.peers = not options.quick if options.peers is None else options.peers
    return options


def main():
    options = parse_arguments()
    if options.list:
        return print(*options.names, sep="\n")
    if options.profile:
        return profile(options.profile, options.scale)
    packages = ["dask", "pyspark", "duckdb"] if options.peers else []
    setting = [f"{os.cpu_count()} cores", f"Python {platform.python_version()}"]
    setting += [f"{name} {version(name)}" for name in packages]
    setting += [f"scale {options.scale:g}", f"rounds {options.rounds}"]
    setting += ["peers run the plain loop in each partition"] if options.peer_loops else []
    results = {"setting": ", ".join(setting), "workloads": {}}
    with ExitStack() as stack:
        ours = [LOOP, SEQUENTIAL, PROCESSES, *options.also]
        runners = start([*ours, *(PEERS if options.peers else [])], stack, options.peer_loops)
        for number, name in enumerate(options.names, 1):
            measure(name, keyfilter(ours.__contains__, runners), options.scale / 1000, 1)  # Warm.
            row = results["workloads"][name] = {"kind": WORKLOADS[name].kind}
            for size, share in SIZES.items():
                row[size] = measure(name, runners, options.scale * share, options.rounds)
            times = ", ".join(f"{who} {report.duration(s)}" for who, s in row["large"].items())
            print(f"[{number}/{len(options.names)}] {name}: {times}", file=sys.stderr)
            if options.json:  # After each workload, so that a stopped run keeps its figures.
                options.json.write_text(json.dumps(results, indent=1), "utf-8")
    report.show(results)


if __name__ == "__main__":
    main()
