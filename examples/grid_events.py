"""How long does a power cut last, by the weekday on which it starts?

A vectorised job over 50 Parquet files, run serially and on a pool. It needs the `tables` extra and
matplotlib, and leaves its data, its result and a chart in the folder that you name:

    python examples/grid_events.py grid
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mrpipe import Sequential, Threaded, mapreducer, read_parquet, to_parquet

WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
CAUSES = pa.array(["weather", "vegetation", "equipment", "animal", "planned", "unknown"])
DAY = 86_400


def generate(folder, files=50, rows=120_000):
    """Write seeded events. One in twenty was never restored, and weekend repairs are slower."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in range(files):
        random = np.random.default_rng(number)
        start = random.integers(16_000 * DAY, 20_000 * DAY, rows)
        weekend = (start // DAY + 3) % 7 >= 5  # Day 0 was a Thursday.
        repair = random.exponential(3600 * (3 + 2 * weekend)).astype("int64")
        events = {
            "start": pa.array(start, pa.timestamp("s")),
            "restored": pa.array(start + repair, pa.timestamp("s"), random.random(rows) < 0.05),
            "customers": random.integers(1, 2000, rows) * (random.random(rows) < 0.7),
            "cause": CAUSES.take(random.integers(0, len(CAUSES), rows)),
            "feeder": random.integers(0, 500, rows),
            "megawatts": random.exponential(2, rows).round(1),
        }
        path = Path(folder, f"events-{number:03}.parquet")
        pq.write_table(
            pa.table(events), path, use_dictionary=["customers", "cause", "feeder", "megawatts"]
        )


def outages(folder):
    """Three columns of the events that affected anyone."""
    return read_parquet(folder, ["start", "restored", "customers"], pc.field("customers") > 0)


def totals_by_weekday(_, batch):
    """For each weekday, how many of the batch's outages ended, and their seconds."""
    durations = pa.table(
        {
            "weekday": pc.day_of_week(batch["start"]),
            "seconds": pc.seconds_between(batch["start"], batch["restored"]),
        }
    )
    # With threads, Arrow gives the groups in another order on each run.
    grouped = durations.group_by("weekday", use_threads=False)
    for row in grouped.aggregate([("seconds", "count"), ("seconds", "sum")]).to_pylist():
        if row["seconds_count"]:
            yield WEEKDAYS[row["weekday"]], (row["seconds_count"], row["seconds_sum"])


def mean_hours(_, totals):
    counts, seconds = zip(*totals)
    return sum(seconds) / sum(counts) / 3600


job = mapreducer(totals_by_weekday, mean_hours)


def save_chart(seconds, path):
    from matplotlib.figure import Figure

    axes = Figure(figsize=(5, 3), layout="constrained").subplots()
    axes.bar_label(axes.bar(list(seconds), list(seconds.values())), fmt="%.2f s")
    axes.set(title="Mean outage by weekday: time to compute", ylabel="seconds", ymargin=0.15)
    axes.figure.savefig(path)


def main(folder, files=50, rows=120_000):
    data, result, chart = (Path(folder, name) for name in ("events", "result", "times.png"))
    generate(data, files, rows)
    events = outages(data)
    for row in events.preview(3).values():
        print(*(f"{name}={value}" for name, value in row.items()), sep="  ")

    answers, seconds = {}, {}
    executors = {"serial": Sequential(progress=True), "pool": Threaded(progress=True)}
    for name, executor in executors.items():
        with executor:
            began = time.perf_counter()
            answers[name] = job(events.batches())
            seconds[name] = time.perf_counter() - began
        print(f"{name}: {seconds[name]:.2f} s")
    print(
        "The answers are identical:",
        list(answers["serial"].items()) == list(answers["pool"].items()),
    )

    job.run(events.batches(), into=to_parquet(result, overwrite=True))
    hours = {row["key"]: row["value"] for _, row in read_parquet(result)}
    for weekday in sorted(hours, key=WEEKDAYS.index):
        print(f"{weekday:<10}{hours[weekday]:.3f} hours")
    save_chart(seconds, chart)
    print(f"The result is in {result}, and the chart is {chart}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", default="grid_events_output")
    main(parser.parse_args().folder)
