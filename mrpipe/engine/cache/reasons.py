"""Why a unit was computed again, going by a note that the step's last run left in the folder."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256

from mrpipe.engine.cache.folder import Folder
from mrpipe.engine.cache.tasks import Outcome

Parts = Mapping[str, Sequence[str]]  # For each thing that counts, its hash and its name.

_MOST_NAMES = 3


class Note:
    """What one phase was made of when it last ran. It serves only to explain misses."""

    def __init__(self, folder: Folder, phase: object, parts: Parts) -> None:
        self._folder, self._parts = folder, parts
        self._key = sha256(ascii(phase).encode()).hexdigest()
        earlier = json.loads(folder.recall(self._key) or "[null, null]")
        self._before: Parts | None = earlier[0]
        self._keys: list[str] | None = earlier[1]  # Those of its units, if it ran to its end.
        self._write(None)

    def close(self, outcomes: Sequence[Outcome]) -> str | None:
        """The phase has ended. Give the reason for its first miss, if it had any."""
        self._write([outcome.key[:12] for outcome in outcomes])
        missed = [outcome for outcome in outcomes if outcome.miss is not None]
        if not missed:
            return None
        if reason := next(filter(None, (outcome.miss for outcome in missed)), None):
            return reason
        if self._before is None:
            return "nothing was kept for this step"
        if names := list(dict.fromkeys(_changed(self._before, self._parts))):
            more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
            return f"{', '.join(names[:_MOST_NAMES])}{more} changed"
        if self._keys is None:
            return "the last run ended before this was done"
        if missed[0].key[:12] in self._keys:
            return "its kept work was removed, or went past the limit"
        return (
            f"{missed[0].label} is new or has changed" if missed[0].label else "its input changed"
        )

    def _write(self, keys: list[str] | None) -> None:
        self._folder.write(self._key, [json.dumps([self._parts, keys]).encode()])


def _changed(before: Parts, now: Parts) -> Iterable[str]:
    """What is new or gone is named only if nothing was edited, since edits bring that about."""
    edited = [name for key, (own, name) in now.items() if key in before and before[key][0] != own]
    return edited or [{**before, **now}[key][1] for key in sorted(before.keys() ^ now.keys())]
