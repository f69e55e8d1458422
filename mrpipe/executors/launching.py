"""What all processes that mrpipe starts have in common: their command, environment and lifeline."""

from __future__ import annotations

import os
import secrets
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Protocol
from weakref import WeakSet

from mrpipe.code.users_code import PACKAGE_FOLDER
from mrpipe.engine.tasks.native_threads import with_one_thread
from mrpipe.executors.environment import IDLE_FOLDER

_RANDOM_SEED = str(1 + secrets.randbelow(2**32 - 1))


def hash_seed() -> str:
    """The `PYTHONHASHSEED` of all this process's workers: the user's, or one random number."""
    given = "" if sys.flags.ignore_environment else os.environ.get("PYTHONHASHSEED", "")
    return given if given.isdecimal() else _RANDOM_SEED


def start_python(
    code: str, variables: Mapping[str, str], *flags: str, **options: Any
) -> subprocess.Popen[bytes]:
    """Run `code` with this interpreter, its flags and its `sys.path`, and with this mrpipe.

    `variables` are added to the environment, and `options` are those of `subprocess.Popen`.
    """
    # -E and -I would make it ignore its hash seed, so here the other variables are left out.
    equivalents = {"-E": [], "-I": ["-s", "-P"]}
    own_flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    own_flags = [new for flag in own_flags for new in equivalents.get(flag, [flag])]
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not (sys.flags.ignore_environment and name.startswith("PYTHON"))
    }
    path = [os.path.abspath(p) if IDLE_FOLDER else p for p in sys.path if isinstance(p, str)]
    path.append(os.path.dirname(PACKAGE_FOLDER))
    boot = f"import sys; sys.path[:] = sys.argv[1:]; {code}"
    return subprocess.Popen(
        [sys.executable, *own_flags, *flags, "-c", boot, *path],
        env=with_one_thread({**inherited, **variables}),
        cwd=IDLE_FOLDER,
        **options,
    )


def own_process_group() -> dict[str, Any]:
    """Options for `start_python` that keep the terminal's Ctrl-C for the caller alone."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


class _File(Protocol):
    def fileno(self) -> int: ...


_lifelines: WeakSet[_File] = WeakSet()


def keep_from_forks(lifeline: _File) -> None:
    """Workers end when this pipe or socket closes, so a fork of the caller must not hold it open."""
    _lifelines.add(lifeline)


def _let_go_of_lifelines() -> None:
    # The descriptor stays in use, so that the object that owns it can still close it.
    for lifeline in list(_lifelines):
        with suppress(OSError, ValueError), open(os.devnull, "wb") as nothing:
            os.dup2(nothing.fileno(), lifeline.fileno(), inheritable=False)
    _lifelines.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_of_lifelines)
