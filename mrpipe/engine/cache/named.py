"""Files that a step may use without Python opening them, going by the paths that it holds.

No audit event tells that compiled code has read a file, or that `os.path.exists` has sought one.
So where a step's code names such a function, each of its texts is taken for a path that it may use.
"""

from __future__ import annotations

import fnmatch
import os
import re
import sys
import tempfile
from collections.abc import Collection, Iterable
from itertools import product, starmap
from pathlib import PurePath
from typing import NamedTuple

from mrpipe.code.fingerprint import Fingerprint
from mrpipe.code.texts import texts_in
from mrpipe.code.users_code import is_compiled, is_installed, package_of, users_modules

_PROBES = frozenset({
    "exists", "lexists", "isfile", "isdir", "is_file", "is_dir", "stat", "getsize", "getmtime",
})  # fmt: skip
_READERS = re.compile(r"read|load|open|scan|file|dataset|connect|sql|session|memory_map", re.I)
_WRITERS = re.compile(r"write|save|dump$|sink|mkdir|makedirs|to_(csv|parquet|json|feather|hdf)")
_IMPORTERS = frozenset({"import_module", "__import__", "spec_from_file_location"})
_IN_SQL = (
    re.compile(r"""['"]([^'"\n]+\.\w+)['"]"""),
    re.compile(r"\b(?:from|join)\s+(\w+\.\w+)", re.IGNORECASE),
)
_PATTERN = re.compile(r"\*.*\.\w+$")
_LONGEST_PATH = 1024


class Named(NamedTuple):
    """What one step may use unseen."""

    #: Whether its records may be such paths too.
    uses_paths: bool = False
    #: One that ends in a separator stands for all that is in that folder.
    paths: tuple[str, ...] = ()
    #: If it imports modules by computed names, those that are known to count already.
    modules: frozenset[str] | None = None


def named_by(found: Fingerprint, apart: Collection[str]) -> Named:
    """`apart` holds the absolute paths of the cache and of the run's input files.

    They and the folders around them do not count, even if they are among the step's settings.
    """
    modules = None if found.names.isdisjoint(_IMPORTERS) else found.modules
    if not _uses_paths(found):
        return Named(modules=modules)
    texts = texts_in(found.values)
    texts.update([path for text in texts for way in _IN_SQL for path in way.findall(text)])
    code = {vars(module).get("__file__") for module in (sys.modules["__main__"], *users_modules())}
    others = {*apart, *(os.path.abspath(path) for path in code if path)}
    around = {os.getcwd(), tempfile.gettempdir(), *map(os.path.dirname, others)}
    others.update(around, (str(above) for each in around for above in PurePath(each).parents))
    paths = {path for path in _spelled_by(texts) if os.path.abspath(path) not in others}
    paths -= {p for p in paths if is_pattern(p) and fnmatch.filter(apart, os.path.abspath(p))}
    if writes_files(found):  # A folder may be where its output goes.
        paths = {path for path in paths if _has_suffix(path) and not os.path.isdir(path)}
    marked = (os.path.join(path, "") if os.path.isdir(path) else path for path in sorted(paths))
    return Named(True, tuple(marked), modules)


def is_pattern(path: str) -> bool:
    """Whether it stands for the files that match it, as `data/*.csv` does."""
    return bool(_PATTERN.search(path))


def writes_files(found: Fingerprint) -> bool:
    return any(map(_WRITERS.search, found.names))


def _spelled_by(texts: Iterable[str]) -> list[str]:
    """Each text, and each name of a file in each folder, as in `Path(__file__).parent / "a.db"`."""
    paths = [os.path.expanduser(text) for text in texts if _may_be_a_path(text)]
    folders = {os.path.dirname(path) if path.endswith(".py") else path for path in paths}
    pairs = product(filter(os.path.isdir, folders), filter(_has_suffix, paths))
    return [*paths, *starmap(os.path.join, pairs)]


def _has_suffix(path: str) -> bool:
    return bool(os.path.splitext(path)[1])


def files_among(values: Iterable[object]) -> list[str]:
    """The paths of existing files that these values are or hold."""
    texts = (text for text in texts_in(values) if "." in text or os.sep in text)
    return sorted(filter(os.path.isfile, filter(_may_be_a_path, texts)))


def _uses_paths(found: Fingerprint) -> bool:
    """NumPy is compiled, but has Python open its files."""
    packages = filter(is_installed, set(map(package_of, found.modules)) - {"numpy"})
    reads = any(map(_READERS.search, found.names)) and any(map(is_compiled, packages))
    return reads or not found.names.isdisjoint(_PROBES)


def _may_be_a_path(text: str) -> bool:
    return len(text) < _LONGEST_PATH and text.isprintable() and any(map(str.isalnum, text))
