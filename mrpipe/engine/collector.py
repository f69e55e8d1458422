"""Keeping the cyclic garbage collector off the engine's lists, which hold no cycles of its making.

No thread turns it off around a mapper or reducer, and its settings are left as they were found.
"""

from __future__ import annotations

import gc

_RARELY = 100  # Collections of the middle generation to a full one. Python's default is 10.
_OBJECTS_PER_MIDDLE_COLLECTION = 7000


class CollectorPaused:
    """For loops that make many containers, and that call no mapper or reducer."""

    def __enter__(self) -> None:
        self._was_on = gc.isenabled()
        if self._was_on:  # Otherwise another thread could turn it on just before this turns it off.
            gc.disable()

    def __exit__(self, *_: object) -> None:
        if self._was_on:
            gc.enable()


class FewFullCollections:
    """For a whole run. Young garbage goes as ever, but groups are not walked again and again.

    A job on so many `records` in memory may make as many objects before a full collection.
    """

    def __init__(self, records: int = 0) -> None:
        self._old = max(_RARELY, records // _OBJECTS_PER_MIDDLE_COLLECTION)

    def __enter__(self) -> None:
        self._was_on = gc.isenabled()
        young, middle, old = self._found = gc.get_threshold()
        # A higher threshold is the user's, or that of another run, which will put it back.
        self._ours = (young, middle, self._old) if 0 < old < _RARELY else None
        if self._ours:
            gc.set_threshold(*self._ours)

    def __exit__(self, raised: object, *_: object) -> None:
        if raised is KeyboardInterrupt and self._was_on:  # It may have cut a pause's exit short.
            gc.enable()
        if self._ours == gc.get_threshold():
            gc.set_threshold(*self._found)
