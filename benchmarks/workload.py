"""What a workload is, and the names of the contenders and of the kinds of workload."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from toolz import identity

from benchmarks.inputs import Files, Format, listed, part
from benchmarks.plain import Form
from mrpipe import Source

LOOP, SEQUENTIAL, PROCESSES, THREADED = "plain loop", "Sequential", "Processes(2)", "Threaded(2)"
POOL, BAG, SPARK, DASK = "hand-written pool", "dask.bag", "PySpark", "Dask(workers=2)"
FILES, DICT, TUNED, TINY, OTHER = "files", "dict", "tuned", "tiny", "other"


class Output(NamedTuple):
    """Rows are written by mrpipe to `sink(folder)`, and by the others in `format`."""

    sink: Callable[..., Any]
    format: Format


class Workload(NamedTuple):
    """One job, as it is written with mrpipe and without.

    kind: selects its targets in `report.TARGETS`.
    input: `Files`, or a function from a count of records to data in memory.
    job: called as `job(source or data, executor=...)`.
    form: the peers are made from it, and so is the plain loop unless `loop` is given.
    loop: called with the files' records, or with the data.
    size: the count of records in the large input.
    output: where the result is written. The form or loop then gives rows.
    answer: makes any contender's result comparable. It is not timed.
    tolerance: the relative error allowed in a number.
    others: further contenders by name, each called with the folder or the data.
    """

    kind: str
    input: Callable[..., Any]
    job: Callable[..., Any]
    form: Form | None = None
    loop: Callable[..., Any] | None = None
    size: int = 400_000
    output: Output | None = None
    answer: Callable[..., Any] = identity
    tolerance: float = 1e-9
    others: Mapping[str, Callable[..., Any]] = {}

    @property
    def on_files(self):
        return isinstance(self.input, Files)

    def with_mrpipe(self, executor, data, folder):
        source = self.input.source(data) if self.on_files else data
        if self.output:
            return self.job.run(source, executor=executor, into=self.output.sink(folder)).result
        return self.job(source, executor=executor)

    def with_loop(self, data, folder):
        records = self.input.format.read(listed(data)) if self.on_files else data
        result = (self.loop or self.form)(records)
        if self.output:
            self.output.format.save(result, part(folder, 0, self.output.format))
            return folder
        return result

    def comparable(self, result):
        if isinstance(result, Source):
            result = [row for _, row in result]
        elif self.output:
            result = list(self.output.format.read(listed(result)))
        return self.answer(result)

    def agrees(self, contender, expected, result):
        """mrpipe must also give the loop's order of keys, which the peers do not promise."""
        ordered = contender in (SEQUENTIAL, PROCESSES, THREADED, DASK)
        if ordered and isinstance(expected, dict) and list(expected) != list(result):
            return False
        return close(expected, result, self.tolerance)


def close(a, b, tolerance):
    """Equal but for rounding, since a loop's sum of floats depends on their order."""
    if a == b:
        return True
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(close(a[key], b[key], tolerance) for key in a)
    if isinstance(a, tuple | list) and type(a) is type(b):
        return len(a) == len(b) and all(close(x, y, tolerance) for x, y in zip(a, b))
    numbers = isinstance(a, int | float) and isinstance(b, int | float)
    return numbers and math.isclose(a, b, rel_tol=tolerance, abs_tol=1e-7)
