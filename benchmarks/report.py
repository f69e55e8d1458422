"""The targets, and the tables that judge a run by them. Give it the file of `wide --json`."""

import json
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from toolz import concat, unique

from benchmarks.measure import print_table
from benchmarks.workload import (
    BAG,
    DICT,
    FILES,
    LOOP,
    POOL,
    PROCESSES,
    SEQUENTIAL,
    SPARK,
    THREADED,
    TINY,
)


class Target(NamedTuple):
    """Bounds on a contender's time over a rival's, or on its seconds if there is no rival."""

    workloads: str  # A kind, or one workload's name.
    contender: str
    rival: str | None
    each: float | None
    mean: float | None = None

    def figures(self, rows, size):
        return {
            name: row[size][self.contender] / (row[size][self.rival] if self.rival else 1)
            for name, row in rows.items()
            if self.workloads in (name, row["kind"])
            and {self.contender, self.rival or LOOP} <= row[size].keys()
        }


# The tuned workloads may not become slower: these are their bounds on Sequential and Processes(2).
TUNED_BOUNDS = {
    "word count": (0.92, 0.58),
    "index": (0.85, 0.75),
    "median": (0.87, 0.75),
    "CPU-bound": (1.02, 0.52),
    "PageRank": (0.82, 0.75),
}
TARGETS = [
    Target(FILES, SEQUENTIAL, LOOP, 1.4, 0.9),
    Target(FILES, PROCESSES, LOOP, 0.8, 0.5),
    Target(FILES, PROCESSES, SPARK, 1, 1 / 2),
    Target(FILES, PROCESSES, BAG, 1, 1 / 3),
    Target(FILES, PROCESSES, POOL, None, 1.1),
    Target(DICT, SEQUENTIAL, LOOP, 1.25),
    Target(DICT, PROCESSES, LOOP, 2),
    Target(DICT, PROCESSES, SPARK, 1),
    *(
        Target(name, contender, LOOP, bound)
        for name, bounds in TUNED_BOUNDS.items()
        for contender, bound in zip((SEQUENTIAL, PROCESSES), bounds)
    ),
    Target("grid events", THREADED, "DuckDB", 1.42),
    Target(TINY, SEQUENTIAL, None, 0.3e-3),
    Target(TINY, PROCESSES, None, 5e-3),
    # A workload of one of these kinds is judged as soon as it is in the registry.
    Target("sort_by", PROCESSES, LOOP, 1),
    Target("join", PROCESSES, LOOP, 0.8),
    Target("k-means", PROCESSES, LOOP, 1),
    Target("map_concurrent", SEQUENTIAL, LOOP, 1.15),
    Target("map_concurrent", PROCESSES, LOOP, 1.15),
]


def duration(seconds):
    if seconds >= 0.1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} µs"


def ratio(times, contender):
    return f"{times[contender] / times[LOOP]:.2f}" if contender in times else ""


def worst_first(rows):
    """A line for each workload, ordered by its worst figure over that figure's bound."""
    excess = {}
    for target in TARGETS:
        for name, figure in target.figures(rows, "large").items() if target.each else ():
            excess[name] = max(excess.get(name, 0), figure / target.each)
    _, *contenders = unique(concat(row["large"] for row in rows.values()))
    ours = [SEQUENTIAL, PROCESSES]
    yield "Workload", "Over bound", "Loop", *contenders, *(f"Small: {each}" for each in ours)
    for name in sorted(rows, key=lambda name: -excess.get(name, 0)):
        small, large = rows[name]["small"], rows[name]["large"]
        yield (
            name,
            f"{excess[name]:.2f}" if name in excess else "",
            duration(large[LOOP]),
            *(ratio(large, each) for each in contenders),
            *(ratio(small, each) for each in ours),
        )


def verdicts(rows, size):
    yield "Workloads", "Time of", "Geometric mean", "Bound", "Worst", "Bound", "Over", "Met"
    for target in TARGETS:
        if not (figures := list(target.figures(rows, size).values())):
            continue
        mean, shown = geometric_mean(figures), "{:.2f}".format if target.rival else duration
        over = sum(figure > target.each for figure in figures) if target.each else 0
        yield (
            target.workloads,
            " / ".join(filter(None, [target.contender, target.rival])),
            *(shown(x) if x else "" for x in (mean, target.mean, max(figures), target.each)),
            f"{over} of {len(figures)}" if target.each else "",
            "**no**" if over or mean > (target.mean or mean) else "yes",
        )


def growth(rows):
    """Ten times the input may take 13 times as long, or 1.15 times the loop's growth."""
    yield "Ten times the input", "Geometric mean", "Over", "Those over"
    for contender in (SEQUENTIAL, PROCESSES):
        grown = {
            name: [row["large"][each] / row["small"][each] for each in (contender, LOOP)]
            for name, row in rows.items()
            if row["kind"] != TINY
        }
        over = [
            f"{name} ({own:.0f})"
            for name, (own, loop) in sorted(grown.items(), key=lambda item: -item[1][0])
            if own > max(13, 1.15 * loop)
        ]
        if grown:
            mean = geometric_mean(own for own, _ in grown.values())
            worst = "; ".join(over[:3] + ["..."] * (len(over) > 3))
            yield contender, f"{mean:.1f}", f"{len(over)} of {len(grown)}", worst


def show(results):
    rows = results["workloads"]
    print(f"Time over the plain loop's, worst first. {results['setting']}.\n")
    print_table(*worst_first(rows))
    for size in ("small", "large"):
        print(f"Targets, on the {size} inputs:\n")
        print_table(*verdicts(rows, size))
    print_table(*growth(rows))


if __name__ == "__main__":
    show(json.loads(Path(sys.argv[1]).read_text("utf-8")))
