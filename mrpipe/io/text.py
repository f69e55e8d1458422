"""Lines, whole files and JSON lines."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mrpipe.io.lines import codec_name, lines, undecodable
from mrpipe.io.linewise import Chunk, Complain, LineSource
from mrpipe.io.paths import Paths, anchor
from mrpipe.io.source import Reject, Source
from mrpipe.io.spans import FileSource, Span


class TextSource(LineSource[str]):
    reader = "read_text"

    def chunks(self, span: Span, complain: Complain) -> Iterable[Chunk]:
        return lines(span.file, self.encoding, span.start, span.stop)

    def batches(self, as_: str = "arrow") -> Source[tuple[str, int], list[str]]:
        """Lists of lines, each under its first line's key."""
        batched: Source[Any, Any] = self._batched(as_)
        return batched


def read_text(
    paths: Paths, *, encoding: str = "utf-8", split_bytes: int | None = None
) -> TextSource:
    """Each line without its ending, keyed by `(path, byte offset)`.

    >>> read_text(__file__).preview(1)  # doctest: +ELLIPSIS
    {('...text.py', 0): '...Lines, whole files and JSON lines...'}
    """
    return TextSource(anchor(paths), codec_name(encoding), split_bytes=split_bytes)


@dataclass(frozen=True, repr=False)
class WholeFileSource(FileSource[str, Any]):
    encoding: str | None

    reader = "read_files"

    def read(self, span: Span, grain: int, reject: Reject) -> Iterator[tuple[Any, Any]]:
        with span.file.open() as stream:
            content: bytes | str = stream.read()
        if self.encoding and isinstance(content, bytes):
            try:
                content = content.decode(self.encoding).removeprefix("\ufeff")
            except UnicodeDecodeError as error:
                raise undecodable(span.file, f"byte {error.start}", self.encoding) from None
        yield span.file.name, content


def read_files(paths: Paths, binary: bool = False, *, encoding: str = "utf-8") -> Source[str, Any]:
    """Each file whole, as text or as bytes, keyed by its path.

    >>> dict(read_files(__file__, binary=True))[__file__][3:8]
    b'Lines'
    """
    return WholeFileSource(anchor(paths), None if binary else codec_name(encoding))
