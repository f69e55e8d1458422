"""All-or-nothing output to a folder.

Workers write into a hidden draft folder, each attempt under a name of its own. The commit moves the
old manifest and parts out, then the new parts in, and the new manifest last. In between, the folder
has drafts and no manifest, which is how readers know that it is unfinished.
"""

from __future__ import annotations

import json
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from mrpipe.errors import ReadError, WriteError
from mrpipe.io.files import manifest
from mrpipe.io.files.manifest import DRAFTS, MANIFEST
from mrpipe.io.files.places import Place, Remote
from mrpipe.io.output.format import Format
from mrpipe.io.output.parts import PartWriter, explained
from mrpipe.io.sink import Batch, Draft, Sink
from mrpipe.io.source import Source
from mrpipe.text import show


@dataclass(frozen=True, repr=False)
class FolderSink(Sink):
    """A format, and the folder to write it in."""

    format: Format
    folder: Place
    overwrite: bool

    @property
    def name(self) -> str:
        return self.format.name

    def __repr__(self) -> str:
        option = ", overwrite=True" if self.overwrite else ""
        return f"to_{self.name}({show(self.folder.name)}{option})"

    def open(self) -> Draft:
        folder = self.folder
        # fsspec would move and remove whatever else matches it.
        if isinstance(folder, Remote) and not set("*?[").isdisjoint(folder.path):
            raise WriteError(f"The URL {folder} would be taken for a glob. Leave out *, ? and [.")
        if folder.exists() and folder.size() is not None:
            raise WriteError(f"{folder} is a file. A result is a folder of parts: name a folder.")
        if folder.exists() and folder.children() and not self.overwrite:
            raise WriteError(
                f"{folder} is not empty. Name another folder, or pass overwrite=True to replace "
                "the result in it."
            )
        absent = tuple(takewhile(lambda above: not above.exists(), _lineage(folder)))
        draft = FolderDraft(self, secrets.token_hex(8), absent, (folder / DRAFTS).exists())
        draft.begin()
        return draft


@dataclass
class FolderDraft(Draft):
    """`made` are the folders that it created. `abandoned` says that a killed run was here first."""

    sink: FolderSink
    token: str
    made: tuple[Place, ...]
    abandoned: bool

    def __post_init__(self) -> None:
        self.folder = self.sink.folder
        self.staging = self.folder / DRAFTS / self.token
        self.parts = PartWriter(self.sink.format, self.staging, self.folder)

    def begin(self) -> None:
        self._old_files()
        try:
            with explained(self.folder):
                self.folder.fs.makedirs(self.staging.path, exist_ok=True)
                # An object store has no empty folders.
                self.folder.fs.touch((self.staging / "begun").path)
        except BaseException:
            self.discard()
            raise

    def protect(self, source: Source[Any, Any]) -> None:
        if _holds_any(self.folder, source.files()):
            raise WriteError(
                f"This run reads {self.folder} or files in it, so it cannot write there. "
                "Name a folder outside the input."
            )

    def write(self, index: int, batches: Iterable[Batch]) -> Any:
        return self.parts.write(batches)

    def revisions(self, receipts: Sequence[Any]) -> dict[int, Callable[[], Any]]:
        return self.parts.revisions(receipts)

    def commit(self, receipts: Sequence[Any]) -> Source[Any, Any]:
        # Other tools cannot read a folder that has no files.
        files = [file for receipt in receipts for file in receipt] or self.parts.merge([])
        parts = [
            {"name": f"part-{number:05}.{self.sink.name}", **file.facts}
            for number, file in enumerate(files)
        ]
        with self.parts.creating("manifest") as stream:
            listing = {"version": manifest.VERSION, "format": self.sink.name, "parts": parts}
            stream.write(json.dumps(listing).encode() + b"\n")
        # Not within the staging folder, so that `discard` can never remove an old result.
        attic = self.folder / DRAFTS / f"{self.token}-old"
        moves = [(self.folder / name, attic / name) for name in self._old_files()]
        moves += [(self.staging / f.name, self.folder / p["name"]) for f, p in zip(files, parts)]
        moves += [(self.staging / "manifest", self.folder / MANIFEST)]
        with explained(self.folder):
            self.folder.fs.makedirs(attic.path, exist_ok=True)
            _move_all(moves)
        _remove_tree(self.folder / DRAFTS)
        return self.sink.format.source(self.folder)

    def discard(self) -> None:
        _remove_tree(self.staging)
        drafts = self.folder / DRAFTS
        for folder in drafts / f"{self.token}-old", drafts, *self.made:
            with suppress(OSError):
                self.folder.fs.rmdir(folder.path)

    def _old_files(self) -> list[str]:
        """The names of the result that is to be replaced, its manifest first."""
        names = self.folder.children() if self.folder.exists() else []
        parts = [name for name in names if manifest.PART.fullmatch(name)]
        if MANIFEST not in names:
            ours, listing = set(parts if self.abandoned else []), []
        elif not self.sink.overwrite:
            raise WriteError(f"Another run has written {self.folder}. Name another folder.")
        else:
            try:
                ours = {part["name"] for part in manifest.load(self.folder)["parts"]}
            except ReadError as error:
                raise WriteError(f"Cannot tell which files to replace. {error}") from None
            listing = [MANIFEST]
        if foreign := [name for name in parts if name not in ours]:
            raise WriteError(
                f"{self.folder / foreign[0]} is named like a part, but mrpipe did not write it, "
                "and will not delete it. Move it, or name another folder."
            )
        return listing + parts


def _lineage(start: Place) -> Iterator[Place]:
    yield start
    if start.parent.path != start.path:
        yield from _lineage(start.parent)


def _holds_any(folder: Place, inputs: Sequence[str]) -> bool:
    """Whether any of these paths and URLs is the folder or lies in it, under any spelling."""
    home = folder.url.removeprefix("file://")
    if "://" in home:
        return any(f"{url}/".startswith(f"{home.rstrip('/')}/") for url in inputs)
    paths = [path for url in inputs if "://" not in (path := url.removeprefix("file://"))]
    # A link counts both where it is and where it leads.
    paths += [os.path.dirname(path) for path in paths if os.path.islink(path)]
    real = [Place("", os.path.realpath(path)) for path in paths]
    above = {found.path for start in real for found in _lineage(start)}
    # Names are not enough where letter case does not count.
    return any(os.path.exists(path) and os.path.samefile(path, home) for path in above)


def _move_all(moves: Sequence[tuple[Place, Place]]) -> None:
    """Make every move, or none."""
    begun = []
    try:
        for origin, target in moves:
            begun.append((origin, target))
            origin.fs.mv(origin.path, target.path)
    except BaseException:
        for origin, target in reversed(begun):
            if target.exists() and not origin.exists():
                origin.fs.mv(target.path, origin.path)
        raise


def _remove_tree(folder: Place) -> None:
    # A task that is being cancelled may add a file while the folder is emptied.
    for _ in range(3):
        with suppress(OSError):
            if folder.exists():
                folder.fs.rm(folder.path, recursive=True)
