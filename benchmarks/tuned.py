"""The six workloads that the engine was first tuned to, and a tiny job.

Their plain loop is the definition of a mapreducer.
"""

import statistics
from functools import partial
from itertools import chain

from benchmarks import inputs, plain
from benchmarks.plain import Form
from benchmarks.workload import THREADED, TINY, TUNED, Workload
from mrpipe import Threaded, folds, iterate, mapreducer


def words(_, line):
    for word in line.split():
        yield word, 1


def split_words(lines):
    return chain.from_iterable(map(str.split, lines))


def postings(document, text):
    for word in text.split():
        yield word, document


def the_pair(_, pair):
    yield pair


def churn(_, seed):
    x = seed
    for _ in range(60_000):
        x = (x * 1103515245 + 12345) % 2147483648
    yield seed % 16, x


def shares(node, state):
    rank, links = state
    yield node, links
    share = rank / len(links)
    for link in links:
        yield link, share


def ranked(values):
    rank, links = 0.0, ()
    for value in values:
        if type(value) is tuple:
            links = value
        else:
            rank += value
    return 0.15 + 0.85 * rank, links


def defined(kind, input, size, map, reduce, fold=None, accumulator=None, rounds=1):
    """A workload beside the five-line loop. Without a fold, mrpipe gets `reduce(values)` too."""

    def loop(data):
        for _ in range(rounds):
            records = data.items() if isinstance(data, dict) else enumerate(data)
            data = plain.definition(map, reduce, records)
        return data

    def pairs(records):
        return (pair for key, value in records for pair in map(key, value))

    job = mapreducer(map, fold or (lambda _, values: reduce(values)))
    form = Form(pairs, accumulator or plain.lists(reduce), rounds=rounds)
    return Workload(kind, input, iterate(job, rounds) if rounds > 1 else job, form, loop, size)


summed = partial(defined, reduce=sum, fold=folds.sum, accumulator=plain.SUM)


def grid_job(batches, executor):
    from examples.grid_events import job

    return job(batches, executor=executor)


def grid_loop(tables):
    from examples.grid_events import mean_hours, totals_by_weekday

    return plain.definition(totals_by_weekday, partial(mean_hours, None), enumerate(tables))


def grid_on_threads(folder):
    with Threaded(2, progress=False) as threads:
        return grid_job(inputs.GRID.source(folder), threads)


def grid_in_duckdb(folder):
    import duckdb

    from examples.grid_events import WEEKDAYS

    query = """select isodow(start) - 1, avg(epoch(restored) - epoch(start)) / 3600
               from read_parquet(?) where customers > 0 and restored is not null group by 1"""
    rows = duckdb.execute(query, [f"{folder}/*.parquet"]).fetchall()
    return {WEEKDAYS[day]: hours for day, hours in rows}


LINES = {1: "this is something ", 2: "this is something else", 3: "something else completely"}
GRID_PEERS = {THREADED: grid_on_threads, "DuckDB": grid_in_duckdb}

WORKLOADS = {
    "word count": summed(TUNED, inputs.BOOKS, 400_000, words)._replace(
        form=plain.counted(split_words)
    ),
    "index": defined(TUNED, inputs.corpus, 20_000, postings, lambda found: sorted(set(found))),
    "median": defined(TUNED, inputs.purchases, 1_000_000, the_pair, statistics.median),
    "CPU-bound": summed(TUNED, inputs.numbers, 400, churn),
    "PageRank": defined(TUNED, inputs.graph, 50_000, shares, ranked, rounds=5),
    "grid events": Workload(
        TUNED, inputs.GRID, grid_job, loop=grid_loop, size=6_000_000, others=GRID_PEERS
    ),
    "tiny job": summed(TINY, lambda _: LINES, 3, words),
}
