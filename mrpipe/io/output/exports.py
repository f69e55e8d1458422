"""Results for other tools: JSON lines, CSV and Parquet."""

from __future__ import annotations

from mrpipe.extras import require
from mrpipe.io.files.places import PathLike, place
from mrpipe.io.output.csv import CsvFormat
from mrpipe.io.output.folder import FolderSink
from mrpipe.io.output.jsonl import JsonFormat
from mrpipe.io.output.parquet import ParquetFormat
from mrpipe.io.sink import Sink


def to_jsonl(folder: PathLike, *, overwrite: bool = False) -> Sink:
    """For `job.run(data, into=...)`: export each record as one JSON object.

    >>> to_jsonl("counts", overwrite=True)
    to_jsonl('counts', overwrite=True)
    """
    return FolderSink(JsonFormat("key"), place(folder), overwrite)


def to_csv(folder: PathLike, *, overwrite: bool = False) -> Sink:
    """For `job.run(data, into=...)`: export each record as a row that is safe in a spreadsheet.

    >>> to_csv("counts")
    to_csv('counts')
    """
    return FolderSink(CsvFormat("key"), place(folder), overwrite)


def to_parquet(folder: PathLike, *, overwrite: bool = False) -> Sink:
    """For `job.run(data, into=...)`: export the records as Parquet files that share one schema.

    >>> to_parquet("counts")
    to_parquet('counts')
    """
    require("pyarrow.parquet", "tables")
    return FolderSink(ParquetFormat("key"), place(folder), overwrite)
