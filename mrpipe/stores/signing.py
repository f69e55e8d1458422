"""Blocks are pickles, so one that others could have written is checked before it is opened."""

from __future__ import annotations

import hmac
import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from mrpipe.errors import StoreError
from mrpipe.stores.store import RunStore

_TAG_BYTES = 32

Name = tuple[Hashable, bytes]


@dataclass(frozen=True)
class Signed(RunStore):
    """Puts an HMAC before each block, under a key that travels with tasks and is never stored.

    The HMAC covers a random part of the block's name, so no block can stand in for another.
    """

    run_store: RunStore
    key: bytes = field(default_factory=lambda: os.urandom(32), repr=False)

    def put(self, data: bytes) -> Name:
        return self.put_all([data])[0]

    def put_all(self, blocks: Sequence[bytes]) -> list[Name]:
        salts = [os.urandom(12) for _ in blocks]
        signed = [self._tag(salt, data) + data for salt, data in zip(salts, blocks)]
        return list(zip(self.run_store.put_all(signed), salts))

    def get(self, names: Sequence[Name]) -> Iterator[bytes]:
        stored = self.run_store.get([name for name, _ in names])
        for (_, salt), signed in zip(names, stored, strict=True):
            tag, data = signed[:_TAG_BYTES], signed[_TAG_BYTES:]
            if not hmac.compare_digest(tag, self._tag(salt, data)):
                raise StoreError(
                    f"A block in {self.run_store} was altered after this run wrote it, so it was "
                    "not unpickled. Find out what else writes there, or use a store of your own."
                )
            yield data

    def delete(self, names: Sequence[Name]) -> None:
        self.run_store.delete([name for name, _ in names])

    def close(self) -> None:
        self.run_store.close()

    def _tag(self, salt: bytes, data: bytes) -> bytes:
        digest = hmac.new(self.key, salt, "sha256")
        digest.update(data)
        return digest.digest()
