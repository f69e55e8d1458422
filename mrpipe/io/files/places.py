"""A path or URL, with the name that the user knows it by. Only a URL imports fsspec."""

from __future__ import annotations

import errno
import glob
import io
import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import IO, Any, TypeAlias

from mrpipe.errors import UsageError
from mrpipe.text import printable, show

PathLike: TypeAlias = "str | os.PathLike[str]"
StorageOptions: TypeAlias = Mapping[str, Any] | None

_BUCKET_PROTOCOLS = frozenset({"s3", "gs", "gcs", "abfs", "az", "oss", "oci"})


@dataclass(frozen=True)
class Place:
    """`name` goes in keys and messages. `path` is absolute, so that any worker can open it."""

    name: str
    path: str

    def __str__(self) -> str:
        return printable(self.name)

    def __truediv__(self, child: str) -> Place:
        return Place(os.path.join(self.name, child), os.path.join(self.path, child))

    @property
    def parent(self) -> Place:
        return replace(self, name=os.path.dirname(self.name), path=os.path.dirname(self.path))

    @property
    def basename(self) -> str:
        return os.path.basename(self.path)

    @property
    def url(self) -> str:
        return self.path

    @property
    def fs(self) -> Any:
        import fsspec

        return fsspec.filesystem("file")

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def size(self) -> int | None:
        """A file's size, or `None` for a folder."""
        status = os.stat(self.path)
        if stat.S_ISDIR(status.st_mode):
            return None
        if not stat.S_ISREG(status.st_mode):
            cause = "A pipe or device cannot be read twice, so save its data to a file"
            raise OSError(errno.ESPIPE, cause, self.name)
        return status.st_size

    def make_folder(self) -> None:
        """Make this folder and those above it, but never a missing bucket."""
        os.makedirs(self.path, exist_ok=True)

    def children(self) -> list[str]:
        return sorted(os.listdir(self.path))

    def matches(self) -> list[Place]:
        """What it matches as a glob. Leading folders that exist are taken literally."""
        root, pattern = self.parent, self.basename
        while not root.exists() and root.basename:
            root, pattern = root.parent, os.path.join(root.basename, pattern)
        found = glob.glob(pattern, root_dir=root.path, recursive=True)
        return [root / name for name in sorted(found)]

    def open(self) -> IO[bytes]:
        return open(self.path, "rb")


@dataclass(frozen=True)
class Remote(Place):
    """A place in an fsspec filesystem."""

    filesystem: Any

    def __truediv__(self, child: str) -> Place:
        name, path = (f"{text.removesuffix('/')}/{child}" for text in (self.name, self.path))
        return replace(self, name=name, path=path)

    @property
    def url(self) -> str:
        return str(self.fs.unstrip_protocol(self.path))

    @property
    def fs(self) -> Any:
        return self.filesystem

    def exists(self) -> bool:
        self.fs.invalidate_cache(self.path)
        return bool(self.fs.exists(self.path))

    def size(self) -> int | None:
        info = self.fs.info(self.path)
        return None if info["type"] == "directory" else info["size"] or 0

    def make_folder(self) -> None:
        if _BUCKET_PROTOCOLS.isdisjoint(self.protocols):
            self.fs.makedirs(self.path, exist_ok=True)
            return
        # An object store has no folders, and its `makedirs` would make the bucket.
        bucket = self.path.partition("/")[0]
        try:
            self.fs.ls(self.path, refresh=True)
        except FileNotFoundError:
            if not self.fs.exists(bucket):
                cause = f"The bucket {show(bucket)} does not exist. Check its name, or make it"
                raise FileNotFoundError(errno.ENOENT, cause, self.name) from None
        except PermissionError:
            pass  # Leave to write does not imply leave to list.

    @property
    def basename(self) -> str:
        path = self.path.partition("?")[0] if "http" in self.protocols else self.path
        return path.rpartition("/")[2]

    @property
    def protocols(self) -> tuple[str, ...]:
        protocol = self.fs.protocol
        return (protocol,) if isinstance(protocol, str) else tuple(protocol)

    def children(self) -> list[str]:
        paths = {path.rstrip("/") for path in self.fs.ls(self.path, detail=False)}
        return sorted(path.rpartition("/")[2] for path in paths - {self.path.rstrip("/")})

    def matches(self) -> list[Place]:
        found = sorted(self.fs.glob(self.path))
        return [Remote(self.fs.unstrip_protocol(path), path, self.fs) for path in found]

    def open(self) -> IO[bytes]:
        stream: IO[bytes] = self.fs.open(self.path, "rb")
        # `memory://` gives every reader the same object, and so one position between them.
        return io.BytesIO(stream.getvalue()) if isinstance(stream, io.BytesIO) else stream


def place(path: PathLike, storage_options: StorageOptions = None) -> Place:
    """The place that a path or URL names, from the present working directory.

    `storage_options` go to a URL's fsspec filesystem. A local path has no use for them.
    """
    if not isinstance(storage_options, Mapping | None):
        kind = type(storage_options).__name__
        raise UsageError(f"storage_options= takes a dict of fsspec's options, not a {kind}.")
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not name or not isinstance(name, str):
        raise UsageError(f"Expected a path or URL, as a str or a Path, but got {show(path)}.")
    if "://" in name:
        import fsspec

        filesystem, inner = fsspec.core.url_to_fs(name, **(storage_options or {}))
        return Remote(name, inner, filesystem)
    full = os.path.expanduser(name)
    return Place(name, full if os.path.isabs(full) else os.path.join(os.getcwd(), full))
