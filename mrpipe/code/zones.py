"""Pickling the time zones of dateutil by name, as those of `zoneinfo` are.

Python compares two times by the wall clock if they share one zone object, and otherwise by UTC. So
copies of a zone would give other answers than the zone itself, wherever the clocks change.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def zone_reducers() -> dict[type, Callable[[Any], Any]]:
    """Entries for a pickler's dispatch table."""
    kind = getattr(sys.modules.get("dateutil.tz"), "tzfile", None)
    return {} if kind is None else {kind: _reduce_zone}


def _reduce_zone(zone: Any) -> Any:
    name = str(zone._filename).partition("zoneinfo/")[2]
    named = name and import_module("dateutil.tz").gettz(name) is zone
    return (_zone_named, (name,)) if named else zone.__reduce_ex__(5)


def _zone_named(name: str) -> Any:
    if (zone := import_module("dateutil.tz").gettz(name)) is None:
        raise LookupError(f"This machine lacks the time zone {name!r}. Install tzdata on it.")
    return zone
