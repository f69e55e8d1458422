"""Where blocks wait between tasks, when they are not in the caller's memory."""

from __future__ import annotations

import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mrpipe.errors import LostBlockError, StoreError


class RunStore(ABC):
    """One run's place in a store. It pickles small, and tasks on any thread use copies of it."""

    @abstractmethod
    def put(self, data: bytes) -> Hashable:
        """Keep a block under a new name, and return the name. Returning `data` declines it."""

    @abstractmethod
    def get(self, names: Sequence[Any]) -> Iterable[bytes]:
        """Those blocks, in order. One that is gone raises `LostBlockError`."""

    @abstractmethod
    def delete(self, names: Sequence[Any]) -> None:
        """In the caller: drop blocks that are no longer needed. Never raises."""

    @abstractmethod
    def close(self) -> None:
        """In the caller: drop the rest, those of tasks that never reported too. Never raises."""


class Store(ABC):
    """What `store=` takes."""

    @abstractmethod
    def open(self) -> RunStore:
        """In the caller: a shelf that no other run shares."""


@dataclass(frozen=True)
class Spill(Store):
    """A temporary folder that only this user can enter.

    Most runs never spill, so it can be made `on_demand`, if no task can outlive its run and make it
    again.
    """

    on_demand: bool

    def open(self) -> RunStore:
        folder = os.path.join(tempfile.gettempdir(), f"mrpipe-{os.urandom(16).hex()}")
        if not self.on_demand:
            os.mkdir(folder, 0o700)
        return _Files(folder, self.on_demand)


@dataclass(frozen=True)
class _Files(RunStore):
    folder: str
    on_demand: bool

    def put(self, data: bytes) -> str:
        name = os.urandom(12).hex()
        try:
            if self.on_demand:
                Path(self.folder).mkdir(0o700, exist_ok=True)
            Path(self.folder, name).write_bytes(data)
        except OSError as error:
            raise cannot_spill(self.folder, error) from error
        return name

    def get(self, names: Sequence[str]) -> Iterator[bytes]:
        for name in names:
            try:
                yield Path(self.folder, name).read_bytes()
            except FileNotFoundError:
                raise LostBlockError(f"A spilled block is gone from {self.folder}.") from None

    def delete(self, names: Sequence[str]) -> None:
        for name in names:
            with suppress(OSError):
                os.unlink(os.path.join(self.folder, name))

    def close(self) -> None:
        if os.path.isdir(self.folder):
            shutil.rmtree(self.folder, ignore_errors=True)


def cannot_spill(folder: str, error: OSError) -> StoreError:
    return StoreError(
        f"Cannot spill to {folder}: {error.strerror}. Make room there, set TMPDIR to a larger "
        "disk, or raise memory=."
    )
