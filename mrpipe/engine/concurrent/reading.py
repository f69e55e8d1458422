"""The files that one call reads. Without `version=`, its answer holds until one changes."""

from __future__ import annotations

import os
from collections.abc import Iterable
from glob import glob

from mrpipe.code.fingerprint import Fingerprint
from mrpipe.engine.cache.named import files_among, is_pattern, named_by, writes_files
from mrpipe.engine.cache.opened import Files, digest_of_path

_LOGS = (".log", ".txt", ".csv", ".json", ".jsonl")


class FilesOfStep:
    """What all the calls of one step know about files."""

    def __init__(self, function: Fingerprint, folder: str) -> None:
        named = named_by(function, [folder])
        self.values_are_paths = named.uses_paths
        # Only paths that exist are stored, since any other text may be an API key. And a needless
        # miss costs money, so a plain word or a possible log is not taken for an input.
        logs = _LOGS if writes_files(function) else ()
        paths = (path for path in named.paths if _is_there(path) and not path.endswith(logs))
        self.named = [path for path in paths if {".", os.sep} & set(path.rstrip(os.sep))]
        #: Absolute paths that some call has changed.
        self.written: set[str] = set()


class FilesRead:
    """Hears of what a call opens. A file that it also writes, such as a log, does not count.

    Nothing tells whether a call writes to a database, a folder, or a file that it gives to other
    code. Such a file is taken to be written if it changes during a call.
    """

    def __init__(self, step: FilesOfStep, values: Iterable[object]) -> None:
        self._written = step.written
        self._read: Files = {}
        self._used: Files = {}
        for path in *step.named, *(files_among(values) if step.values_are_paths else ()):
            self._add(self._used, path)

    def note(self, event: str, path: str, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_CREAT):
            self._written.add(_whole(path))
        elif event == "tempfile.mkdtemp" or (event == "open" and os.path.isdir(path)):
            return
        else:
            self._add(self._used if event != "open" or flags & os.O_RDWR else self._read, path)

    def files(self) -> Files:
        """Each path with the hash that it had when it was read. Temporary files are left out."""
        for path, digest in list(self._used.items()):
            if _whole(path) not in self._written and digest_of_path(path) != digest:
                self._written.add(_whole(path))
        return {
            path: digest
            for path, digest in (self._used | self._read).items()
            if _whole(path) not in self._written and (digest == "absent" or _is_there(path))
        }

    def _add(self, files: Files, path: str) -> None:
        if path not in files and _whole(path) not in self._written:
            files[path] = digest_of_path(path)


def _is_there(path: str) -> bool:
    return os.path.exists(path) or (is_pattern(path) and bool(glob(path, recursive=True)))


def _whole(path: str) -> str:
    """An SQLite database and its log are one thing."""
    return os.path.abspath(path).removesuffix("-wal")
