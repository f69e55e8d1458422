"""How many cores and how much memory this process may use, also inside a container."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


def machine_cores(root: Path = _ROOT) -> int:
    """The cores that this process may run on, or its CPU quota rounded up if that is less."""
    affinity = getattr(os, "sched_getaffinity", None)
    counts = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    for folder in _control_groups(root, "cpu"):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with suppress(OSError, ValueError):  # With no quota, the file says "max" or -1.
                words = b" ".join((folder / name).read_bytes() for name in names).split()
                quota, period = map(int, words)
                if quota > 0 and period > 0:
                    counts.append(math.ceil(quota / period))
    return min(counts)


def machine_memory(root: Path = _ROOT) -> int:
    """The bytes of memory of this machine, or its container's limit if that is less.

    It is 8 GB where neither is known.
    """
    sizes = []
    with suppress(AttributeError, OSError, ValueError):
        sizes.append(_physical_memory())
    for folder in _control_groups(root, "memory"):
        for name in "memory.max", "memory.limit_in_bytes":
            with suppress(OSError, ValueError):
                sizes.append(int((folder / name).read_bytes()))
    return min((size for size in sizes if size > 0), default=8 * 10**9)


def _physical_memory() -> int:
    if sys.platform == "win32":
        import ctypes

        # MEMORYSTATUSEX is 64 bytes. It starts with its own size, and the total is at offset 8.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's control groups and their ancestors, in cgroup v1 and v2.

    A limit on any of them holds. A container often sees its own group as the top folder.
    """
    try:
        lines = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            path = PurePosixPath(group.lstrip("/"))
            top = root / "sys/fs/cgroup" / (controller if controllers else "")
            yield from (top / each for each in (path, *path.parents))
