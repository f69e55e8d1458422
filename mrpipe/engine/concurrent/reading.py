"""The files that one call reads. Without `version=`, its answer holds until one changes."""

from __future__ import annotations

import os

from mrpipe.engine.cache.opened import Files, digest_of_path


class FilesRead:
    """Hears of what a call opens. A file that it also writes, such as a log, does not count."""

    def __init__(self) -> None:
        self._read: Files = {}
        self._written: set[str] = set()

    def note(self, event: str, path: str, flags: int) -> None:
        if event != "open":
            return
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._written.add(os.path.abspath(path))
        elif path not in self._read and not os.path.isdir(path):
            self._read[path] = digest_of_path(path)

    def files(self) -> Files:
        """Each path with the hash that it had when it was read. Temporary files are left out."""
        read = list(self._read.items())
        return {
            path: digest
            for path, digest in read
            if os.path.abspath(path) not in self._written
            and (digest == "absent" or os.path.exists(path))
        }
