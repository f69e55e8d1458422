"""Public data sets give their published answers."""

import json
import math
from decimal import Decimal
from fractions import Fraction

import pyarrow.parquet as pq
import pytest

from mrpipe import Sequential, folds, mapper, mapreducer, read_csv, read_parquet, read_text
from tests.shared import shared_data

identity = mapper(lambda key, value: [(key, value)])
unbatch = mapper(lambda key, table: [((key, n), row) for n, row in enumerate(table.to_pylist())])


@pytest.fixture(params=["Sequential", "Processes"])
def executor(request):
    return Sequential() if request.param == "Sequential" else request.getfixturevalue("processes")


def files(name, pattern):
    found = sorted(shared_data(name).glob(pattern))
    assert len(found) > 10
    return found


def one_decimal(number):
    return f"{math.floor(Fraction(number) * 10 + Fraction(1, 2)) / 10:.1f}"


def test_the_one_billion_row_challenge_samples(executor):
    summary = folds.together(low=folds.min, total=folds.sum, n=folds.count, high=folds.max)
    job = mapreducer(lambda _, row: [(row["station"], row["heat"])], summary)
    cells = mapper(lambda key, line: [(key, line.split(";"))])
    as_row = mapper(lambda key, pair: [(key, {"station": pair[0], "heat": Decimal(pair[1])})])
    for path in files("1brc", "*.txt"):
        table = read_csv(path, {"station": str, "heat": Decimal}, header=["station", "heat"])
        result = job(table, executor=executor)
        assert result == (cells | as_row | job)(read_text(path), executor=executor)
        stations = [
            f"{name}={s['low']}/{one_decimal(Fraction(s['total']) / s['n'])}/{s['high']}"
            for name, s in sorted(result.items(), key=lambda item: item[0].encode("utf-16-be"))
        ]
        published = path.with_suffix(".out").read_text("utf-8").strip()
        assert f"{{{', '.join(stations)}}}" == published, path.name


def test_csv_spectrum(executor):
    for path in files("csv-spectrum", "*.csv"):
        published = json.loads(path.with_suffix(".json").read_bytes())
        for job, source in (identity, read_csv(path)), (unbatch, read_csv(path).batches()):
            assert list(job(source, executor=executor).values()) == published, path.name


def test_parquet_testing(executor):
    for path in files("parquet-testing", "*.parquet"):
        published = repr(pq.read_table(path, coerce_int96_timestamp_unit="us").to_pylist())
        for job, source in (identity, read_parquet(path)), (unbatch, read_parquet(path).batches()):
            assert repr(list(job(source, executor=executor).values())) == published, path.name
        assert sum(len(f) for _, f in read_parquet(path).batches("pandas")) == len(
            pq.read_table(path)
        )
