"""The `store=` option of an executor."""

from __future__ import annotations

import os

from mrpipe.errors import UsageError
from mrpipe.stores.store import Store


def as_store(store: Store | str | os.PathLike[str]) -> Store:
    """What `store=` means: a store as it is, or the folder that a path or fsspec URL names."""
    if isinstance(store, Store):
        return store
    if not isinstance(store, str | os.PathLike) or not os.fspath(store):
        given = "an empty path" if isinstance(store, str) else f"a {type(store).__name__}"
        raise UsageError(
            f'store= takes a folder, an fsspec URL or Memcached(["host:port"]), not {given}.'
        )
    from mrpipe.stores.folder import Folder

    return Folder(store)
