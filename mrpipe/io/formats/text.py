"""Lines and whole files."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mrpipe.io.files.lines import codec_name, decoding, lines
from mrpipe.io.files.paths import Paths, anchor
from mrpipe.io.files.spans import FileSource, Span
from mrpipe.io.formats.linewise import Chunk, Complain, LineSource
from mrpipe.io.source import Reject, Source


class TextSource(LineSource[str]):
    reader = "read_text"

    def chunks(self, span: Span, complain: Complain) -> Iterable[Chunk]:
        return lines(span.file, self.encoding, span.start, span.stop)

    def batches(self, as_: str = "arrow") -> Source[tuple[str, int], list[str]]:
        """Lists of lines, each under its first line's key."""
        return super().batches(as_)


def read_text(
    paths: Paths, *, encoding: str = "utf-8", split_bytes: int | None = None
) -> TextSource:
    """Each line without its ending, keyed by `(path, byte offset)`.

    >>> read_text(__file__).preview(1)  # doctest: +ELLIPSIS
    {('...text.py', 0): '...Lines and whole files...'}
    """
    return TextSource(anchor(paths), codec_name(encoding), split_bytes=split_bytes)


@dataclass(frozen=True, repr=False)
class WholeFileSource(FileSource[str, Any]):
    encoding: str | None

    reader = "read_files"

    def read(self, span: Span, reject: Reject) -> Iterator[tuple[Any, Any]]:
        with span.file.open() as stream:
            content: Any = stream.read()
            if self.encoding:
                # `bytes.decode` would guess the byte order of UTF-16 that has no BOM.
                decoder = codecs.getincrementaldecoder(self.encoding)()
                with decoding(span.file, stream, self.encoding):
                    content = decoder.decode(content, final=True).removeprefix("\ufeff")
        yield span.file.name, content


def read_files(paths: Paths, binary: bool = False, *, encoding: str = "utf-8") -> Source[str, Any]:
    """Each file whole, as text or as bytes, keyed by its path.

    >>> dict(read_files(__file__, binary=True))[__file__][3:8]
    b'Lines'
    """
    return WholeFileSource(anchor(paths), None if binary else codec_name(encoding))
