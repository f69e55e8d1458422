"""The few things that a store does with files, on a local disk or through fsspec."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # Every run may spill, and one on a dict should not load the code for files.
    from mrpipe.io.files.places import Place


class LocalDisk:
    """It does without fsspec, which is slow to import."""

    def make_folder(self, path: str) -> None:
        """For this user alone, unless its parent is set up for a group to share (`chmod g+ws`)."""
        os.mkdir(path, 0o700)
        parent = os.stat(os.path.dirname(path)).st_mode
        if parent & stat.S_ISGID and parent & stat.S_IWGRP:
            os.chmod(path, stat.S_ISGID | 0o770)

    def write(self, path: str, pieces: Sequence[bytes]) -> None:
        with open(path, "wb") as file:
            file.writelines(pieces)

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        with open(path, "rb") as file:
            file.seek(start)
            return file.read(-1 if stop is None else stop - start)

    def names_in(self, path: str) -> list[str]:
        return os.listdir(path)

    def remove(self, path: str) -> None:
        with suppress(OSError):
            os.unlink(path)

    def remove_folder(self, path: str) -> None:
        shutil.rmtree(path, ignore_errors=True)


class PrivateDisk(LocalDisk):
    """Makes folders that only this user can enter, wherever they are."""

    def make_folder(self, path: str) -> None:
        with suppress(FileExistsError):  # Another task of the run was first.
            os.mkdir(path, 0o700)


@dataclass(frozen=True)
class RemoteDisk:
    store: Place

    @property
    def fs(self) -> Any:
        return self.store.fs

    def make_folder(self, path: str) -> None:
        replace(self.store, path=path).make_folder()

    def write(self, path: str, pieces: Sequence[bytes]) -> None:
        self.fs.pipe_file(path, b"".join(pieces))

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        return (
            b"" if start == stop else bytes(self.fs.cat_file(path, start=start or None, end=stop))
        )

    def names_in(self, path: str) -> list[str]:
        self.fs.invalidate_cache(path)
        return [each.rstrip("/").rpartition("/")[2] for each in self.fs.ls(path, detail=False)]

    def remove(self, path: str) -> None:
        with suppress(Exception):  # Each filesystem has errors of its own.
            self.fs.rm_file(path)

    def remove_folder(self, path: str) -> None:
        with suppress(Exception):
            for name in self.names_in(path):
                self.remove(f"{path}/{name}")
            self.fs.rmdir(path)


Disk = LocalDisk | RemoteDisk
