"""A Dask cluster on hosts that SSH reaches.

Like Dask's `SSHCluster`, this is a `SpecCluster` of SSH processes. Dask's own process puts its
options and the whole Dask config on a command line, waits without limit for a log line, and
outlives a killed caller. So this one runs `node.py` on each host.
"""

from __future__ import annotations

import asyncio
import os
import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from distributed import Security, SpecCluster
from distributed.comm import get_address_host_port, unparse_host_port
from distributed.deploy import Cluster
from distributed.deploy.ssh import Process
from distributed.utils import LoopRunner

from mrpipe.errors import WorkerError
from mrpipe.executors.dask import node
from mrpipe.executors.launching import keep_from_forks
from mrpipe.extras import require
from mrpipe.io.files.places import PathLike
from mrpipe.text import printable

asyncssh = require("asyncssh", "dask")

_SECONDS_TO_STOP = 5


class Login(NamedTuple):
    user: str | None
    key: PathLike | None
    port: int | None
    known_hosts: PathLike | None
    remote_python: PathLike | None


@contextmanager
def ssh_cluster(hosts: Sequence[str], login: Login, seconds: float) -> Iterator[tuple[str, Any]]:
    """Start the cluster, and give its address and TLS keys. The first host has the scheduler."""
    deployment, runner = _Deployment(login, seconds), LoopRunner()
    runner.start()
    try:
        yield runner.run_sync(deployment.start, hosts), deployment.security
    finally:
        try:
            runner.run_sync(deployment.stop)
        finally:
            runner.stop()


class _Deployment:
    def __init__(self, login: Login, seconds: float) -> None:
        self.login, self.seconds = login, seconds
        self.security = Security.temporary()
        self.nodes: list[_Node] = []
        self._cluster: Any = None

    async def start(self, hosts: Sequence[str]) -> str:
        specs: list[dict[str, Any]] = [
            {"cls": _Node, "options": {"host": host, "workers": count, "deployment": self}}
            for host, count in Counter(hosts).items()
        ]
        first, *others = specs
        self._cluster = cluster = SpecCluster(
            dict(enumerate(others)),
            first,
            asynchronous=True,
            security=self.security,
            shutdown_on_close=False,
            shutdown_scheduler=False,
        )
        # The first node is started here, because `SpecCluster` would wrap its error.
        cluster.scheduler = await _Node(**first["options"])
        address: str = cluster.scheduler.external_address
        try:
            await asyncio.wait_for(cluster._start(), self.seconds)
        except (TimeoutError, RuntimeError) as error:
            raise WorkerError(
                f"Dask started on {printable(hosts[0])}, but this machine cannot reach it at "
                f"{address}. Let the hosts and the caller connect to each other on any TCP port."
            ) from error
        await cluster
        return address

    async def stop(self) -> None:
        for each in self.nodes:
            each.output.muted = True
        await asyncio.gather(*(each.close() for each in self.nodes))
        if self._cluster is not None:
            # `SpecCluster` would ask the scheduler to move results off the workers. Both are gone.
            await Cluster._close(self._cluster)


class _Socket:
    """Wraps an asyncio socket for `keep_from_forks`, which needs a weak reference to it."""

    def __init__(self, socket: Any) -> None:
        self.fileno = socket.fileno if socket else lambda: -1


class _Node(Process):  # type: ignore[misc]
    def __init__(
        self,
        scheduler: str | None = None,
        *,
        host: str,
        workers: int,
        deployment: _Deployment,
        name: object = None,
    ) -> None:
        super().__init__()
        self.host, self.deployment, self.output = host, deployment, node.Output()
        self._start_message = node.start_message(deployment.security, workers, scheduler, None)
        self._listening: asyncio.Task[None] | None = None
        self._closing = False
        deployment.nodes.append(self)

    async def start(self) -> None:
        try:
            await asyncio.wait_for(self._launch(), self.deployment.seconds)
        except (OSError, ValueError, asyncssh.Error) as error:
            cause = self._explain(error)
            raise WorkerError(f"Cannot start Dask on {printable(self.host)}: {cause}") from None
        await super(Process, self).start()

    async def close(self) -> None:
        self._closing = True
        if self.proc is not None:
            with suppress(OSError, asyncssh.Error):
                self.proc.stdin.write_eof()
                await asyncio.wait_for(self.proc.wait_closed(), _SECONDS_TO_STOP)
        if self.connection is not None:
            self.connection.abort()
            await self.connection.wait_closed()
        await super(Process, self).close()

    async def _launch(self) -> None:
        login = self.deployment.login
        self.connection = await asyncssh.connect(self.host, **_connect_options(login))
        if self._closing:  # Ctrl-C came while it was connecting.
            return self.connection.abort()  # type: ignore[no-any-return]
        self._socket = _Socket(self.connection.get_extra_info("socket"))
        keep_from_forks(self._socket)
        python = os.fspath(login.remote_python or sys.executable)
        python = f".{python[1:]}" if python.startswith("~/") else python  # SSH starts at home.
        self.proc = await self.connection.create_process(
            shlex.join([python, "-c", node.SUPERVISE]),
            stderr=asyncssh.STDOUT,
            encoding=None,
            request_pty=False,  # A terminal would echo the keys.
        )
        with suppress(OSError):  # It has ended, and its output says why.
            self.proc.stdin.write(self._start_message)
        while self.output.address is None:
            if not (line := await self.proc.stdout.readline()):
                raise ChildProcessError(python)
            self.output.add(line)
        self._listening = asyncio.create_task(self._listen())
        self.address = self.output.address
        # Behind NAT, the hosts know the scheduler by one address, and the caller by another.
        host, port = get_address_host_port(self.address)
        reached = (self.connection.get_extra_info("peername") or [""])[0]
        self.external_address = f"tls://{unparse_host_port(reached or host, port)}"

    async def _listen(self) -> None:
        with suppress(OSError, asyncssh.Error):
            while chunk := await self.proc.stdout.read(2**16):
                self.output.add(chunk)

    def _explain(self, error: Exception) -> str:
        if isinstance(error, ChildProcessError):
            return (
                f"{printable(str(error))} ended there, saying: {self.output.last_lines()}. Give "
                'remote_python= a Python on that host which has mrpipe with its "dask" extra.'
            )
        if isinstance(error, TimeoutError):
            late = f"within connect_timeout={self.deployment.seconds:g} s"
            if self.proc is None:
                return f"SSH did not answer {late}. Check the name, port= and the firewall."
            return f"its workers were not up {late}. See that it can reach the first host."
        if isinstance(error, asyncssh.HostKeyNotVerifiable):
            return "its host key is unknown or has changed. Verify it, and add it to known_hosts."
        if isinstance(error, asyncssh.PermissionDenied):
            return "it refused the login. Check user= and key=."
        return f"{printable(str(error))}. Check the name, port=, key= and known_hosts=."


def _connect_options(login: Login) -> dict[str, Any]:
    """Only the options that were given, since `known_hosts=None` would turn off the host check."""
    options: dict[str, Any] = {"agent_forwarding": False, "keepalive_interval": 30}
    if login.user:
        options["username"] = login.user
    if login.port:
        options["port"] = login.port
    if login.key:
        options["client_keys"] = [os.path.expanduser(login.key)]
    if login.known_hosts:
        options["known_hosts"] = os.path.expanduser(login.known_hosts)
    return options
