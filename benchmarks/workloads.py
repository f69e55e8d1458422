"""The registry: every workload by name. To add one, add a `Workload` to a group below."""

import enum
import functools
import json
import statistics
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import partial
from itertools import chain, pairwise
from operator import itemgetter, xor
from pathlib import Path
from uuid import UUID

from toolz import identity

import mrpipe
from benchmarks import assorted, inputs, joins, plain, sorting, tuned
from benchmarks.inputs import EVENTS_CSV, EVENTS_JSONL, EVENTS_TEXT, typed_csv
from benchmarks.plain import Form
from benchmarks.workload import DICT, FILES, OTHER, Output, Workload
from mrpipe import cogroup, fanout, filter_items, folds, iterate, map_values, mapreducer

ROOT = Path(__file__).parent.parent
on_files = partial(Workload, FILES)


def by(key, field):
    """The mapper that emits two of a row's fields."""
    return lambda _, row: [(row[key], row[field])]


def pairs_of(key, field, convert=None):
    """The same for a plain loop, which converts a CSV cell itself."""
    if convert:
        return lambda rows: ((row[key], convert(row[field])) for row in rows)
    return partial(map, itemgetter(key, field))


def with_run(job, **options):
    return lambda data, executor: job.run(data, executor=executor, **options).result


def mean_by_country(input, convert=None):
    form = Form(pairs_of("country", "amount", convert), plain.MEAN)
    return on_files(input, mapreducer(by("country", "amount"), folds.mean), form)


# Readers


def word_pairs(_, line):
    for pair in pairwise(line.split()):
        yield pair, 1


def parquet_columns(*columns):
    reader = partial(mrpipe.read_parquet, columns=list(columns))
    return inputs.EVENTS_PARQUET.read_with(
        reader, load=partial(inputs.PARQUET.load, columns=columns)
    )


READERS = {
    "read_text: word pairs": on_files(
        inputs.BOOK,
        mapreducer(word_pairs, folds.sum),
        plain.counted(lambda lines: chain.from_iterable(map(pairwise, map(str.split, lines)))),
        size=40_000,
    ),
    "read_text: a few lines that match": on_files(
        inputs.BOOKS,
        filter_items(lambda _, line: "qq" in line) | mapreducer(tuned.words, folds.sum),
        plain.counted(lambda lines: tuned.split_words(line for line in lines if "qq" in line)),
    ),
    "read_files: 10,000 small files": on_files(
        inputs.NOTES,
        mapreducer(lambda _, text: [(text[0], len(text.split()))], folds.sum),
        Form(lambda texts: ((text[0], len(text.split())) for text in texts), plain.SUM),
        size=100_000,
    ),
    "read_jsonl": mean_by_country(EVENTS_JSONL),
    "read_jsonl: gzip": mean_by_country(inputs.EVENTS_GZIP),
    "read_json: arrays": mean_by_country(inputs.EVENTS_JSON),
    "read_parquet: two columns": mean_by_country(parquet_columns("country", "amount")),
    "read_pickle": mean_by_country(inputs.EVENTS_PICKLE),
    "read_csv: no types": on_files(
        EVENTS_CSV,
        mapreducer(lambda _, row: [(row["country"], float(row["amount"]))], folds.mean),
        Form(pairs_of("country", "amount", float), plain.MEAN),
    ),
    "read_csv: beside csv.reader": mean_by_country(
        typed_csv(EVENTS_CSV._replace(format=inputs.CSV_LISTS), country=str, amount=float)
    )._replace(form=Form(pairs_of(2, 4, float), plain.MEAN)),
    "read_csv: a tuple key": on_files(
        typed_csv(EVENTS_CSV, country=str, status=int, amount=float),
        mapreducer(lambda _, r: [((r["country"], r["status"]), r["amount"])], folds.mean),
        Form(
            lambda rows: (((r["country"], int(r["status"])), float(r["amount"])) for r in rows),
            plain.MEAN,
        ),
    ),
    "read_csv: a date key": on_files(
        typed_csv(EVENTS_CSV, day=date, amount=float),
        mapreducer(by("day", "amount"), folds.sum),
        Form(
            lambda rows: ((date.fromisoformat(r["day"]), float(r["amount"])) for r in rows),
            plain.SUM,
        ),
    ),
}


# Writers


def succeeded(_, row):
    return row["status"] == 200


def taxed(row):
    return {**row, "amount": row["amount"] * 1.25}


def written(format, writer, **options):
    job = filter_items(succeeded) | map_values(taxed)
    form = Form(lambda rows: (taxed(row) for row in rows if row["status"] == 200))
    output = Output(partial(writer, overwrite=True, **options), format)
    return on_files(EVENTS_JSONL, job, form, size=200_000, output=output)


WRITERS = {
    "to_jsonl": written(inputs.JSONL, mrpipe.to_jsonl, key=None),
    "to_jsonl: gzip": written(
        inputs.EVENTS_GZIP.format, mrpipe.to_jsonl, key=None, compression="gzip"
    ),
    "to_csv": written(inputs.CSV, mrpipe.to_csv, key=None),
    "to_parquet": written(inputs.PARQUET, mrpipe.to_parquet, key=None),
    "to_pickle": written(inputs.PICKLE, mrpipe.to_pickle),
}


# Folds: the fold, the field that it takes, a plain reducer, and an accumulator if it has one

FOUR = folds.together(n=folds.count, mean=folds.mean, low=folds.min, high=folds.max)
SET_SIZES = "product", lambda v: len(set(v)), plain.COUNT_DISTINCT
STOCK_FOLDS = {
    "count": (folds.count, "product", len, plain.COUNT),
    "sum": (folds.sum, "amount", sum, plain.SUM),
    "mean": (folds.mean, "amount", statistics.fmean, plain.MEAN),
    "variance": (folds.variance, "amount", plain.variance, plain.VARIANCE),
    "min": (folds.min, "amount", min, plain.MIN),
    "max": (folds.max, "amount", max, plain.MAX),
    "first": (folds.first, "amount", itemgetter(0), plain.FIRST),
    "last": (folds.last, "amount", itemgetter(-1), plain.LAST),
    "top": (folds.top(3), "amount", lambda v: sorted(v, reverse=True)[:3], plain.TOP),
    "bottom": (folds.bottom(3), "amount", lambda v: sorted(v)[:3], plain.BOTTOM),
    "median": (folds.median, "amount", statistics.median, None),
    "quantile": (folds.quantile(0.9), "amount", plain.ninth_decile, None),
    "approx_quantile": (folds.approx_quantile(0.9), "amount", plain.ninth_decile, None),
    "collect": (folds.collect, "amount", identity, None),
    "distinct": (folds.distinct, "product", lambda v: list(dict.fromkeys(v)), plain.DISTINCT),
    "count_distinct": (folds.count_distinct, *SET_SIZES),
    "approx_distinct": (folds.approx_distinct, *SET_SIZES),
    "frequencies": (folds.frequencies, "product", Counter, plain.FREQUENCIES),
    "reduce": (folds.reduce(xor), "product", partial(functools.reduce, xor), plain.XOR),
    "together": (FOUR, "amount", plain.summary, plain.SUMMARY),
}  # fmt: skip
TOLERANCES = {"approx_quantile": 0.01, "approx_distinct": 0.02}


def fold_workloads():
    """Each fold with few keys and with many, on a dict and on a file. The formats take turns."""
    for i, (name, (fold, field, reduce, accumulator)) in enumerate(STOCK_FOLDS.items()):
        for j, (keys, key) in enumerate({"few keys": "country", "many keys": "user"}.items()):
            convert = {"amount": float, "product": int}[field]
            table = typed_csv(EVENTS_CSV, **{key: str, field: convert})
            format, input, pairs = [
                ("JSON lines", EVENTS_JSONL, pairs_of(key, field)),
                ("CSV", table, pairs_of(key, field, convert)),
            ][(i + j) % 2]
            form = Form(pairs, accumulator or plain.lists(reduce))
            file = on_files(input, mapreducer(by(key, field), fold), form, size=200_000)
            held = tuned.defined(
                DICT, inputs.event_dict, 200_000, by(key, field), reduce, fold, accumulator
            )
            for where, workload in ((format, file), ("dict", held)):
                tolerance = TOLERANCES.get(name, workload.tolerance)
                yield f"folds.{name}: {keys}, {where}", workload._replace(tolerance=tolerance)


# Keys

Month = enum.Enum("Month", [f"M{i}" for i in range(12)])


@dataclass(frozen=True)
class Account:
    bank: str
    number: int


KEY_KINDS = {
    "text": "user-{:07}".format,
    "int": lambda n: n * 7919,
    "tuple": lambda n: (f"bank {n % 20}", n),
    "date": lambda n: date(1950, 1, 1) + timedelta(n),
    "datetime": lambda n: datetime(2024, 1, 1) + timedelta(minutes=n),
    "Enum": lambda n: Month(n % 12 + 1),
    "UUID": lambda n: UUID(int=(n + 1) * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128),
    "frozen dataclass": lambda n: Account(f"bank {n % 20}", n),
}


def key_workloads():
    for name, make_key in KEY_KINDS.items():
        workload = tuned.summed(DICT, partial(inputs.keyed_by, make_key), 200_000, tuned.the_pair)
        yield f"keys: {name}", workload
        if name in ("text", "datetime", "Enum", "UUID"):
            yield f"keys: {name}, skip=1", workload._replace(job=with_run(workload.job, skip=1))
        if name == "text":
            yield f"keys: {name}, run", workload._replace(job=with_run(workload.job))


# Composed jobs

CATEGORIES = {product: f"category {product % 50}" for product in range(inputs.PRODUCTS)}
COUNTED = ["country", "status", "day"]
SALES = cogroup(sales=by("product", "amount"), categories=lambda *pair: [pair]) | mapreducer(
    lambda _, sides: [(c, amount) for c in sides["categories"] for amount in sides["sales"]],
    folds.sum,
)


def flattened(counts):
    return {(name, key): n for name, own in counts.items() for key, n in own.items()}


def three_counts(rows):
    countries, statuses, days = counts = [defaultdict(int) for _ in COUNTED]
    for row in rows:
        countries[row["country"]] += 1
        statuses[row["status"]] += 1
        days[row["day"]] += 1
    return flattened(dict(zip(COUNTED, counts)))


def whole_rows(lines):
    for line in lines:
        try:
            row = json.loads(line)
        except ValueError:
            continue
        yield row["country"], row["amount"]


def halved(data):
    for _ in range(10):
        data = {key: n // 2 for key, n in data.items()}
    return data


COMPOSED = {
    "chain: four steps": on_files(
        EVENTS_TEXT,
        map_values(json.loads)
        | filter_items(succeeded)
        | map_values(itemgetter("country", "amount"))
        | mapreducer(tuned.the_pair, folds.mean),
        Form(
            lambda rows: ((r["country"], r["amount"]) for r in rows if r["status"] == 200),
            plain.MEAN,
        ),
    ),
    "chain: a filter, then a fold of fields": on_files(
        EVENTS_JSONL,
        filter_items(succeeded)
        | mapreducer(lambda _, row: [(row["day"], row)], FOUR.of("amount").where("product")),
        Form(
            lambda rows: (
                (r["day"], r["amount"]) for r in rows if r["status"] == 200 and r["product"]
            ),
            plain.SUMMARY,
        ),
        # The loop first meets a day at a row that `where` keeps, and mrpipe at any row.
        answer=lambda days: {day: days[day] for day in sorted(days) if days[day]},
    ),
    "chain: two shuffles": on_files(
        EVENTS_JSONL,
        mapreducer(by("user", "product"), folds.count)
        | mapreducer(lambda _, visits: [(visits, 1)], folds.sum),
        plain.counted(partial(map, itemgetter("user")))._replace(
            then=lambda visits: Counter(visits.values())
        ),
    ),
    "a plain reducer: many keys": on_files(
        EVENTS_JSONL,
        mapreducer(by("user", "day"), lambda _, days: sorted(days)),
        Form(pairs_of("user", "day"), plain.lists(sorted)),
    ),
    "a frozen dataclass as key: JSON lines": on_files(
        EVENTS_JSONL,
        mapreducer(lambda _, r: [(Account(r["country"], r["status"]), r["amount"])], folds.sum),
        Form(
            lambda rows: ((Account(r["country"], r["status"]), r["amount"]) for r in rows),
            plain.SUM,
        ),
    ),
    "cogroup: a file and a dict": on_files(
        EVENTS_JSONL,
        lambda sales, executor: SALES(
            {"sales": sales, "categories": CATEGORIES}, executor=executor
        ),
        Form(lambda rows: ((CATEGORIES[r["product"]], r["amount"]) for r in rows), plain.SUM),
    ),
    "fanout: three counts": on_files(
        EVENTS_JSONL,
        fanout(**{name: mapreducer(by(name, "id"), folds.count) for name in COUNTED}) | flattened,
        Form(
            lambda rows: (((name, row[name]), 1) for row in rows for name in COUNTED),
            plain.SUM,
            three_counts,
        ),
    ),
    "run: beside the call of read_jsonl": mean_by_country(EVENTS_JSONL)._replace(
        job=with_run(mean_by_country(EVENTS_JSONL).job)
    ),
    "skip=: a bad line in a thousand": on_files(
        inputs.DAMAGED,
        with_run(mapreducer(by("country", "amount"), folds.mean), skip=10**6),
        Form(whole_rows, plain.MEAN),
    ),
    "iterate: ten rounds of map_values": Workload(
        OTHER, inputs.numbers, iterate(map_values(lambda n: n // 2), 10), loop=halved, size=200_000
    ),
}


# The command line. Every time includes the start of Python, and of any workers.

SCRIPT = r"""
import collections, json, re, sys
counts, words = collections.Counter(), re.compile(r"[^\W\d_]+").findall
for path in sys.argv[1:]:
    with open(path, encoding="utf-8") as file:
        for line in file:
            counts.update(words(line))
for pair in counts.items():
    print(json.dumps(pair))
"""


def python(*arguments):
    return subprocess.check_output([sys.executable, *arguments], cwd=ROOT)


def command(folder, executor):
    workers = [] if isinstance(executor, mrpipe.Sequential) else ["--workers", "2"]
    return python("-m", "mrpipe", "run", "examples/word_count.py:job", folder, *workers)


COMMAND_LINE = {
    "command line: word count": Workload(
        OTHER,
        inputs.BOOKS.__call__,  # Not `Files`, so that both sides are given the folder itself.
        command,
        loop=lambda folder: python("-c", SCRIPT, *inputs.listed(folder)),
        answer=lambda printed: dict(map(json.loads, printed.splitlines())),
    ),
}

WORKLOADS = {
    **READERS,
    **WRITERS,
    **COMPOSED,
    **assorted.WORKLOADS,
    # In this order, the folds on a dict follow one another and share one copy of it.
    **dict(sorted(fold_workloads(), key=lambda item: item[1].kind == DICT)),
    **dict(key_workloads()),
    **tuned.WORKLOADS,
    **joins.WORKLOADS,
    **sorting.WORKLOADS,
    **COMMAND_LINE,
}
