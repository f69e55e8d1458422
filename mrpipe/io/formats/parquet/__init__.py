"""Parquet files. Arrow decodes them on the worker's own thread, without the GIL."""

from mrpipe.io.formats.parquet.reader import ParquetSource, read_parquet

__all__ = ["ParquetSource", "read_parquet"]
