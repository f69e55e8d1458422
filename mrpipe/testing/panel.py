"""The witnesses of one check: getting the job to them, and finding hash seeds that matter."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

from toolz import partition_all

from mrpipe.engine.parcels import pickles
from mrpipe.errors import RuleError
from mrpipe.executors.audit import sendable
from mrpipe.executors.surroundings import Observer
from mrpipe.jobs import AnyJob, Cogroup, Fanout, Iterate, Job, Pipeline, StageJob
from mrpipe.testing.transport import carry
from mrpipe.testing.witness import AtHome, Witness
from mrpipe.text import name_of, show

_AT_ONCE = 4


class Panel(ExitStack):
    """`first` runs every trial. The `others` have other hash seeds, and a clock years ahead."""

    def __init__(self, job: AnyJob) -> None:
        super().__init__()
        self.job = job
        self.around = Observer().look()

    def convene(self) -> None:
        """Start two witnesses, and send the job in the most faithful way that they can load."""
        _rebuilt(self.job, lambda step: step, sendable)
        self.first, self.others = self._started(1, later=False), [self._started(2)]
        problem = ""
        # Plain steps need not travel, and a module that only the caller can import goes by value.
        for self.by_value in (False, True):
            for stays in (lambda step: not pickles(step), lambda step: True):
                self.sent, self.at_home = _split(self.job, stays)
                try:
                    self._pickle = carry(self.sent, self.by_value)
                except Exception as error:
                    problem = problem or show(error)
                    continue
                for witness in (self.first, *self.others):
                    witness.start_loading(self._pickle, self.at_home)
                self.loaded, second = self.first.loaded(), self.others[0].loaded()
                if not (self.loaded.problem or second.problem):
                    return
                problem = problem or self.loaded.problem or second.problem
        raise RuleError(
            f"A fresh process cannot load the job's functions: {problem}. What pickles by name, "
            "such as a function under lru_cache, must be defined in a module that can be imported.",
            "unpicklable",
        )

    def scouts(self, count: int) -> Generator[tuple[Witness, bool], None, None]:
        """Witnesses with further seeds, and whether each wants its data by value.

        They get the user's code by value if they can, since imports take most of a witness's time.
        That is not quite the job, so what a scout sees is only a reason to try its seed.
        """
        try:
            job, by_value = carry(self.sent, by_value=True), True
        except Exception:
            job, by_value = self._pickle, self.by_value
        for seeds in partition_all(_AT_ONCE, range(3, 3 + count)):
            with ExitStack() as stack:
                batch = [stack.enter_context(closing(Witness(s, self.around))) for s in seeds]
                for scout in batch:
                    scout.start_loading(job, self.at_home)
                yield from ((scout, by_value) for scout in batch if not scout.loaded().problem)

    @contextmanager
    def joined_by(self, seed: int) -> Iterator[None]:
        with closing(Witness(seed, self.around, later=True)) as witness:
            witness.start_loading(self._pickle, self.at_home)
            before = self.others
            self.others = before if witness.loaded().problem else [*before, witness]
            yield
            self.others = before

    def _started(self, seed: int, later: bool = True) -> Witness:
        return self.enter_context(closing(Witness(seed, self.around, later)))


def _split(job: AnyJob, stays: Callable[[Any], bool]) -> tuple[AnyJob, list[Any]]:
    """The job with stand-ins for the plain steps that stay in the caller, and those steps."""
    at_home: list[Any] = []

    def stand_in(step: Any) -> Any:
        if not stays(step):
            return step
        at_home.append(step)
        return AtHome(len(at_home) - 1, name_of(step))

    return _rebuilt(job, stand_in, lambda stage: None), at_home


def _rebuilt(step: Any, plain: Callable[[Any], Any], visit: Callable[[Any], object]) -> Any:
    """`step`, with each function that runs in the caller replaced, and each stage visited."""

    def again(inner: Any) -> Any:
        return _rebuilt(inner, plain, visit)

    match step:
        case Pipeline():
            return replace(step, parts=tuple(map(again, step.parts)))
        case Fanout():
            return replace(step, branches=tuple((name, again(b)) for name, b in step.branches))
        case Iterate():
            until = None if step.until is None else plain(step.until)
            return replace(step, step=again(step.step), until=until)
        case StageJob():
            visit(step.stage)
        case Cogroup():
            for _, stage in step.sides:
                visit(stage)
    return step if isinstance(step, Job) else plain(step)
