"""The public writers: a result for a later job, or an export for other tools."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mrpipe.errors import UsageError, WriteError
from mrpipe.extras import require
from mrpipe.io.files.compression import codec_of
from mrpipe.io.files.places import PathLike, Place, StorageOptions, place
from mrpipe.io.formats.pickles import PickleFormat
from mrpipe.io.output.csv import CsvFormat
from mrpipe.io.output.draft import Output
from mrpipe.io.output.folder import FolderDraft
from mrpipe.io.output.format import Format
from mrpipe.io.output.jsonl import JsonFormat
from mrpipe.io.output.parquet import ParquetFormat, page_codec
from mrpipe.io.output.rows import checked_key
from mrpipe.io.output.single import FileDraft
from mrpipe.io.sink import Sink

_DEFAULTS = {"key": "key", "single": False, "overwrite": False, "compression": "infer"}


def to_pickle(
    folder: PathLike,
    *,
    overwrite: bool = False,
    compression: str | None = "infer",
    storage_options: StorageOptions = None,
) -> Sink:
    """For `job.run(data, into=...)`: store the result exactly, for `read_pickle`.

    >>> to_pickle("counts", compression="zstd")
    to_pickle('counts', compression='zstd')
    """
    target = place(folder, storage_options)
    codec = _codec(target, compression)
    return _output(PickleFormat(), target, codec, overwrite=overwrite, compression=compression)


def to_jsonl(
    folder: PathLike,
    *,
    key: str | Sequence[str] | None = "key",
    single: bool = False,
    overwrite: bool = False,
    compression: str | None = "infer",
    storage_options: StorageOptions = None,
) -> Sink:
    """For `job.run(data, into=...)`: export each record as one JSON object.

    `key` names the key's field, or a field for each part of a tuple. `None` leaves the key out.
    With `single=True`, the path names one file instead of a folder of parts.

    >>> to_jsonl("counts", key="word", overwrite=True)
    to_jsonl('counts', key='word', overwrite=True)
    """
    target = place(folder, storage_options)
    options = {"key": key, "single": single, "overwrite": overwrite, "compression": compression}
    return _output(JsonFormat(checked_key(key)), target, _codec(target, compression), **options)


def to_csv(
    folder: PathLike,
    *,
    key: str | Sequence[str] | None = "key",
    single: bool = False,
    overwrite: bool = False,
    compression: str | None = "infer",
    storage_options: StorageOptions = None,
) -> Sink:
    """For `job.run(data, into=...)`: export each record as a row that is safe in a spreadsheet.

    The options are those of `to_jsonl`.

    >>> to_csv("counts.csv.gz", single=True)
    to_csv('counts.csv.gz', single=True)
    """
    target = place(folder, storage_options)
    options = {"key": key, "single": single, "overwrite": overwrite, "compression": compression}
    return _output(CsvFormat(checked_key(key)), target, _codec(target, compression), **options)


def to_parquet(
    folder: PathLike,
    *,
    key: str | Sequence[str] | None = "key",
    single: bool = False,
    overwrite: bool = False,
    compression: str | None = "infer",
    storage_options: StorageOptions = None,
) -> Sink:
    """For `job.run(data, into=...)`: export the records as Parquet files that share one schema.

    The options are those of `to_jsonl`, but `compression` is applied inside the files.

    >>> to_parquet("counts")
    to_parquet('counts')
    """
    require("pyarrow.parquet", "tables")
    target = place(folder, storage_options)
    if single and codec_of(target, "infer", WriteError):
        raise UsageError(
            f"{target} is named as a compressed file, but Parquet compresses its own contents. "
            "End the name with .parquet, and pass compression=."
        )
    options = {"key": key, "single": single, "overwrite": overwrite, "compression": compression}
    return _output(
        ParquetFormat(checked_key(key), page_codec(compression)), target, None, **options
    )


def _codec(target: Place, compression: str | None) -> str | None:
    codec = codec_of(target, compression, WriteError)
    if codec == "zip":
        raise UsageError("Zip archives can be read but not written. Use compression='gzip'.")
    return codec


def _output(format_: Format, target: Place, codec: str | None, **options: Any) -> Output:
    layout = FileDraft if options.get("single") else FolderDraft
    changed = tuple((name, value) for name, value in options.items() if value != _DEFAULTS[name])
    return Output(format_, target, options["overwrite"], codec, layout, changed)
