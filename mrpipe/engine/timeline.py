"""`Timeline`: every attempt at a task, on every worker."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from toolz import groupby, unique

from mrpipe.text import counted, printable, shortened

Outcome = Literal["done", "crashed", "cancelled"]

_MOST_WORKERS, _MOST_PHASES = 32, 12  # So many are shown.
_COLUMNS, _PIXELS = 64, 200  # How finely time is cut, in text and in a page.
_COLOURS = ["#2f6fb5", "#2a8a62", "#8456b8", "#9a6b12", "#17849a", "#b5489c"]
_STRIPES = "repeating-linear-gradient(135deg,#fff9 0 2px,#fff0 2px 6px)"
_FILLS = {"crashed": "#d22d2d", "cancelled": "#aab0b6", "again": f"{_STRIPES},#666f7a"}
_LEGEND = {"crashed": "the worker died", "cancelled": "given up", "again": "run again"}
_SIGNS = {"crashed": "X", "cancelled": "-", "again": "+"}


class Attempt(NamedTuple):
    """One attempt at the `task` of a stage, which has a number and a `name`.

    Workers count from 1, and times are seconds since the run's first attempt began. The outcome is
    "crashed" if the worker died, and "cancelled" if the attempt was given up, as it is when its
    input is lost. `again` says that the task had been tried before.
    """

    worker: int
    stage: int
    phase: str
    start: float
    end: float
    outcome: Outcome
    name: str = ""
    task: str = ""
    again: bool = False


class Turn(NamedTuple):
    """An attempt as its executor knows it: by any name for the worker, and on its own clock."""

    worker: Hashable
    start: float
    end: float
    outcome: Outcome


@dataclass(frozen=True, repr=False)
class Timeline:
    """What `run.timeline()` returns. Print it, or show it in a notebook, for a chart."""

    attempts: Sequence[Attempt] = ()

    @classmethod
    def of(cls, runners: Iterable[Any]) -> Timeline:
        """From the `attempts` of a run's runners. A virtual clock is not mixed with a real one."""
        by_clock = groupby(lambda runner: runner.executor.virtual_clock, runners)
        own = (
            each
            for runner in by_clock.get(True) or by_clock.get(False, ())
            for each in runner.attempts
        )
        found = sorted(own, key=attrgetter("start"))
        numbers = {name: n for n, name in enumerate(unique(each.worker for each in found), 1)}
        zero = found[0].start if found else 0
        return cls(
            [
                each._replace(
                    worker=numbers[each.worker], start=each.start - zero, end=each.end - zero
                )
                for each in found
            ]
        )

    def remarks(self) -> Iterator[str]:
        """A line for each stage in which a worker died or a task ran again."""
        unusual = (each for each in self.attempts if each.again or each.outcome == "crashed")
        for stage, own in sorted(groupby(attrgetter("stage"), unusual).items()):
            deaths = sum(each.outcome == "crashed" for each in own)
            retries = sum(each.again for each in own)
            died = f", and {counted(deaths, 'worker')} died in it" if deaths else ""
            yield f"stage {stage} had {retries:,} {'retry' if retries == 1 else 'retries'}{died}"

    def __repr__(self) -> str:
        lines = [self._summary()]
        for worker, cells in self._lanes(_COLUMNS).items():
            signs = (" " if each is None else _sign(each) for each in cells)
            lines.append(f"worker {worker:<2} |{''.join(signs)}|")
        if self.attempts:
            phases = (f"{phase[0]} {phase}" for phase in unique(a.phase for a in self.attempts))
            kinds = (f"{_SIGNS[kind]} {_LEGEND[kind]}" for kind in self._kinds())
            lines.append(", ".join([*phases, *kinds]))
        return "\n".join(lines)

    def html(self) -> str:
        """The chart, as a piece of HTML that needs no script and no other file."""
        phases = list(unique(self.attempts, key=attrgetter("stage", "phase")))
        keys = [(_colour(each), _title(each)) for each in phases[:_MOST_PHASES]]
        if len(phases) > _MOST_PHASES:
            keys.append(("none", f"and {counted(len(phases) - _MOST_PHASES, 'later phase')}"))
        keys += [(_FILLS[kind], _LEGEND[kind]) for kind in self._kinds()]
        lanes = "".join(
            f'<span>worker {worker}</span><div style="position:relative;height:20px;'
            f'background:#8881">{"".join(self._bars(cells))}</div>'
            for worker, cells in self._lanes(_PIXELS).items()
        )
        legend = "".join(
            f'<span><span style="display:inline-block;width:14px;height:14px;margin-right:5px;'
            f'vertical-align:-2px;border-radius:2px;background:{fill}"></span>{escape(text)}</span>'
            for fill, text in keys
        )
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="font:14px/20px system-ui,sans-serif;'
            f'overflow-wrap:anywhere"><div>{self._summary()}</div>'
            '<div style="display:grid;grid-template-columns:max-content 1fr;gap:4px 8px;'
            f'margin:8px 0">{lanes}<span></span><div style="display:flex;opacity:.7;'
            f'justify-content:space-between"><span>0 s</span><span>{self._end():,.2f} s</span>'
            f'</div></div><div style="display:flex;flex-wrap:wrap;gap:2px 14px">{legend}</div>'
            "</div>"
        )

    _repr_html_ = html

    def _end(self) -> float:
        return max((each.end for each in self.attempts), default=0)

    def _kinds(self) -> list[str]:
        found = set(map(_kind, self.attempts))
        return [kind for kind in _LEGEND if kind in found]

    def _summary(self) -> str:
        workers = max((each.worker for each in self.attempts), default=0)
        outcomes = Counter(each.outcome for each in self.attempts if each.outcome != "done")
        return (
            f"{counted(len(self.attempts), 'attempt')} on {counted(workers, 'worker')} in "
            f"{self._end():,.2f} s"
            + "".join(f", {count:,} {outcome}" for outcome, count in sorted(outcomes.items()))
            + (f". The first {_MOST_WORKERS} workers are shown." if workers > _MOST_WORKERS else "")
        )

    def _lanes(self, width: int) -> dict[int, list[Attempt | None]]:
        """For each worker, the attempt to show in each slice of time. A crash is never hidden."""
        workers = sorted({each.worker for each in self.attempts})[:_MOST_WORKERS]
        lanes: dict[int, list[Attempt | None]] = {worker: [None] * width for worker in workers}
        scale = width / (self._end() or 1)
        for each in sorted(self.attempts, key=lambda each: each.outcome == "crashed"):
            if each.worker in lanes:
                start = min(round(each.start * scale), width - 1)
                count = max(round(each.end * scale) - start, 1)
                lanes[each.worker][start : start + count] = [each] * count
        return lanes

    def _bars(self, cells: Sequence[Attempt | None]) -> Iterator[str]:
        edges = [n for n in range(len(cells)) if not n or cells[n] is not cells[n - 1]]
        for start, stop in zip(edges, [*edges[1:], len(cells)]):
            if (each := cells[start]) is not None:
                fill = _FILLS.get(each.outcome) or f"{_STRIPES}," * each.again + _colour(each)
                task = shortened(printable(each.task), 80)
                tip = f"{_title(each)}: {task}, {each.end - each.start:,.2f} s, {each.outcome}"
                yield (
                    f'<div title="{escape(tip)}" style="position:absolute;height:100%;'
                    f"left:{100 * start / len(cells):g}%;min-width:1px;border-radius:2px;"
                    f'width:calc({100 * (stop - start) / len(cells):g}% - 1px);background:{fill}">'
                    "</div>"
                )


def _kind(attempt: Attempt) -> str:
    return "again" if attempt.again and attempt.outcome == "done" else attempt.outcome


def _sign(attempt: Attempt) -> str:
    return _SIGNS.get(_kind(attempt), attempt.phase[0])


def _colour(attempt: Attempt) -> str:
    """Each stage has its own colour, which is paler before its reduce phase."""
    colour = _COLOURS[(attempt.stage - 1) % len(_COLOURS)]
    return colour if attempt.phase == "reduce" else f"{colour}99"


def _title(attempt: Attempt) -> str:
    return f"{attempt.stage} {shortened(printable(attempt.name), 40)}, {attempt.phase}"
