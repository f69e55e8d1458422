"""`Fold`: a reducer that can run in pieces."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from mrpipe.code.bound import Bound
from mrpipe.errors import UsageError
from mrpipe.text import name_of, show

V = TypeVar("V")
R = TypeVar("R")
T = TypeVar("T")


def identity(state: T) -> T:
    return state


@dataclass(frozen=True, repr=False)
class Fold(Generic[V, R]):
    """A reducer in three parts, so that most of its work is done before the shuffle.

    `summarize(values)` makes a state and `merge(states)` joins states. Each takes a non-empty list
    in input order. The law: `merge([summarize(a), summarize(b)])` finishes as `summarize(a + b)`.

    >>> count = Fold(len, sum)
    >>> count("any key", ["a", "b", "c"])
    3
    """

    summarize: Callable[[list[V]], Any]
    merge: Callable[[list[Any]], Any]
    finish: Callable[[Any], R] = identity
    name: str | None = field(default=None, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        for part in (self.summarize, self.merge, self.finish):
            if not callable(part):
                raise UsageError(
                    f"A Fold is made of functions, and {show(part)} is not one. It needs no "
                    "starting value: write Fold(summarize, merge), as in Fold(len, sum)."
                )

    def __call__(self, key: object, values: list[V]) -> R:
        return self.finish(self.summarize(values))

    def complete(self, states: list[Any]) -> R:
        """The result, from the states of consecutive pieces."""
        return self.finish(self.merge(states) if len(states) > 1 else states[0])

    def of(self, f: Callable[[T], V]) -> Fold[T, R]:
        """Fold `f(value)` in place of each value.

        >>> Fold(max, max).of(len)("any key", ["a", "abc"])
        3
        """
        summarize = Bound(_after_each, self.summarize, f)
        return Fold(summarize, self.merge, self.finish, name=f"{self}.of({name_of(f)})")

    def then(self, f: Callable[[R], T]) -> Fold[V, T]:
        """Pass the result through `f`.

        >>> Fold(len, sum).then(str)("any key", ["a", "b"])
        '2'
        """
        finish = Bound(_after, f, self.finish)
        return Fold(self.summarize, self.merge, finish, name=f"{self}.then({name_of(f)})")

    def __repr__(self) -> str:
        parts = [self.summarize, self.merge, self.finish][: 2 if self.finish is identity else 3]
        return self.name or f"Fold({', '.join(map(name_of, parts))})"


def _after_each(outer: Callable[[list[V]], R], inner: Callable[[T], V], values: list[T]) -> R:
    # Not map(), which would take a StopIteration from `inner` for the end of the values.
    return outer([inner(value) for value in values])


def _after(outer: Callable[[V], R], inner: Callable[[T], V], state: T) -> R:
    return outer(inner(state))
