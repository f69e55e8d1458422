"""From the `paths` that a user gives to the files that they stand for."""

from __future__ import annotations

import errno
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Any, TypeAlias

from mrpipe.io.files import manifest
from mrpipe.io.files.compression import codec_of
from mrpipe.io.files.file import File, members
from mrpipe.io.files.places import PathLike, Place, StorageOptions, place
from mrpipe.text import printable

Paths: TypeAlias = "PathLike | Iterable[PathLike]"


# Other tools' bookkeeping. Not every name with an underscore is: `__init__.py` is data.
_CLUTTER = re.compile(
    r"\..*|_SUCCESS|_temporary|_(common_)?metadata|_(started|committed)_\d+|__MACOSX|__pycache__"
    rf"|Thumbs\.db|desktop\.ini|{re.escape(manifest.MANIFEST)}"
)


def anchor(paths: Paths, storage_options: StorageOptions = None) -> tuple[Place, ...]:
    """Fix what `paths` mean, whatever the working directory becomes, and check that they match."""
    many = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
    given: Any = paths if many else [paths]
    places = tuple(place(path, storage_options) for path in given)
    if not places:
        raise FileNotFoundError(errno.ENOENT, "The list of paths to read is empty")
    find(places, None)
    return places


def find(places: Sequence[Place], compression: str | None = "infer") -> list[File]:
    """The files that are there now, in reading order."""
    files = (
        replace(file, codec=codec_of(file.place, compression))
        for given in places
        for file in _find(given)
    )
    return [member for file in files for member in members(file, _clutter_in)]


def reach(places: Sequence[Place]) -> list[str]:
    """Every file that would be read, and every folder that would be searched."""
    return [found.url for given in places for top in _tops(given) for found in _tree(top)]


def _tops(given: Place) -> list[Place]:
    if given.exists():
        return [given]
    # A glob passes over clutter and what is in it, unless it asks for it, as `.*` does.
    asked = _clutter_in(given.path)
    return [
        found
        for found in given.matches()
        if manifest.DRAFTS not in found.path
        and all(
            name in asked or any(fnmatchcase(name, pattern) for pattern in asked)
            for name in _clutter_in(found.path)
        )
    ]


def _clutter_in(path: str) -> list[str]:
    return [name for name in PurePath(path).parts if name != ".." and _CLUTTER.fullmatch(name)]


def _entries(folder: Place) -> list[Place]:
    return [folder / name for name in folder.children() if not _CLUTTER.fullmatch(name)]


def _tree(top: Place) -> Iterator[Place]:
    yield top
    if top.size() is None:
        for entry in _entries(top):
            yield from _tree(entry)


def _find(given: Place) -> Iterable[File]:
    tops = _tops(given)
    for folder in {top.parent for top in tops if manifest.PART.fullmatch(top.basename)}:
        if tops == [given]:
            manifest.refuse_unfinished(folder)
        else:
            manifest.verified(folder)
    # `**` matches a folder and also what is in it.
    files = {file.place.path: file for top in tops for file in _walk(top)}
    if not files:
        if given.parent.exists():
            manifest.refuse_unfinished(given.parent)
        where = "" if given.url == given.name else f" (looked for {printable(given.url)})"
        raise FileNotFoundError(errno.ENOENT, f"No file matches this path{where}", given.name)
    return files.values()


def _walk(top: Place) -> Iterator[File]:
    size = top.size()
    if size is not None:
        yield File(top.name, top, size)
    elif result := manifest.verified(top):
        for part in result["parts"]:
            yield from _walk(top / part["name"])
    else:
        for entry in _entries(top):
            yield from _walk(entry)
