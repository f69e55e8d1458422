"""Optional dependencies, imported on first use."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, which comes with mrpipe's {extra!r} extra. "
            f'In a clone of mrpipe, run: pip install ".[{extra}]"',
            name=error.name,
        ) from None
