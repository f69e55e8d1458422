"""A workload's form on PySpark, dask.bag and a hand-written pool.

Each is a context manager that gives `run(workload, data, folder)`. PySpark and dask.bag map a
partition at a time and then use their own operators for keys. With `loops`, each partition runs
the plain loop instead, as the pool's halves do, and only its states reach those operators. A count
with an `inline` form always runs so, as Spark's `countByValue` and dask's `frequencies` do.
"""

import io
import os
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from operator import itemgetter
from pathlib import Path

import cloudpickle
from toolz import identity

from benchmarks.inputs import listed, part
from benchmarks.plain import grouped


def _halves(items):
    return items[: len(items) // 2], items[len(items) // 2 :]


def _writer(workload, folder):
    """A function that writes one partition's rows."""
    pairs, format = workload.form.pairs, workload.output.format
    return lambda index, records: [format.save(pairs(records), part(folder, index, format))]


def _operators(form, loops):
    """A partition's pairs, the state of a key's first value, and the addition of a later one."""
    start, merge = form.accumulator.start, form.accumulator.merge
    if loops or form.inline:
        return (lambda records: form.states(records).items()), identity, merge
    if form.accumulator.loop is grouped:
        return form.pairs, start, lambda values, value: values.append(value) or values
    return form.pairs, start, merge if start is identity else lambda s, v: merge(s, start(v))


def _byte_ranges(path):
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(size // 2)
        file.readline()
        return (0, file.tell()), (file.tell(), size)


def _read_range(format, path, start, end):
    with open(path, "rb") as file:
        file.seek(start)
        return format.decode(io.TextIOWrapper(io.BytesIO(file.read(end - start)), "utf-8"))


def _call(pickled):
    work, index, read = pickle.loads(pickled)
    return work(index, read())


@contextmanager
def hand_written_pool(loops):
    """Each worker runs the plain loop on half the bytes, and the caller merges the two dicts."""

    def run(workload, data, folder):
        format, form, paths = workload.input.format, workload.form, listed(data)
        if len(paths) > 1 or format.load:
            halves = [partial(format.read, half) for half in _halves(paths)]
        else:
            halves = [partial(_read_range, format, *paths, *r) for r in _byte_ranges(*paths)]
        work = _writer(workload, folder) if workload.output else lambda _, r: dict(form.states(r))
        first, second = pool.map(_call, [cloudpickle.dumps((work, *h)) for h in enumerate(halves)])
        if workload.output:
            return folder
        merge = form.accumulator.merge
        for key, state in second.items():
            first[key] = merge(first[key], state) if key in first else state
        return form.finished(first)

    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        yield run


@contextmanager
def dask_bag(loops):
    """It uses `foldby`, also into lists, since `groupby` is several times slower."""
    import dask.bag

    def run(workload, data, folder):
        format, form, paths = workload.input.format, workload.form, listed(data)
        options = {"scheduler": "processes", "pool": pool, "chunksize": 1}
        if format.load:
            bag, read = dask.bag.from_sequence(paths, npartitions=2), format.read
        elif len(paths) > 1:
            bag, read = (
                dask.bag.read_text(paths, files_per_partition=len(paths) // 2),
                format.decode,
            )
        else:
            half = os.path.getsize(*paths) // 2 + 1
            bag, read = dask.bag.read_text(paths, blocksize=half), format.decode
        if workload.output:
            write = _writer(workload, folder)
            task = dask.delayed(lambda index, lines: write(index, read(lines)))
            dask.compute([task(*each) for each in enumerate(bag.to_delayed())], **options)
            return folder
        pairs, start, add = _operators(form, loops)

        def add_pair(state, pair):
            return start(pair[1]) if state is None else add(state, pair[1])

        bag = bag.map_partitions(lambda lines: pairs(read(lines)))
        states = bag.foldby(itemgetter(0), add_pair, None, form.accumulator.merge)
        return form.finished(dict(states.compute(**options)))

    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        yield run


@contextmanager
def pyspark(loops):
    """It uses RDDs, which run the same Python functions as the other contenders."""
    path = [str(Path(__file__).parent.parent), *filter(None, [os.getenv("PYTHONPATH")])]
    os.environ.update(
        PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1", PYTHONPATH=os.pathsep.join(path)
    )
    from pyspark import SparkConf, SparkContext

    def records(workload, data):
        if not workload.on_files:
            return spark.parallelize(list(data.items()), 2)
        format, paths = workload.input.format, listed(data)
        if format.load:
            return spark.parallelize(paths, 2).mapPartitions(format.read)
        return spark.textFile(",".join(paths), 2).coalesce(2).mapPartitions(format.decode)

    def run(workload, data, folder):
        rdd, form = records(workload, data), workload.form
        if workload.output:
            rdd.mapPartitionsWithIndex(_writer(workload, folder)).collect()
            return folder
        pairs, start, add = _operators(form, loops)
        for _ in range(form.rounds):
            rdd = rdd.mapPartitions(pairs).combineByKey(start, add, form.accumulator.merge, 2)
            if form.accumulator.finish is not identity:
                rdd = rdd.mapValues(form.accumulator.finish)
        return form.then(rdd.collectAsMap())

    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    }
    with SparkContext("local[2]", "benchmarks", conf=SparkConf().setAll(settings.items())) as spark:
        yield run
