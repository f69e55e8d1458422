"""Real servers on loopback, each started and stopped by the tests."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import asyncssh
import psutil
import pymemcache
import pytest

from tests.scripts import eventually
from tests.shared import ROOT

# Two names for this machine. Only Linux has a second loopback address from the start.
HOST, OTHER_HOST = "127.0.0.1", "127.0.0.2" if sys.platform == "linux" else "localhost"


def program(name):
    """Its path. Without it the test is skipped, but in CI it fails."""
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    if found is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{name} is not installed")
    return found


def free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


def listening(process):
    """The (address, port) of each socket on which it takes connections."""
    return {tuple(c.laddr) for c in process.net_connections() if c.status == psutil.CONN_LISTEN}


@contextmanager
def running(*command, **options):
    process = psutil.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            process.kill()
        process.wait()


@dataclass
class Cache:
    process: psutil.Popen
    port: int

    @property
    def address(self):
        return f"{HOST}:{self.port}"

    def client(self):
        return closing(pymemcache.Client((HOST, self.port), default_noreply=False))

    def stat(self, name):
        with self.client() as client:
            return client.stats()[name.encode()]


@contextmanager
def memcached(*options):
    port = free_port()
    where = ["-l", HOST, "-p", port, "-U", 0, "-u", getpass.getuser()]
    with running(program("memcached"), *where, *options) as process:
        eventually(lambda: listening(process))
        yield Cache(process, port)


@dataclass
class Sshd:
    process: psutil.Popen
    login: dict  # The options of `over_ssh`.
    scratch: Path  # The TMPDIR of its sessions.

    def pythons(self):
        """Every Python that its sessions started, also one that has lost its parent."""
        found, since = [], self.process.create_time()
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                new = process.create_time() >= since and "python" in process.exe().lower()
                if new and process.environ().get("TMPDIR") == str(self.scratch):
                    found.append(process)
        return found


@contextmanager
def sshd(folder):
    path, port = program("sshd"), free_port()
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", 0o755, exist_ok=True)  # As root, it does not start without.
    public = {}
    for name in "host", "user":
        key = asyncssh.generate_private_key("ssh-ed25519")
        key.write_private_key(folder / name)
        (folder / name).chmod(0o600)
        public[name] = key.export_public_key().decode()
    (folder / "authorized").write_text(public["user"])
    (folder / "known").write_text(f"[{HOST}]:{port},[{OTHER_HOST}]:{port} {public['host']}")
    (folder / "tmp").mkdir()
    (folder / "config").write_text(f"""
        ListenAddress {HOST}:{port}
        ListenAddress {OTHER_HOST}:{port}
        HostKey {folder}/host
        AuthorizedKeysFile {folder}/authorized
        AuthenticationMethods publickey
        PidFile none
        StrictModes no
        PermitUserRC no
        SetEnv HOME={folder} TMPDIR={folder}/tmp DASK_LOGGING__DISTRIBUTED=warning
    """)
    login = {
        "user": getpass.getuser(),
        "port": port,
        "key": str(folder / "user"),
        "known_hosts": str(folder / "known"),
    }
    with running(path, "-D", "-f", folder / "config", "-E", folder / "log") as process:
        eventually(lambda: len(listening(process)) > 1)
        yield Sshd(process, login, folder / "tmp")


@contextmanager
def dask_by_hand(folder, workers, *options):
    """The address of a cluster that Dask's commands start, each worker with its own hash seed."""
    file, dask = folder / "scheduler.json", [sys.executable, "-m", "dask"]
    common = ["--host", HOST, "--scheduler-file", file, "--no-dashboard"]
    common += ["--dashboard-address", f"{HOST}:0"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "TMPDIR": str(folder)}
    quiet = {"stderr": subprocess.DEVNULL, "cwd": folder}
    with ExitStack() as stack:
        stack.enter_context(
            running(*dask, "scheduler", *common, "--port", 0, env=environment, **quiet)
        )
        for seed in range(workers):
            command = [*dask, "worker", *common, "--no-nanny", "--nthreads", 1, *options]
            seeded = {**environment, "PYTHONHASHSEED": str(seed + 1)}
            stack.enter_context(running(*command, env=seeded, **quiet))
        eventually(lambda: file.exists() and file.read_text().endswith("}"))
        yield json.loads(file.read_text())["address"]
