"""A run's folder is named after its caller's process, so that a later run can tell if it died.

Only a process that sees the same process ids can tell. A folder from any other machine, container
or user is taken to be in use.
"""

from __future__ import annotations

import hashlib
import os
import re
import socket
import sys
from functools import cache
from pathlib import Path


def new_name() -> str:
    """A name for the folder of a run that this process calls."""
    return f"mrpipe-{_machine()}-{os.getpid()}-{os.urandom(12).hex()}"


def owner_of(name: str) -> int | None:
    """The id of the process that chose this name, if it ran here as this user.

    >>> owner_of(new_name()) == os.getpid(), owner_of("mrpipe-notes")
    (True, None)
    """
    match = re.fullmatch(rf"\.?mrpipe-{_machine()}-(\d{{1,9}})-[0-9a-f]{{24}}", name)
    return int(match[1]) if match else None


def is_abandoned(name: str) -> bool:
    """Whether the process that chose this name is known to have ended."""
    owner = owner_of(name)
    return owner is not None and _has_ended(owner)


@cache
def _machine() -> str:
    """A tag that is shared by just the processes of this user that share their process ids."""
    try:
        where = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii")
        where += os.readlink("/proc/self/ns/pid")
    except OSError:
        import uuid

        where = str(uuid.getnode())
    user = os.environ.get("USERNAME") if sys.platform == "win32" else os.getuid()
    return hashlib.sha256(ascii((socket.gethostname(), where, user)).encode()).hexdigest()[:12]


if sys.platform == "win32":
    import _winapi

    def _has_ended(pid: int) -> bool:
        try:
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
        except OSError as error:
            return error.winerror == 87  # "Invalid parameter": no process has this id.
        try:
            return _winapi.WaitForSingleObject(handle, 0) == _winapi.WAIT_OBJECT_0
        finally:
            _winapi.CloseHandle(handle)

else:

    def _has_ended(pid: int) -> bool:
        try:
            os.kill(pid, 0)  # This sends no signal.
            # A process that has died keeps its id until its parent waits for it.
            return b"\nState:\tZ" in Path(f"/proc/{pid}/status").read_bytes()
        except OSError as error:
            return isinstance(error, ProcessLookupError)
