"""A Dask cluster on this machine.

`LocalCluster` would run the user's script again, change its environment, and take tasks from any
other user of the machine. This one is a node in a process of its own, behind TLS.
"""

from __future__ import annotations

import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from distributed import Security

from mrpipe.errors import WorkerError
from mrpipe.executors.dask import node
from mrpipe.executors.launching import keep_from_forks, own_process_group, start_python


@contextmanager
def local_cluster(workers: int, seconds: float) -> Iterator[tuple[str, Any]]:
    """Start the cluster, and give its address and its TLS keys."""
    security, output, heard = Security.temporary(), node.Output(), threading.Event()
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = start_python(
        node.SUPERVISE, {}, stderr=subprocess.STDOUT, **pipes, **own_process_group()
    )
    stdin, stdout = process.stdin, process.stdout
    assert stdin and stdout
    keep_from_forks(stdin)

    def listen() -> None:
        with stdout:
            for line in iter(partial(stdout.readline, 2**16), b""):
                output.add(line)
                if output.address:
                    heard.set()
        heard.set()

    try:
        threading.Thread(target=listen, name="mrpipe-cluster", daemon=True).start()
        with suppress(OSError):  # It has ended, and its output says why.
            stdin.write(node.start_message(security, workers, None, "127.0.0.1"))
            stdin.flush()
        ended = heard.wait(seconds)
        if output.address is None:
            cause = output.last_lines() if ended else f"connect_timeout={seconds:g} s has passed"
            raise WorkerError(f"The local Dask cluster did not start: {cause}")
        yield output.address, security
    finally:
        output.muted = True
        with suppress(OSError), stdin:
            stdin.write(b"\n")  # Closing is not enough if native code has forked.
        process.wait()
