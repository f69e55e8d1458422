"""The workloads of `join` and `using`."""

from collections import defaultdict

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import inputs
from benchmarks.workload import Workload
from mrpipe import folds, iterate, join, mapreducer, pipeline, using

REGIONS = {country: f"region {n % 4}" for n, country in enumerate(inputs.COUNTRIES)}
MAKERS = {product: f"maker {product % 50}" for product in range(inputs.PRODUCTS) if product % 10}
QUARTERS = {day.isoformat(): (day.month + 2) // 3 for day in inputs.DAYS}


def sale(_, row):
    ((event, region), maker), quarter = row
    return [((region, maker, quarter), event["amount"])]


REPORT = pipeline(
    join(REGIONS, on="country"),
    join(MAKERS, on=lambda row: row[0]["product"]),
    join(QUARTERS, on=lambda row: row[0][0]["day"]),
    mapreducer(sale, folds.sum),
)


def report_loop(events):
    totals = defaultdict(float)
    for event in events:
        if (maker := MAKERS.get(int(event["product"]))) is not None:
            key = REGIONS[event["country"]], maker, QUARTERS[event["day"]]
            totals[key] += float(event["amount"])
    return dict(totals)


CLUSTERS, ROUNDS = 32, 10


def arrays(count):
    """Points of 16 floats, in 32 arrays. 400,000 of them take 51 MB."""
    points = np.random.default_rng(0).random((max(count, 1000), 16))
    return dict(enumerate(map(np.copy, np.array_split(points, 32))))


def first_centres(points):
    return np.array([array[0] for array in points.values()])[:CLUSTERS]


def sums_by_centre(array, centres):
    nearest = ((centres**2).sum(1) - 2 * array @ centres.T).argmin(1)
    members = np.eye(len(centres))[nearest]
    return members.T @ array, members.sum(0)


def means(_, parts):
    sums, counts = map(sum, zip(*parts))
    return sums / counts[:, None]


def kmeans(points, executor):
    def moved(state):
        centres = state["centres"]
        return points | mapreducer(lambda _, a: [("centres", sums_by_centre(a, centres))], means)

    job = iterate(using(moved, state=pipeline()), ROUNDS)
    return job({"centres": first_centres(points)}, executor=executor)["centres"]


def kmeans_loop(points):
    centres = first_centres(points)
    with threadpool_limits(1):
        for _ in range(ROUNDS):
            centres = means(None, [sums_by_centre(array, centres) for array in points.values()])
    return centres


_CSV = inputs.typed_csv(inputs.EVENTS_CSV, country=str, product=int, day=str, amount=float)

WORKLOADS = {
    "join: three small tables, JSON lines": Workload(
        "join", inputs.EVENTS_JSONL, REPORT, loop=report_loop
    ),
    "join: three small tables, CSV": Workload("join", _CSV, REPORT, loop=report_loop),
    "using: k-means on arrays": Workload(
        "k-means", arrays, kmeans, loop=kmeans_loop, answer=np.ndarray.tolist
    ),
}
