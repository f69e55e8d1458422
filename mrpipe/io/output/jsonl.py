"""Writing JSON lines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mrpipe.io.files.places import Place
from mrpipe.io.formats.jsonl import JsonSource
from mrpipe.io.output.export import Export
from mrpipe.io.output.json_values import json_lines
from mrpipe.io.output.rows import rows
from mrpipe.io.source import Source


class JsonFormat(Export):
    """A chunk is some lines, as bytes. There is no schema."""

    name = "jsonl"
    has_columns = False

    def encode(self, keys: Sequence[Any], values: Sequence[Any], schema: None) -> tuple[None, Any]:
        return None, json_lines(rows(keys, values, self.key, spread=False)) or None

    def source(self, result: Place, codec: str | None) -> Source[Any, Any]:
        return JsonSource((result,), "utf-8", compression=codec)
