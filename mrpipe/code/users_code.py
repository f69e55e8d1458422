"""Telling the user's own modules from installed libraries, which `check` does not look into."""

from __future__ import annotations

import os
import sys
import sysconfig
from functools import cache
from types import ModuleType

#: Where mrpipe itself is installed.
PACKAGE_FOLDER = os.path.abspath(sys.modules["mrpipe"].__path__[0])

_LIBRARIES = (PACKAGE_FOLDER + os.sep, sysconfig.get_path("stdlib") + os.sep)
_HOOKS = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")


def is_users(module_name: object) -> bool:
    """Whether this module is the user's own code, and not an installed library."""
    module = sys.modules.get(module_name) if isinstance(module_name, str) else None
    if module is None or module_name == "__main__":
        return True
    return issubclass(type(module), ModuleType) and _is_users_file(
        str(module_name), object.__getattribute__(module, "__dict__").get("__file__")
    )


@cache
def _is_users_file(name: str, file: str | None) -> bool:
    if file is None:
        return name.partition(".")[0] not in sys.stdlib_module_names and "." not in name
    installed = file.startswith(_LIBRARIES) or "site-packages" in file or "dist-packages" in file
    return file.endswith(".py") and not installed


def has_pickle_hooks(kind: type) -> bool:
    """Whether the user has told pickle how to copy instances of this class."""
    return any(
        hook in vars(base) and is_users(base.__module__)
        for base in kind.__mro__[:-1]
        for hook in _HOOKS
    )


def users_modules() -> list[ModuleType]:
    return [
        module
        for name, module in sys.modules.copy().items()
        if module is not None and is_users(name) and name == module.__name__ != "__main__"
    ]
