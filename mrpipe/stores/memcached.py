"""`Memcached`: a store on a pool of memcached servers.

memcached cannot list its keys. So a run numbers its chunks from a counter on each server, which
tells it at the end what to delete, whoever wrote it.
"""

from __future__ import annotations

import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import chain
from secrets import randbelow
from typing import Any, NamedTuple

from toolz import groupby, partition_all

from mrpipe.errors import LostBlockError, StoreError, UsageError
from mrpipe.extras import require
from mrpipe.stores.signing import Signed
from mrpipe.stores.store import RunStore, Store
from mrpipe.text import printable, show

_CHUNK_BYTES = 500_000  # With its overhead, this fits the largest slab that a server has.
_LIFETIME = 7 * 24 * 3600  # After this many seconds, a server drops what a killed caller left.
_CLOSED = 2**48  # Added to a counter when its run ends.
_ADDRESS = re.compile(r"(?:\[(?P<six>[\w:.%]+)\]|(?P<host>[\w.-]+))(?::(?P<port>\d{1,5}))?")


class Memcached(Store):
    """Keeps blocks on these servers. One that is silent for `timeout` seconds counts as down.

    >>> Memcached(["cache1:11211", "cache2"])
    Memcached(['cache1:11211', 'cache2:11211'])
    """

    def __init__(self, servers: str | Iterable[str], *, timeout: float = 10) -> None:
        require("pymemcache", "memcached")
        several = isinstance(servers, Iterable) and not isinstance(servers, str)
        self.servers = list(dict.fromkeys(map(_server, servers if several else [servers])))
        if not self.servers:
            raise UsageError('Memcached needs at least one server, as in ["host:11211"].')
        if not timeout > 0:
            raise ValueError(f"timeout= takes a number of seconds above 0, not {show(timeout)}.")
        self.timeout = timeout

    def open(self) -> RunStore:
        run_store = _Items(self, f"mrpipe:{os.urandom(12).hex()}")
        try:
            run_store.begin()
        except BaseException:
            run_store.close()
            raise
        return Signed(run_store)

    def __repr__(self) -> str:
        return f"Memcached({list(map(str, self.servers))})"


class _Server(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _server(address: object) -> _Server:
    match = _ADDRESS.fullmatch(address) if isinstance(address, str) else None
    if match is None or not 0 < (port := int(match["port"] or 11211)) < 2**16:
        raise UsageError(f'A memcached server is given as "host:port", not as {show(address)}.')
    return _Server(match["six"] or match["host"], port)


# A server's position in the pool, and the numbers of a block's chunks there.
Name = tuple[int, range]


class _Items(RunStore):
    """One run's blocks. `run` is the key of the counters, and starts the key of each chunk."""

    def __init__(self, store: Memcached, run: str, chunk_bytes: Sequence[int] = ()) -> None:
        self.store, self.run, self.chunk_bytes = store, run, list(chunk_bytes)
        self._clients: dict[int, Any] = {}
        self._down: set[int] = set()
        weakref.finalize(self, _disconnect, self._clients)

    def begin(self) -> None:
        for server in range(len(self.store.servers)):
            with self._client(server, StoreError) as client:
                limit = client.stats("settings").get(b"item_size_max", 2**20)
                client.set(self.run, b"0", _LIFETIME)
            self.chunk_bytes.append(min(limit // 2, _CHUNK_BYTES))

    def put(self, data: bytes) -> Name:
        server = randbelow(len(self.chunk_bytes))  # Not `random`, which user code may have seeded.
        size = self.chunk_bytes[server]
        starts = range(0, len(data), size)
        with self._client(server) as client:
            stop = client.incr(self.run, len(starts))
            if stop is not None and stop < _CLOSED:
                numbers = range(stop - len(starts), stop)
                for key, start in zip(self._keys(numbers), starts):
                    client.set(key, data[start : start + size], _LIFETIME)
                if int(client.get(self.run, _CLOSED)) < _CLOSED:
                    return server, numbers
                self._forget(client, numbers)  # The run ended while a cancelled task wrote these.
        raise self._lost(server)

    def get(self, names: Sequence[Name]) -> Iterator[bytes]:
        for server, numbers in names:
            keys = self._keys(numbers)
            with self._client(server) as client:
                chunks = client.get_many(keys)
            if len(chunks) != len(keys):
                raise self._lost(server)
            yield b"".join(map(chunks.pop, keys))

    def delete(self, names: Sequence[Name]) -> None:
        for server, some in groupby(0, names).items():
            if server not in self._down:
                with suppress(StoreError), self._client(server) as client:
                    self._forget(client, chain.from_iterable(numbers for _, numbers in some))

    def close(self) -> None:
        for server in set(range(len(self.chunk_bytes))) - self._down:
            with suppress(StoreError), self._client(server) as client:
                count = (client.incr(self.run, _CLOSED) or 0) % _CLOSED
                self._forget(client, range(count))
                client.delete(self.run)
        _disconnect(self._clients)

    def __str__(self) -> str:
        return repr(self.store)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Items, (self.store, self.run, self.chunk_bytes)

    def _keys(self, numbers: Iterable[int]) -> list[str]:
        return [f"{self.run}:{number}" for number in numbers]

    def _forget(self, client: Any, numbers: Iterable[int]) -> None:
        for some in partition_all(1000, numbers):
            client.delete_many(self._keys(some))

    def _lost(self, server: int) -> LostBlockError:
        return LostBlockError(
            f"memcached at {self.store.servers[server]} has lost blocks of this run: it was "
            "flushed, restarted or short of memory. Give it more (memcached -m), add servers, or "
            "use a folder as the store."
        )

    @contextmanager
    def _client(self, server: int, broken: type[StoreError] = LostBlockError) -> Iterator[Any]:
        """A thread-safe client that waits for every reply, and whose errors name its server."""
        library, address = require("pymemcache", "memcached"), self.store.servers[server]
        if server not in self._clients:
            seconds = self.store.timeout
            self._clients.setdefault(server, _Reconnecting(library, address, seconds))
        try:
            yield self._clients[server]
        except (OSError, library.MemcacheUnexpectedCloseError) as error:
            self._down.add(server)
            raise broken(
                f"memcached at {address} does not answer ({show(error)}). Start it, or take it out "
                "of the pool. The caller and every worker must be able to reach it."
            ) from None
        except library.MemcacheError as error:
            raise StoreError(
                f"memcached at {address} refused a request ({printable(str(error))}). If it is "
                "full, give it more memory (memcached -m), or use a folder as the store."
            ) from None


class _Reconnecting:
    """A pool of connections that repeats a request once if the server had closed its connection.

    A server may do that to an idle one. Every request of a store is safe to repeat: at worst, a
    counter skips some numbers.
    """

    def __init__(self, library: Any, address: _Server, seconds: float) -> None:
        options = {"default_noreply": False, "no_delay": True, "connect_timeout": seconds}
        self._pool = library.PooledClient(tuple(address), timeout=seconds, **options)
        self._connect = partial(library.Client, tuple(address), timeout=seconds, **options)
        self._closed = (ConnectionError, library.MemcacheUnexpectedCloseError)

    def __getattr__(self, command: str) -> Callable[..., Any]:
        return partial(self._request, command)

    def _request(self, command: str, *arguments: Any) -> Any:
        try:
            return getattr(self._pool, command)(*arguments)
        except self._closed:
            # The pool has dropped that connection, but its others may be closed too.
            with closing(self._connect()) as client:
                return getattr(client, command)(*arguments)


def _disconnect(clients: dict[int, Any]) -> None:
    while clients:
        clients.popitem()[1].close()
