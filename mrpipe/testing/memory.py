"""Making a job forget between trials, as far as it can bear that."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter

from mrpipe.testing.slate import Slate
from mrpipe.testing.trials import Outcome, Trial

_SECONDS_OF_SETTING_UP = 0.05


class Memory:
    """Puts the job's state back before each trial that is not `warm`, with two exceptions.

    A job may set up something out of reach, such as a table in a database, and fail when it does so
    again. Then nothing is put back. And one that is slow to start, as when it loads a model, keeps
    what it has once a warm trial has shown that to change no answer.
    """

    def __init__(self, job: object, slate: Slate) -> None:
        self.job = job
        self.slate: Slate | None = slate
        self.has_run = self.bears_it = False
        self.cold_seconds, self.cold_result = math.inf, b""

    def run(self, trial: Trial, attempt: Callable[[Trial], Outcome]) -> Outcome:
        if self.slate is None:
            return attempt(replace(trial, alone=False))
        if trial.warm:
            return self._warm(trial, attempt)
        before = Slate(self.job) if self.has_run and not self.bears_it else None
        self.slate.restore()
        start = perf_counter()
        outcome = attempt(trial)
        if trial == Trial(audited=True):  # The first trial of another input.
            self.cold_seconds = math.inf
        self.cold_seconds = min(self.cold_seconds, perf_counter() - start)
        self.cold_result = outcome.result or b""
        if before is not None:
            self.bears_it = True
            if outcome.failure is not None:
                before.restore()
                if (again := attempt(trial)).failure is None:
                    self.slate, outcome = None, again
        self.has_run |= outcome.pairs > 0
        return outcome

    def _warm(self, trial: Trial, attempt: Callable[[Trial], Outcome]) -> Outcome:
        start = perf_counter()
        outcome = attempt(trial)
        saved = self.cold_seconds - 2 * (perf_counter() - start)
        if outcome.result == self.cold_result and saved > _SECONDS_OF_SETTING_UP:
            self.slate = Slate(self.job)
        return outcome
