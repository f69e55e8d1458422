"""MapReduce as a value: jobs that compose, and that return the same dict on every executor.

>>> from mrpipe import folds, mapreducer
>>> count = mapreducer(lambda _, line: [(word, 1) for word in line.split()], folds.sum)
>>> count({1: "to be or", 2: "not to be"})
{'to': 2, 'be': 2, 'or': 1, 'not': 1}
"""

import importlib
from typing import TYPE_CHECKING, Any

from mrpipe import folds
from mrpipe.combinators import (
    cogroup,
    fanout,
    filter_items,
    iterate,
    map_values,
    mapper,
    mapreduce,
    mapreducer,
    pipeline,
)
from mrpipe.engine.context import increment, per_worker
from mrpipe.engine.executor import Executor
from mrpipe.engine.progress import Progress
from mrpipe.engine.stats import Run
from mrpipe.errors import (
    DuplicateKeyError,
    InvalidKeyError,
    LostBlockError,
    MrpipeError,
    NotConvergedError,
    ParseError,
    ReadError,
    RuleError,
    SerializationError,
    StoreError,
    TaskError,
    UsageError,
    WorkerError,
    WriteError,
)
from mrpipe.executors.sequential import Sequential
from mrpipe.fold import Fold
from mrpipe.io.source import Source
from mrpipe.jobs import Job

if TYPE_CHECKING:
    from mrpipe.engine.memcached import Memcached
    from mrpipe.executors.dask import Dask
    from mrpipe.executors.pool import Pool
    from mrpipe.executors.processes import Processes
    from mrpipe.executors.strict import Testing
    from mrpipe.executors.threaded import Threaded
    from mrpipe.io.csv import read_csv
    from mrpipe.io.exports import to_csv, to_jsonl, to_parquet
    from mrpipe.io.jsonl import read_jsonl
    from mrpipe.io.parquet import read_parquet
    from mrpipe.io.pickles import read_pickle, to_pickle
    from mrpipe.io.text import read_files, read_text
    from mrpipe.tracing import trace

# These load on first use, so that `import mrpipe` stays quick, in each worker too.
_LAZY = {
    "engine.memcached": ["Memcached"],
    "executors.dask": ["Dask"],
    "executors.pool": ["Pool"],
    "executors.processes": ["Processes"],
    "executors.strict": ["Testing"],
    "executors.threaded": ["Threaded"],
    "io.csv": ["read_csv"],
    "io.exports": ["to_csv", "to_jsonl", "to_parquet"],
    "io.jsonl": ["read_jsonl"],
    "io.parquet": ["read_parquet"],
    "io.pickles": ["read_pickle", "to_pickle"],
    "io.text": ["read_files", "read_text"],
    "tracing": ["trace"],
}

__all__ = [
    "Dask", "DuplicateKeyError", "Executor", "Fold", "InvalidKeyError", "Job", "LostBlockError",
    "Memcached", "MrpipeError", "NotConvergedError", "ParseError", "Pool", "Processes", "Progress",
    "ReadError", "RuleError", "Run", "Sequential", "SerializationError", "Source", "StoreError",
    "TaskError", "Testing", "Threaded", "UsageError", "WorkerError", "WriteError", "cogroup",
    "fanout", "filter_items", "folds", "increment", "iterate", "map_values", "mapper", "mapreduce",
    "mapreducer", "per_worker", "pipeline", "read_csv", "read_files", "read_jsonl", "read_parquet",
    "read_pickle", "read_text", "to_csv", "to_jsonl", "to_parquet", "to_pickle", "trace",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # Or a type checker would take any misspelt name.

    def __getattr__(name: str) -> Any:
        if name == "testing":
            return importlib.import_module("mrpipe.testing")
        for module, names in _LAZY.items():
            if name in names:
                value = globals()[name] = getattr(importlib.import_module(f"mrpipe.{module}"), name)
                return value
        raise AttributeError(f"module 'mrpipe' has no attribute {name!r}")
