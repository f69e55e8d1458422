"""`Job`, and the kinds of job. Each kind says which stages to run, and the session runs them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from typing import Any, Generic, Protocol, Self, TypeVar, overload

from mrpipe.code.pickling import dumps, loads
from mrpipe.engine import session as engine
from mrpipe.engine.executor import Executor, check_executor_type, entered
from mrpipe.engine.failures import without_engine
from mrpipe.engine.inputs import Data, Stream, for_step, to_dict
from mrpipe.engine.session import Session
from mrpipe.engine.stats import Run
from mrpipe.errors import NotConvergedError, UsageError
from mrpipe.executors.sequential import Sequential
from mrpipe.io.sink import Sink
from mrpipe.io.source import Source
from mrpipe.plan.stages import Stage
from mrpipe.text import counted, name_of, show

K = TypeVar("K", contravariant=True)
V = TypeVar("V", contravariant=True)
K2 = TypeVar("K2")
V2 = TypeVar("V2")
K3 = TypeVar("K3")
V3 = TypeVar("V3")
K_co = TypeVar("K_co", covariant=True)
V_co = TypeVar("V_co", covariant=True)


class HasItems(Protocol[K_co, V_co]):
    """A mapping, to a type checker. `Mapping` would refuse int keys where any key will do."""

    def items(self) -> Iterable[tuple[K_co, V_co]]: ...


Records = HasItems[K_co, V_co] | Iterable[tuple[K_co, V_co]]
Step = Callable[[dict[Any, Any]], Any]

_DEFAULT = Sequential()
_pickling: ContextVar[bool] = ContextVar("mrpipe.pickling", default=False)


@dataclass(frozen=True, repr=False)
class Job(ABC, Generic[K, V, K2, V2]):
    """An immutable callable from records of `K` and `V` to a `dict[K2, V2]`."""

    executor: Executor | None = field(default=None, kw_only=True, compare=False)

    def __call__(self, data: Records[K, V], *, executor: Executor | None = None) -> dict[K2, V2]:
        try:
            return engine.run(self.apply, data, _chosen(executor), 0, None, False).result  # type: ignore[no-any-return]
        except BaseException as error:
            without_engine(error)
            raise

    @overload
    def run(
        self,
        data: Records[K, V],
        *,
        executor: Executor | None = None,
        skip: int = 0,
        into: None = None,
    ) -> Run[dict[K2, V2]]: ...

    @overload
    def run(
        self,
        data: Records[K, V],
        *,
        executor: Executor | None = None,
        skip: int = 0,
        into: Sink,
    ) -> Run[Source[Any, Any]]: ...

    def run(
        self,
        data: Any,
        *,
        executor: Executor | None = None,
        skip: int = 0,
        into: Sink | None = None,
    ) -> Run[Any]:
        """Call the job, and return its result with counters, skipped records and statistics.

        >>> from mrpipe import map_values
        >>> run = map_values(int).run({"a": "1", "b": "two"}, skip=1)
        >>> run.result, [record.key for record in run.skipped]
        ({'a': 1}, ['b'])
        """
        if type(skip) is not int or skip < 0:
            raise UsageError(f"skip= takes the most records to leave out, not {show(skip)}.")
        if into is not None and not isinstance(into, Sink):
            raise UsageError(f"into= takes a writer such as to_pickle(folder), not {show(into)}.")
        try:
            return engine.run(self.apply, data, _chosen(executor), skip, into, True)
        except BaseException as error:
            without_engine(error)
            raise

    def on(self, executor: Executor) -> Self:
        """This job, tied to an executor. The tie beats `executor=` and `with`."""
        check_executor_type(executor)
        return replace(self, executor=executor)

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps of a pipeline, in order. Any other job is its own one step."""
        return (self,)

    def explain(self) -> str:
        """The plan as text: the stages, what each does and where it runs. Nothing is run."""
        from mrpipe.jobs.explain import explain

        return explain(self, _chosen(None))

    def apply(self, session: Session, data: Data, executor: Executor) -> Data:
        """Run as a part of `session`. The input is not released: it belongs to whoever gave it."""
        return self._apply(session, data, self.executor or executor)

    @abstractmethod
    def _apply(self, session: Session, data: Data, executor: Executor) -> Data: ...

    @abstractmethod
    def _describe(self) -> str: ...

    @overload
    def __or__(self, other: KeepsKeys[V2, V3]) -> Job[K, V, K2, V3]: ...

    @overload
    def __or__(self, other: Job[K2, V2, K3, V3]) -> Job[K, V, K3, V3]: ...

    @overload
    def __or__(
        self, other: Callable[[dict[K2, V2]], Mapping[K3, V3] | Source[K3, V3]]
    ) -> Job[K, V, K3, V3]: ...

    def __or__(self, other: Any) -> Job[K, V, Any, Any]:
        return Pipeline.of(self, other)

    def __ror__(
        self, other: Callable[[dict[K3, V3]], Mapping[K, V] | Source[K, V]]
    ) -> Job[K3, V3, K2, V2]:
        return Pipeline.of(other, self)

    def __repr__(self) -> str:
        return self._describe() + (f".on({self.executor})" if self.executor else "")

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the tie, and through cloudpickle, so that any pickler can take its lambdas."""
        if _pickling.get():
            state = {each.name: getattr(self, each.name) for each in fields(self)}
            return object.__new__, (type(self),), {**state, "executor": None}
        inside = _pickling.set(True)
        try:
            return loads, (dumps(self),)
        finally:
            _pickling.reset(inside)


AnyJob = Job[Any, Any, Any, Any]


class KeepsKeys(Job[Any, V, Any, V2]):
    """Tells a type checker that `map_values` passes on whatever type of key it is given."""


@dataclass(frozen=True, repr=False)
class StageJob(AnyJob):
    """One stage. `text` is the call that made it."""

    stage: Stage
    text: str = field(compare=False)

    def _apply(self, session: Session, data: Data, executor: Executor) -> Data:
        return session.stage([(self.stage, data)], executor)

    def _describe(self) -> str:
        return self.text


@dataclass(frozen=True, repr=False)
class Pipeline(AnyJob):
    """Steps from left to right. None of them is a pipeline."""

    parts: tuple[Step, ...]

    @classmethod
    def of(cls, *steps: Any) -> Pipeline:
        parts: list[Step] = []
        for step in steps:
            check_step(step)
            parts += step.steps if isinstance(step, Job) else [step]
        return cls(tuple(parts))

    @property
    def steps(self) -> tuple[Step, ...]:
        if (tie := self.executor) is None:
            return self.parts
        return tuple(s.on(s.executor or tie) if isinstance(s, Job) else s for s in self.parts)

    def _apply(self, session: Session, data: Data, executor: Executor) -> Data:
        return _in_turn(self.parts, session, data, executor)

    def _describe(self) -> str:
        return f"pipeline({', '.join(map(describe, self.parts))})"


@dataclass(frozen=True, repr=False)
class Fanout(AnyJob):
    """Named steps over one input."""

    branches: tuple[tuple[str, Step], ...]

    def _apply(self, session: Session, data: Data, executor: Executor) -> Data:
        shared, results = session.repeatable(data, executor), {}
        session.fanouts += 1
        for name, step in self.branches:
            output = apply_step(step, session, shared, executor)
            results[name] = to_dict(output)
            session.release(output, shared)
        session.fanouts -= 1
        session.release(shared, data)
        return results

    def _describe(self) -> str:
        return f"fanout({', '.join(f'{name}={describe(step)}' for name, step in self.branches)})"


@dataclass(frozen=True, repr=False)
class Cogroup(AnyJob):
    """One shuffle over named inputs. The sides' stages differ only in their mappers."""

    sides: tuple[tuple[str, Stage], ...]
    text: str = field(compare=False)

    def _apply(self, session: Session, data: Data, executor: Executor) -> Data:
        inputs, names = to_dict(data), [name for name, _ in self.sides]
        if inputs.keys() != set(names):
            raise UsageError(
                f"This cogroup takes a dict of the inputs {show(names)}, and was given "
                f"{show(list(inputs))}. Call it as job({{name: data, ...}}), with {{}} for no data."
            )
        shared = len(set(map(id, inputs.values()))) < len(inputs)
        sides = [
            (stage, session.side(inputs[name], executor, shared)) for name, stage in self.sides
        ]
        return session.stage(sides, executor)

    def _describe(self) -> str:
        return self.text


@dataclass(frozen=True, repr=False)
class Iterate(AnyJob):
    """A step, repeated."""

    step: Step
    times: int
    until: Callable[[dict[Any, Any], dict[Any, Any]], object] | None = None

    def _apply(self, session: Session, data: Data, executor: Executor) -> Data:
        if self.until is None:
            return _in_turn((self.step for _ in range(self.times)), session, data, executor)
        before = for_step(data)
        if isinstance(data, Stream):
            data = before
        for _ in range(self.times):
            output = apply_step(self.step, session, data, executor)
            after = for_step(output)
            session.release(output, data)
            if session.in_caller(self.until, before, after):
                return after
            data = before = after
        raise NotConvergedError(
            f"{name_of(self.until)}(before, after) was still false after "
            f"{counted(self.times, 'round')}. Allow more, or take the last state from `.result`.",
            before,
        )

    def _describe(self) -> str:
        until = "" if self.until is None else f", until={name_of(self.until)}"
        return f"iterate({describe(self.step)}, {self.times}{until})"


def apply_step(step: Step, session: Session, data: Data, executor: Executor) -> Data:
    if isinstance(step, Job):
        return step.apply(session, data, executor)
    return session.call(step, data)


def check_step(step: object) -> None:
    if not callable(step):
        raise UsageError(
            f"A step is a job or a function from a dict to a dict, and {show(step)} is not "
            "callable. Pass the steps one by one, as in pipeline(a, b), and call that on the data."
        )


def describe(step: Step) -> str:
    return repr(step) if isinstance(step, Job) else name_of(step)


def _in_turn(steps: Iterable[Step], session: Session, given: Data, executor: Executor) -> Data:
    data = given
    for step in steps:
        output = apply_step(step, session, data, executor)
        session.release(data, given, output)
        data = output
    return data


def _chosen(executor: Executor | None) -> Executor:
    if executor is None:
        stack = entered.get()
        return stack[-1] if stack else _DEFAULT
    check_executor_type(executor)
    return executor
