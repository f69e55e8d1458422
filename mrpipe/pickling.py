"""Stored results call `_cached` by this module and name, so neither may change."""

from functools import lru_cache
from typing import Any


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    """A function under `lru_cache`, which pickle knows only by name. Its cache starts empty."""
    return lru_cache(**parameters)(function)
