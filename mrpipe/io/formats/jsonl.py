"""JSON lines."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from mrpipe.io.files.lines import codec_name, lines
from mrpipe.io.files.paths import Paths, anchor
from mrpipe.io.files.spans import Span
from mrpipe.io.formats import tables
from mrpipe.io.formats.linewise import Chunk, Complain, LineSource, keeping, parsed
from mrpipe.text import show


class JsonSource(LineSource[Any]):
    reader = "read_jsonl"

    def chunks(self, span: Span, complain: Complain) -> Iterator[Chunk]:
        for chunk in lines(span.file, self.encoding, span.start, span.stop):
            yield from parsed(keeping(chunk, map(str.strip, chunk[1])), _decode, complain)

    def batch(self, values: list[Any]) -> Any:
        if not all(isinstance(value, dict) for value in values):
            raise ValueError("not every line is a JSON object")
        return tables.present(tables.table(values, tables.kind_of(values)), self.as_)


_raw_decode = json.JSONDecoder().raw_decode


def _decode(texts: Sequence[str]) -> list[Any]:
    values = []
    try:
        for text in texts:
            # `json.loads` spends half its time looking for spaces around the value.
            value, end = _raw_decode(text.lstrip())
            values.append(value if end == len(text) else json.loads(text))
    except json.JSONDecodeError as error:
        column = error.colno + len(text) - len(error.doc)
        raise ValueError(
            f"column {column}: {show(text)} is not JSON ({error.msg}). "
            "Each line must hold one whole value."
        ) from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"column 1: Python cannot decode this JSON ({error}).") from None
    return values


def read_jsonl(
    paths: Paths, *, encoding: str = "utf-8", split_bytes: int | None = None
) -> JsonSource:
    """Each line that is not blank, decoded as JSON, keyed by `(path, byte offset)`.

    >>> import fsspec
    >>> fsspec.filesystem("memory").pipe("a.jsonl", b'{"n": 1}')
    >>> read_jsonl("memory://a.jsonl").preview()
    {('memory://a.jsonl', 0): {'n': 1}}
    """
    return JsonSource(anchor(paths), codec_name(encoding), split_bytes=split_bytes)
