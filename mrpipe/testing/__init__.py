"""Tools that find the bug in a job, a fold or an executor.

`check` sends the job to fresh processes (`panel`, `witness`), and has it run on one input under
many conditions that must not matter (`examiner`, `trials`). It compares the answers (`answers`,
`closeness`), shrinks an input on which they differ (`examples`, `search`), and says what is wrong
(`findings`).
"""

import importlib
from typing import TYPE_CHECKING, Any

from mrpipe.errors import RuleError

if TYPE_CHECKING:
    from mrpipe.testing.checking import check, check_fold
    from mrpipe.testing.conformance import check_executor
    from mrpipe.testing.strategies import datasets, keys

# These load on first use, because every process that `check` starts imports this package.
_HOMES = {
    "check": "checking",
    "check_executor": "conformance",
    "check_fold": "checking",
    "datasets": "strategies",
    "keys": "strategies",
}

__all__ = ["RuleError", "check", "check_executor", "check_fold", "datasets", "keys"]


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
