"""A stage's functions, wrapped so that they cannot change a value unnoticed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from mrpipe.engine.parcels import PER_WORKER
from mrpipe.errors import RuleError
from mrpipe.fold import Fold
from mrpipe.keys import check_key
from mrpipe.snapshots import Snapshot, is_frozen
from mrpipe.stages import Map, Pair, Stage, pairs_of
from mrpipe.text import show, where_is


class Audit:
    """Checks each call's input when it returns, and all that was handed on when asked."""

    def __init__(self, stage: Stage) -> None:
        reduce, combine = stage.reduce, stage.combine
        if isinstance(reduce, Fold):
            reduce = Fold(
                partial(self._call, "fold's summarize", reduce.summarize),
                partial(self._call, "fold's merge", reduce.merge),
                partial(self._call, "fold's finish", reduce.finish),
            )
        elif reduce is not None:
            reduce = partial(self._call, "reducer", reduce)
        if combine is not None:
            combine = partial(self._call, "combiner", combine)
        self.stage = Stage(stage.name, partial(self._map, stage.map), reduce, combine)
        self._handed_on: list[tuple[Snapshot, str, object]] = []
        self._verified = 0

    def verify(self, everything: bool) -> None:
        """Raise if a value changed after it was handed on: since the last call, or ever."""
        start, self._verified = 0 if everything else self._verified, len(self._handed_on)
        for snapshot, role, function in self._handed_on[start:]:
            if snapshot.changed():
                raise RuleError(
                    f"A value changed after the {role} {where_is(function)} emitted it: "
                    f"{_change(snapshot)}. Another process would get it as it was, and this one as "
                    "it is. Build a new value each time, or emit a copy.",
                    rule="changed-after-emit",
                )

    def _map(self, map: Map, key: Any, value: Any) -> Iterator[Pair]:
        given = None if is_frozen((key, value)) else Snapshot((key, value))
        return self._pairs(pairs_of(map(key, value)), given, map)

    def _pairs(self, pairs: Iterator[Pair], given: Snapshot | None, map: Map) -> Iterator[Pair]:
        for pair in pairs:
            check_key(pair[0])
            self._hand_on(pair, "mapper", map)
            yield pair
        _check_unchanged(given, "mapper", map)

    def _call(self, role: str, function: Callable[..., Any], *arguments: Any) -> Any:
        # The list is the function's own. What is in it is not.
        *key, values = arguments
        received = tuple(values) if type(values) is list else (values,)
        given = None if is_frozen((*key, received)) else Snapshot([*received, *key])
        result = function(*arguments)
        _check_unchanged(given, role, function, len(received))
        if not hasattr(result, "gi_frame"):  # A generator is a slip, which the engine reports.
            self._hand_on(result, role, function)
        return result

    def _hand_on(self, value: object, role: str, function: object) -> None:
        if is_frozen(value):
            return
        try:
            self._handed_on.append((Snapshot(value), role, function))
        except Exception as error:
            raise RuleError(
                f"The {role} {where_is(function)} gave {show(value)}, which cannot be pickled "
                f"({error}). Pass plain data, such as a list in place of a view or an iterator. "
                f"If it is a lock, a file or a connection, do not pass it. {PER_WORKER}.",
                rule="unpicklable",
            ) from None


def _check_unchanged(given: Snapshot | None, role: str, function: object, shown: int = 2) -> None:
    if given is not None and given.changed():
        raise RuleError(
            f"The {role} {where_is(function)} changed its input: {_change(given, shown)}. In one "
            "process, whoever else holds that value would see it. Change a copy, or build a new "
            "value.",
            rule="changed-input",
        )


def _change(snapshot: Snapshot, shown: int | None = None) -> str:
    before, after = snapshot.before(), snapshot.value
    if shown is not None:
        before, after = before[:shown], after[:shown]  # type: ignore[index]
    return f"{show(before)} became {show(after)}"
