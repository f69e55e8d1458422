"""The fresh processes of one check, and how the job gets to them."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import product
from typing import Any

from toolz import partition_all

from mrpipe.code.pickled import pickles
from mrpipe.errors import RuleError
from mrpipe.executors.environment import Observer
from mrpipe.jobs.job import AnyJob, Job
from mrpipe.plan.nodes import Call, Loop, Node, rewritten
from mrpipe.plan.stages import stages_of
from mrpipe.testing.executor import sendable
from mrpipe.testing.transport import dumps_whole
from mrpipe.testing.trial_process import CallerStep, PackedJob, TrialProcess
from mrpipe.text import name_of, show

_AT_ONCE = 4


class TrialPool(ExitStack):
    """`first` runs every trial. The `others` have other hash seeds, and a clock years ahead."""

    def __init__(self, job: AnyJob) -> None:
        super().__init__()
        self.job = job
        self._around = Observer().look()

    def start(self) -> None:
        """Start two processes, and send the job in the most faithful way that they can load."""
        for stage in stages_of(self.job.plan, every_side=True):
            sendable(stage)
        self.first = self.enter_context(self._process(1))
        second = self.enter_context(self._process(2, later=True))
        self.others = [second]
        problem = ""
        # Plain steps need not travel, and a module that only the caller can import goes by value.
        for by_value, keep_all in product((False, True), repeat=2):
            self._sent, caller_steps = _without_caller_steps(self.job, keep_all)
            try:
                self._packed = PackedJob(dumps_whole(self._sent, by_value), by_value, caller_steps)
            except Exception as error:
                problem = problem or show(error)
                continue
            for process in (self.first, second):
                process.start_loading(self._packed)
            self.loaded, also = self.first.loaded(), second.loaded()
            if not (self.loaded.problem or also.problem):
                return
            problem = problem or self.loaded.problem or also.problem
        raise RuleError(
            f"A fresh process cannot load the job's functions: {problem}. What pickles by name, "
            "such as a function under lru_cache, must be defined in a module that can be imported.",
            "unpicklable",
        )

    def quick_processes(self, count: int) -> Generator[TrialProcess, None, None]:
        """Processes with further hash seeds, for a first look.

        They get the user's code by value if they can, since imports take most of a process's time.
        That is not quite the job, so what one of them sees is only a reason to try its seed.
        """
        try:
            job = self._packed._replace(data=dumps_whole(self._sent, by_value=True), by_value=True)
        except Exception:
            job = self._packed
        for seeds in partition_all(_AT_ONCE, range(3, 3 + count)):
            with ExitStack() as stack:
                batch = [stack.enter_context(self._process(seed)) for seed in seeds]
                for process in batch:
                    process.start_loading(job)
                yield from (process for process in batch if not process.loaded().problem)

    @contextmanager
    def with_seed(self, seed: int) -> Iterator[None]:
        """Inside the block, the `others` include a process with this hash seed."""
        with self._process(seed, later=True) as process:
            process.start_loading(self._packed)
            before = self.others
            self.others = before if process.loaded().problem else [*before, process]
            yield
            self.others = before

    def _process(self, seed: int, later: bool = False) -> closing[TrialProcess]:
        return closing(TrialProcess(seed, self._around, later))


def _without_caller_steps(job: AnyJob, keep_all: bool) -> tuple[AnyJob, list[Any]]:
    """The job with stand-ins for its plain steps, all or those that do not pickle, and those."""
    kept: list[Any] = []

    def stand_in(step: Any) -> Any:
        if not keep_all and pickles(step):
            return step
        kept.append(step)
        return CallerStep(len(kept) - 1, name_of(step))

    def changed(node: Node) -> Node:
        if isinstance(node, Call):
            return Call(stand_in(node.function))
        if isinstance(node, Loop) and node.until is not None:
            return replace(node, until=stand_in(node.until))
        return node

    return Job(rewritten(job.nodes, changed)), kept
