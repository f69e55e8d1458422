"""How files become splits: large ones are cut into spans, and small ones share a split."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self, TypeVar

from mrpipe.errors import UsageError
from mrpipe.io.files.file import File
from mrpipe.io.files.paths import find, reach
from mrpipe.io.files.places import Place
from mrpipe.io.source import Reject, Source, Split, refuse
from mrpipe.text import counted, show

K = TypeVar("K")
V = TypeVar("V")

_SMALLEST_BATCH = 16 * 2**10


def default_split_bytes(total: int) -> int:
    """Small inputs are cut finely, and no split is large.

    >>> default_split_bytes(3), default_split_bytes(1600), default_split_bytes(10**12)
    (1, 100, 8388608)
    """
    return max(1, min(total // 16, 8 * 2**20))


@dataclass(frozen=True)
class Span:
    """The records of a file whose positions are from `start` up to `stop`, or to its end."""

    file: File
    size: int
    start: int = 0
    stop: int | None = None


@dataclass(frozen=True, repr=False)
class FileSource(Source[K, V]):
    """A source whose format says how to cut one file, and how to read a span of it.

    `grain` is the bytes of a file that make one batch. It follows from the files' sizes alone.
    """

    places: tuple[Place, ...]
    split_bytes: int | None = field(default=None, kw_only=True)
    as_: str | None = field(default=None, kw_only=True)

    reader = ""

    def __post_init__(self) -> None:
        size = self.split_bytes
        if size is not None and (not hasattr(size, "__index__") or size < 1):
            raise UsageError(f"split_bytes must be a whole number above 0, not {show(size)}.")

    def __repr__(self) -> str:
        names = [place.name for place in self.places]
        call = f"{self.reader}({show(names[0] if len(names) == 1 else names)})"
        return f"{call}.batches({self.as_!r})" if self.as_ else call

    @abstractmethod
    def read(self, span: Span, grain: int, reject: Reject) -> Iterable[tuple[Any, Any]]:
        """The span's records, or its batches."""

    def cut(self, file: File, size: int, grain: int) -> Iterable[Span]:
        """Divide an uncompressed file into spans of about `size` bytes, but no batch in two."""
        return [Span(file, file.size)]

    def locate(self, file: File, key: Any) -> str:
        """Where a person finds the record that has this key."""
        return str(file)

    def files(self) -> Sequence[str]:
        return reach(self.places)

    def splits(self) -> Sequence[Split]:
        files = find(self.places)
        size = self.split_bytes or default_split_bytes(sum(file.size for file in files))
        grain = _grain(files)
        spans = chain.from_iterable(
            [Span(file, file.size)]
            if file.codec or file.size <= size
            else self.cut(file, size, grain)
            for file in files
        )
        # A split must not carry the list of every path.
        bare = replace(self, places=())
        # A batch gives few pairs, so finer splits cost little, and let workers finish together.
        shared = size // 4 if self.as_ and not self.split_bytes else size
        return [Spans(bare, group, grain) for group in pack(spans, shared)]

    def __iter__(self) -> Iterator[tuple[K, V]]:
        # Uncut, so that a preview never waits for a plan.
        files = find(self.places)
        return iter(Spans(self, [Span(f, f.size) for f in files], _grain(files)).read(refuse))

    def _batched(self, as_: str) -> Self:
        if as_ not in ("arrow", "pandas"):
            raise UsageError(f"batches() takes 'arrow' or 'pandas', not {show(as_)}.")
        return replace(self, as_=as_)


def _grain(files: Sequence[File]) -> int:
    return max(_SMALLEST_BATCH, default_split_bytes(sum(file.size for file in files)))


def pack(spans: Iterable[Span], size: int) -> Iterator[list[Span]]:
    """Runs of consecutive spans, of at most `size` bytes unless one span is larger."""
    group: list[Span] = []
    filled = 0
    for span in spans:
        if group and filled + span.size > size:
            yield group
            group, filled = [], 0
        group.append(span)
        filled += span.size
    if group:
        yield group


class Spans(Split):
    """Consecutive spans, which one worker reads."""

    def __init__(self, source: FileSource[Any, Any], spans: Sequence[Span], grain: int) -> None:
        self.source, self.spans, self.grain = source, spans, grain
        self.size = sum(span.size for span in spans)

    def __str__(self) -> str:
        first, last = self.spans[0], self.spans[-1]
        others = len({span.file.name for span in self.spans}) - 1
        text = f"{first.file} from position {first.start:,}" if first.start else str(first.file)
        if others:
            return f"{text} and {counted(others, 'more file')}"
        return text if last.stop is None else f"{text} up to position {last.stop:,}"

    def read(self, reject: Reject) -> Iterable[tuple[Any, Any]]:
        return chain.from_iterable(self.source.read(s, self.grain, reject) for s in self.spans)

    def locate(self, key: Any) -> str:
        name = key[0] if isinstance(key, tuple) else key
        for span in self.spans:
            if span.file.name == name:
                return self.source.locate(span.file, key)
        return str(self)
