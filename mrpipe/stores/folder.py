"""A store in a folder that every worker can reach, by path or by fsspec URL."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from mrpipe.errors import LostBlockError, StoreError
from mrpipe.io.files.places import PathLike, place
from mrpipe.stores.signing import Signed
from mrpipe.stores.store import RunStore, Store
from mrpipe.text import printable

# A file that is there for as long as the run goes on. Object stores have no folder to tell by.
_OPEN = "open"


class Folder(Store):
    """Each run gets a folder of its own inside this one."""

    def __init__(self, path: PathLike) -> None:
        self.place = place(path)

    def open(self) -> RunStore:
        fs, root = self.place.fs, self.place.path
        # Readers pass over a hidden name, should the store lie among their input.
        run_store = _RunFolder(fs, f"{root.rstrip('/')}/.mrpipe-{os.urandom(12).hex()}", str(self))
        try:
            fs.makedirs(root, exist_ok=True)
            if getattr(fs, "local_file", False):
                _make_private(run_store.path, root)
            else:
                fs.makedirs(run_store.path, exist_ok=True)
            fs.pipe_file(f"{run_store.path}/{_OPEN}", b"")
        except Exception as error:
            run_store.close()
            raise _unusable(self, error) from error
        return Signed(run_store)

    def __str__(self) -> str:
        return f"the store {self.place}"


@dataclass(frozen=True)
class _RunFolder(RunStore):
    fs: Any
    path: str
    title: str

    def put(self, data: bytes) -> str:
        name = os.urandom(12).hex()
        with self._explained():
            self.fs.pipe_file(f"{self.path}/{name}", data)
            try:
                self.fs.cat_file(f"{self.path}/{_OPEN}")
            except FileNotFoundError:  # A cancelled task has outlived its run.
                self.close()
                raise
        return name

    def get(self, names: Sequence[str]) -> Iterator[bytes]:
        for name in names:
            with self._explained():
                data = self.fs.cat_file(f"{self.path}/{name}")
            yield data

    def delete(self, names: Sequence[str]) -> None:
        for name in names:
            with suppress(Exception):
                self.fs.rm_file(f"{self.path}/{name}")

    def close(self) -> None:
        self.delete([_OPEN])
        with suppress(Exception):
            self.fs.invalidate_cache(self.path)
            self.delete([path.rpartition("/")[2] for path in self.fs.ls(self.path, detail=False)])
            self.fs.rmdir(self.path)

    def __str__(self) -> str:
        return self.title

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise LostBlockError(
                f"This run's files are missing from {self}. Nothing else may delete them, and "
                "the caller and every worker must see the same folder there."
            ) from None
        except MemoryError:
            raise
        except Exception as error:  # Each filesystem has errors of its own.
            raise _unusable(self, error) from error


def _make_private(path: str, parent: str) -> None:
    """For this user alone, unless `parent` is set up for a group to share (`chmod g+ws`)."""
    shared = stat.S_ISGID | stat.S_IWGRP
    os.mkdir(path, 0o700)
    if os.stat(parent).st_mode & shared == shared:
        os.chmod(path, stat.S_ISGID | 0o770)


def _unusable(store: object, error: Exception) -> StoreError:
    return StoreError(
        f"Cannot use {store}: {printable(str(error))}. Give store= a folder that has room, and "
        "that the caller and every worker may write to."
    )
