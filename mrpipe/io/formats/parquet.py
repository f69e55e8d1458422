"""Parquet files. Arrow does the work, off the GIL and on the worker's own thread."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import Any

from mrpipe.errors import ReadError, UsageError
from mrpipe.extras import require
from mrpipe.io.files.file import File
from mrpipe.io.files.paths import Paths, anchor
from mrpipe.io.files.places import Remote
from mrpipe.io.files.spans import FileSource, Span, pack
from mrpipe.io.formats import tables
from mrpipe.io.source import Reject, Source, even_edges
from mrpipe.text import printable, show

_MOST_ROWS = 2**17
_MOST_BYTES = 64 * 2**20
# A row group is decoded from its start by each span that has a piece of it.
_MOST_PIECES = 16
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class _Group:
    """A row group, and how many rows each of its batches has."""

    index: int
    start: int
    stop: int
    step: int


@dataclass(frozen=True, repr=False)
class ParquetSource(FileSource[tuple[str, int], dict[str, Any]]):
    columns: tuple[str, ...] | None
    where: Any

    reader = "read_parquet"

    def batches(self, as_: str = "arrow") -> Source[tuple[str, int], Any]:
        """Blocks of rows as Arrow tables, or as `"pandas"` frames."""
        return self._batched(as_)

    def locate(self, file: File, key: Any) -> str:
        return f"{file}, row index {key[1]}"

    def cut(self, file: File) -> Iterator[Span]:
        size, grain = self.split_bytes or min(file.size // 16 + 1, 8 * 2**20), _grain(file)
        # Each span costs a reading of the footer, so small row groups share one.
        for run in pack(self._pieces(file, size, grain), size):
            yield Span(file, sum(span.size for span in run), run[0].start, run[-1].stop)

    def _pieces(self, file: File, size: int, grain: int) -> Iterator[Span]:
        with _opened(file) as (_, parquet):
            footer = parquet.metadata
        row_bytes = file.size / max(footer.num_rows, 1)
        for group in _groups(footer, file, grain):
            rows, step = group.stop - group.start, group.step if self.as_ else 1
            steps = -(-rows // step)
            pieces = min(int(rows * row_bytes / size) + 1, steps, _MOST_PIECES)
            edges = [min(group.start + n * step, group.stop) for n in even_edges(steps, pieces)]
            for start, stop in pairwise(edges):
                yield Span(file, int((stop - start) * row_bytes) + 1, start, stop)

    def read(self, span: Span, reject: Reject) -> Iterator[tuple[Any, Any]]:
        name, compute = span.file.name, require("pyarrow.compute", "tables")
        for start, table, mask in self._scan(span, _grain(span.file)):
            kept: Any = range(len(table)) if mask is None else compute.indices_nonzero(mask)
            if not len(kept):
                continue
            if mask is not None:
                table = compute.take(table, kept, boundscheck=False)
            if self.as_:
                yield (name, start + int(kept[0])), tables.present(table, self.as_)
                continue
            for at in range(0, len(table), _ROWS_AT_ONCE):
                some = kept[at : at + _ROWS_AT_ONCE]
                positions = map(start.__add__, some if mask is None else some.to_pylist())
                rows = _rows(span.file, table.slice(at, _ROWS_AT_ONCE))
                yield from zip(zip(repeat(name), positions), rows)

    def _scan(self, span: Span, grain: int) -> Iterator[tuple[int, Any, Any]]:
        """Each batch's first row index, its wanted columns, and the filter's mask."""
        with _opened(span.file) as (stream, parquet):
            schema = parquet.schema_arrow
            wanted = _existing(span.file, schema.names, self.columns or schema.names)
            groups = [
                group
                for group in _groups(parquet.metadata, span.file, grain)
                if group.stop > span.start and (span.stop is None or group.start < span.stop)
            ]
            tested = [] if self.where is None else _mentioned(self.where, schema)
            if self.where is not None and parquet.num_row_groups > 1:
                with _filtering(span.file):
                    groups = _prune(groups, stream, self.where, tested)
            needed = {*wanted, *(field.name for field in tested)}
            for group in groups:
                start, stop = max(group.start, span.start), span.stop or group.stop
                position = group.start
                for table in _batches(parquet, group, [n for n in schema.names if n in needed]):
                    first = max(position, start)
                    piece = table.slice(first - position, max(stop - first, 0))
                    if len(piece):
                        yield first, piece.select(wanted), self._mask(span.file, piece)
                    position += len(table)
                    if position >= stop:
                        break

    def _mask(self, file: File, table: Any) -> Any:
        if self.where is None:
            return None
        acero = require("pyarrow.acero", "tables")
        plan = [
            acero.Declaration("table_source", acero.TableSourceNodeOptions(table)),
            acero.Declaration("project", acero.ProjectNodeOptions([self.where])),
        ]
        with _filtering(file):
            mask = acero.Declaration.from_sequence(plan).to_table(use_threads=False)[0]
            if mask.type != "bool":
                raise TypeError(f"it gives {mask.type}, not true or false")
        return mask.combine_chunks()


def _grain(file: File) -> int:
    """How many of the file's bytes make one batch."""
    return max(16 * 2**10, min(file.size // 16, 8 * 2**20))


def _rows(file: File, table: Any) -> Any:
    try:
        return table.to_pylist()
    except (ValueError, OverflowError) as error:
        raise ReadError(
            f"{file} has a value that Python cannot hold: {printable(str(error))}. Leave its "
            "column out of columns=, or read it with .batches()."
        ) from error


@contextmanager
def _opened(file: File) -> Iterator[tuple[Any, Any]]:
    pa, pq = require("pyarrow", "tables"), require("pyarrow.parquet", "tables")
    with ExitStack() as stack:
        native = not file.codec and not isinstance(file.place, Remote)
        stream = stack.enter_context(pa.OSFile(file.place.path) if native else file.open())
        try:
            options = {"pre_buffer": False, "page_checksum_verification": True}
            yield stream, pq.ParquetFile(stream, buffer_size=2**20, **options)
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise ReadError(
                f"{file} is truncated, damaged or not Parquet: {printable(str(error))}"
            ) from error


@contextmanager
def _filtering(file: File) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, NotImplementedError) as error:
        cause = printable(" ".join(str(error).split())[:400])
        raise ReadError(f"{file}: where= does not fit its columns: {cause}") from error


def _groups(footer: Any, file: File, grain: int) -> Iterator[_Group]:
    most = min(grain * footer.num_rows // max(file.size, 1) + 1, _MOST_ROWS)
    start = 0
    for index in range(footer.num_row_groups):
        group = footer.row_group(index)
        if rows := group.num_rows:
            batches = max(-(-rows // most), group.total_byte_size // _MOST_BYTES)
            yield _Group(index, start, start + rows, -(-rows // batches))
        start += rows


def _batches(parquet: Any, group: _Group, names: list[str]) -> Iterator[Any]:
    """Tables of exactly `group.step` rows, and then the rest. Arrow's own may fall short."""
    pa = require("pyarrow", "tables")
    held = None
    for batch in parquet.iter_batches(group.step, [group.index], names, use_threads=False):
        table = pa.Table.from_batches([batch])
        held = pa.concat_tables([held, table]) if held else table
        if len(held) >= group.step:
            yield held.slice(0, group.step)
            held = held.slice(group.step)
    if held:
        yield held


def _existing(file: File, names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    counts = Counter(names)
    for name in wanted:
        if counts[name] != 1:
            raise ReadError(
                f"{file} has {counts[name] or 'no'} columns named {show(name)}. "
                f"Pick columns= from {show(tuple(names))}."
            )
    return list(wanted)


def _mentioned(where: Any, schema: Any) -> list[Any]:
    """The fields that a filter may use. Arrow does not say, but its text names them all."""
    text = str(where)
    return [field for field in schema if field.name in text or "FieldPath" in text]


def _prune(groups: list[_Group], stream: Any, where: Any, tested: list[Any]) -> list[_Group]:
    """The groups that statistics do not rule out. Those of floats overlook NaN."""
    if any(kind in str(field.type) for field in tested for kind in ("float", "double")):
        return groups
    fragment = require("pyarrow.dataset", "tables").ParquetFileFormat().make_fragment(stream)
    possible = {group.id for group in fragment.subset(where).row_groups}
    return [group for group in groups if group.index in possible]


def read_parquet(
    paths: Paths,
    columns: Iterable[str] | None = None,
    where: Any = None,
    *,
    split_bytes: int | None = None,
) -> ParquetSource:
    """Each row that passes the pyarrow filter `where`, as a dict, keyed by `(path, row index)`.

    >>> import pandas
    >>> pandas.DataFrame({"n": [5, 6, 7]}).to_parquet("memory://a.parquet")
    >>> read_parquet("memory://a.parquet", where=[("n", ">", 6)]).preview()
    {('memory://a.parquet', 2): {'n': 7}}
    """
    pq = require("pyarrow.parquet", "tables")
    try:
        expression = None if where is None else pq.filters_to_expression(where)
    except (ValueError, TypeError, LookupError) as error:
        raise UsageError(
            "where= takes a pyarrow filter, such as pyarrow.compute.field('n') > 0 or "
            f"[('n', '>', 0)], not {show(where)}."
        ) from error
    names = None if columns is None else tables.distinct_names(columns, "columns")
    return ParquetSource(anchor(paths), names, expression, split_bytes=split_bytes)
