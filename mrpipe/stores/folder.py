"""A store in a folder that every worker can reach, by path or by fsspec URL."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial

from mrpipe.errors import StoreError
from mrpipe.io.files.places import PathLike, Place, Remote, place
from mrpipe.io.files.urls import without_secrets
from mrpipe.stores import owners
from mrpipe.stores.disks import Disk, LocalDisk, RemoteDisk
from mrpipe.stores.signing import Signed
from mrpipe.stores.store import RunFolder, RunStore, Store, clear_abandoned
from mrpipe.text import printable


class Folder(Store):
    """Each run gets a folder of its own inside this one."""

    def __init__(self, path: PathLike) -> None:
        try:
            self.place = place(path)
        except OSError as error:  # Some filesystems connect at once.
            raise _unusable(Place(without_secrets(os.fspath(path)), ""), error) from None

    def open(self) -> RunStore:
        disk, root = _disk_of(self.place), self.place.path.rstrip("/")
        explain = partial(_unusable, self.place)
        try:
            self.place.make_folder()
        except Exception as error:  # Each filesystem has errors of its own.
            raise explain(error) from None
        with suppress(Exception):  # A store need not allow listing.
            clear_abandoned(disk, root, disk.names_in(self.place.path))
        # Readers pass over a hidden name, should the store lie among their input.
        folder = RunFolder(disk, f"{root}/.{owners.new_name()}", str(self), explain)
        folder.make()
        return Signed(folder)

    def __str__(self) -> str:
        return f"the store {self.place}"


def _disk_of(where: Place) -> Disk:
    is_local = not isinstance(where, Remote) or "file" in where.protocols
    return LocalDisk() if is_local else RemoteDisk(where)


def _unusable(where: Place, error: Exception) -> StoreError:
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return StoreError(
        f"Cannot use the store {where}: {printable(where.scrub(cause))}. Give store= a folder "
        "that has room, and that the caller and every worker may write to."
    )
