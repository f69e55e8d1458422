"""Draws the README's chart from the file of `wide --json`. Every workload is a dot."""

import argparse
import json
from pathlib import Path
from random import Random
from statistics import geometric_mean

from matplotlib.figure import Figure

from benchmarks.workload import BAG, DICT, FILES, LOOP, POOL, PROCESSES, SEQUENTIAL, SPARK, TUNED

COLOURS = {PROCESSES: "#08519c", SEQUENTIAL: "#4292c6", POOL: "#777", SPARK: "#777", BAG: "#777"}
TITLES = {FILES: "jobs on files", DICT: "light jobs on a dict", TUNED: "classic jobs"}


def ratios(rows, kind):
    """For each contender, its time over the loop's on each workload of the kind that it ran."""
    times = {name: row["large"] for name, row in rows.items() if row["kind"] == kind}
    found = {
        who: {name: own[who] / own[LOOP] for name, own in times.items() if who in own}
        for who in COLOURS
    }
    # A mean over a few of the workloads could not be compared with the others.
    return {who: own for who, own in found.items() if len(own) > len(times) / 2}


def draw_panel(axes, title, contenders):
    random, labels = Random(0), []
    for y, (who, own) in enumerate(contenders.items()):
        mean, worst = geometric_mean(own.values()), max(own, key=own.get)
        heights = [y + random.uniform(-0.25, 0.25) for _ in own]
        axes.scatter(list(own.values()), heights, 14, COLOURS[who], alpha=0.55, linewidths=0)
        axes.vlines(mean, y - 0.38, y + 0.38, "black", linewidth=2)
        beside = {"transform": axes.get_yaxis_transform(), "va": "center"}
        axes.text(1.02, y, f"{mean:.2f}", weight="bold", **beside)
        axes.text(1.13, y, f"worst {own[worst]:.1f}, {worst}", size=8, color="#555", **beside)
        labels.append(f"mrpipe {who}" if who in (SEQUENTIAL, PROCESSES) else who)
    axes.axvline(1, color="black", linestyle=":", linewidth=1)
    axes.set_title(f"{len(contenders[SEQUENTIAL])} {title}", loc="left", size=10, weight="bold")
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(axis="y", length=0)


def draw(rows, path):
    panels = {title: found for kind, title in TITLES.items() if (found := ratios(rows, kind))}
    heights = list(map(len, panels.values()))
    figure = Figure(figsize=(10, 1.4 + 0.34 * sum(heights)), dpi=130, layout="constrained")
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
    for axes, panel in zip(grid.flat, panels.items()):
        draw_panel(axes, *panel)
    caption = "Time over a plain Python loop's, on two cores. Left of the dotted line is faster."
    figure.supxlabel(f"{caption}\nA dot is a workload, and a bar is the geometric mean.", size=9)
    figure.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("image", nargs="?", default="docs/images/speed.png")
    options = parser.parse_args()
    draw(json.loads(options.json.read_text("utf-8"))["workloads"], options.image)
