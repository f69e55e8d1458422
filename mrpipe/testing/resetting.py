"""When to put a job's state back between trials."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter

from mrpipe.testing.saved_state import SavedState
from mrpipe.testing.trials import Outcome, Trial

_SECONDS_OF_SETTING_UP = 0.05


class Resetter:
    """Puts the job's state back before each trial that is not `warm`, with two exceptions.

    A job may set up something out of reach, such as a table in a database, and fail when it does so
    again. Then nothing is put back. And one that is slow to start, as when it loads a model, keeps
    what it has once a warm trial has shown that to change no answer.
    """

    def __init__(self, job: object, saved: SavedState) -> None:
        self.job = job
        self.saved: SavedState | None = saved
        self.has_run = self.tried_reset = False
        self.cold_seconds, self.cold_result = math.inf, b""

    def run(self, trial: Trial, attempt: Callable[[Trial], Outcome]) -> Outcome:
        if self.saved is None:
            return attempt(replace(trial, reset_each_call=False))
        if trial.warm:
            return self._warm(trial, attempt)
        before = SavedState(self.job) if self.has_run and not self.tried_reset else None
        self.saved.restore()
        start = perf_counter()
        outcome = attempt(trial)
        if trial == Trial(audited=True):  # The first trial of another input.
            self.cold_seconds = math.inf
        self.cold_seconds = min(self.cold_seconds, perf_counter() - start)
        self.cold_result = outcome.result or b""
        if before is not None:
            self.tried_reset = True
            if outcome.failure is not None:
                before.restore()
                if (again := attempt(trial)).failure is None:
                    self.saved, outcome = None, again
        self.has_run |= outcome.most_pairs > 0
        return outcome

    def _warm(self, trial: Trial, attempt: Callable[[Trial], Outcome]) -> Outcome:
        start = perf_counter()
        outcome = attempt(trial)
        spared = self.cold_seconds - 2 * (perf_counter() - start)
        if outcome.result == self.cold_result and spared > _SECONDS_OF_SETTING_UP:
            self.saved = SavedState(self.job)
        return outcome
