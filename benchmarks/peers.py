"""The same workloads on dask.bag and PySpark, each in the quickest idiom found for it."""

import math
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from operator import add, itemgetter


def flat_map(map):
    return lambda records: (pair for key, value in records for pair in map(key, value))


def _append(values, pair):
    values.append(pair[1])
    return values


def _extend(values, more):
    values.extend(more)
    return values


def with_bag(workload, data, **scheduler):
    """`foldby`, into lists where the reducer needs them: `groupby` is several times slower."""
    import dask.bag

    if isinstance(data, dict):
        bag = dask.bag.from_sequence(data.items(), npartitions=2)
    else:
        bag = dask.bag.read_text(data).map_partitions(enumerate)
    for round in range(workload.rounds):
        pairs = (bag.repartition(npartitions=2) if round else bag).map_partitions(
            flat_map(workload.map)
        )
        if workload.sums:
            bag = pairs.foldby(itemgetter(0), lambda total, pair: total + pair[1], 0, add, 0)
        else:
            groups = pairs.foldby(itemgetter(0), _append, list, _extend, list)
            bag = groups.starmap(lambda key, values: (key, workload.reduce(key, values)))
    return dict(bag.compute(**scheduler))


@contextmanager
def dask_bag():
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        options = {"scheduler": "processes", "pool": pool, "chunksize": 1}
        yield lambda workload, data: lambda: with_bag(workload, data, **options)


@contextmanager
def pyspark():
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    from pyspark import SparkConf, SparkContext

    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.driver.memory": "4g",
    }
    with SparkContext("local[2]", "benchmarks", conf=SparkConf().setAll(settings.items())) as spark:
        yield lambda workload, data: lambda: _with_spark(spark, workload, data)


def _with_spark(spark, workload, data):
    map, reduce = workload.map, workload.reduce
    if isinstance(data, dict):
        rdd = spark.parallelize(list(data.items()), 2)
    else:
        rdd = spark.textFile(",".join(data)).mapPartitions(enumerate)
    for _ in range(workload.rounds):
        pairs = rdd.mapPartitions(flat_map(map))
        if workload.sums:
            rdd = pairs.reduceByKey(add, 2)
        else:
            rdd = pairs.groupByKey(2).map(
                lambda group: (group[0], reduce(group[0], list(group[1])))
            )
    return rdd.collectAsMap()


def close(a, b):
    """Equal but for key order and the rounding of float sums, which the peers do not fix."""
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(close(value, b[key]) for key, value in a.items())
    if isinstance(a, tuple):
        return a == b or (len(a) == len(b) and all(map(close, a, b)))
    return a == b or (isinstance(a, float) and math.isclose(a, b))
