"""A session that runs a job as usual, and links each step's records to those of the step before."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

from mrpipe.engine.executor import Executor, Inline
from mrpipe.engine.inputs import Data, to_dict
from mrpipe.engine.session import Session
from mrpipe.engine.shuffle.output import StageOutput
from mrpipe.jobs.job import AnyJob, Cogroup, Fanout, Iterate, Pipeline, Step, apply_step
from mrpipe.plan.stages import Stage
from mrpipe.text import counted, name_of
from mrpipe.tracing.brief import brief
from mrpipe.tracing.model import Item, Origin, Row, Split, StepTrace
from mrpipe.tracing.stage_recording import StageRecorder, Upstream

_HERE = Inline(progress=False)


@dataclass
class _Flow:
    """The items of the data between two steps, by position, since keys may repeat.

    Lazy data is not read ahead: `make` makes each item when a step first reads its record.
    """

    items: list[Item] = field(default_factory=list)
    make: Upstream = lambda _, key, text: Item(key, text)
    nested: dict[Any, _Flow] = field(default_factory=dict)

    def at(self, position: int, key: Any, text: str) -> Item:
        if position == len(self.items):
            self.items.append(self.make(position, key, text))
        return self.items[position]

    def read(self, data: Mapping[Any, Any]) -> list[Item]:
        """An item for each record, as a step sees it now."""
        texts = enumerate(zip(data, map(brief, data.values())))
        return [Item(key, text, (self.at(position, key, text),)) for position, (key, text) in texts]

    def inside(self, record: Item) -> _Flow:
        """The flow of the data that is the value of one record, as a side of a join is."""
        [whole] = record.sources

        def make(position: int, key: Any, text: str) -> Item:
            if isinstance(whole, Origin):
                return Origin((record.key, key), text, place=(*whole.place, position))
            return whole

        return self.nested.setdefault(record.key, _Flow(make=make))


@dataclass(frozen=True, repr=False)
class _Hook(AnyJob):
    """Stands for a step inside a job, so that the job's own code still decides what runs when."""

    instead: Callable[[Data], Data]

    def _apply(self, session: Session, data: Data, executor: Executor) -> Data:
        return self.instead(data)

    def _describe(self) -> str:
        return "a traced step"


class Recorder(Session):
    """Runs everything in the calling thread, whatever a job is tied to."""

    def __init__(self, splits: int) -> None:
        super().__init__(only=_HERE)
        self.steps: list[StepTrace] = []
        self._splits, self._numbers = splits, count(1)
        self._within: tuple[str, ...] = ()
        self._flow = _Flow(make=lambda position, key, text: Origin(key, text, place=(position,)))
        self._sides: list[tuple[str, _Flow]] = []

    def record(self, job: Step, data: Any) -> tuple[dict[Any, Any], list[Item]]:
        """The job's result, and an item for each of its keys."""
        result = self.run(self._hooked(job).apply, data, _HERE).result
        return result, self._flow.read(result)

    def stage(self, sides: Sequence[tuple[Stage, Data]], executor: Executor) -> StageOutput:
        stage, flows, self._sides = sides[0][0], self._sides or [("split", self._flow)], []
        recorder = StageRecorder(stage, self._splits)
        wrapped = [
            (recorder.wrapped(side, name, flow.at), data)
            for (side, data), (name, flow) in zip(sides, flows)
        ]
        output = super().stage(wrapped, executor)
        step = StepTrace(
            "stage",
            stage.name,
            self._within,
            *recorder.finish(output),
            number=next(self._numbers),
            shuffles=stage.reduce is not None,
            combines=stage.combines,
            otherwise=recorder.otherwise,
        )
        self.steps.append(step)
        self._flow = _Flow(step.outputs)
        return output

    def call(self, step: Callable[[dict[Any, Any]], Any], data: Data) -> Data:
        given = data if isinstance(data, dict) else to_dict(data)  # A Counter stays one.
        split, whole = _gathered("dict", self._flow.read(given))
        self._flow = _Flow(make=lambda _, key, text: Item(key, text, (whole,)))
        groups = [Row(whole, self._flow.items)]
        self.steps.append(StepTrace("call", name_of(step), self._within, [split], groups))
        return super().call(step, given)

    def _hooked(self, step: Step) -> _Hook:
        return _Hook(partial(self._follow, step))

    def _follow(self, step: Step, data: Data) -> Data:
        match step:
            case Pipeline(parts=parts):
                step = replace(step, parts=tuple(map(self._hooked, parts)))
            case Iterate(step=body):
                rounds = count(1)
                each = _Hook(lambda data: self._part(f"round {next(rounds)}", body, data))
                step = replace(step, step=each)
            case Fanout():
                return self._fanout(step, data)
            case Cogroup(sides=sides):
                data = to_dict(data)
                given = {each.key: self._flow.inside(each) for each in self._flow.read(data)}
                self._sides = [(name, given[name]) for name, _ in sides if name in given]
        return apply_step(step, self, data, _HERE)

    def _part(self, name: str, step: Step, data: Data) -> Data:
        around, self._within = self._within, (*self._within, name)
        output = self._follow(step, data)
        self._within = around
        return output

    def _fanout(self, job: Fanout, data: Data) -> Data:
        shared, splits, groups, nested = self._flow, [], [], {}

        def branch(name: str, step: Step, data: Data) -> Data:
            self._flow = shared
            output = self._part(f"branch {name}", step, data)
            result = to_dict(output)
            self.release(output, data)
            split, whole = _gathered(name, self._flow.read(result))
            splits.append(split)
            groups.append(Row(whole, [Item(name, brief(result), (whole,))]))
            nested[name] = _Flow(list(whole.sources))
            return result

        hooks = tuple((name, _Hook(partial(branch, name, step))) for name, step in job.branches)
        output = replace(job, branches=hooks).apply(self, data, _HERE)
        self.steps.append(StepTrace("fanout", "fanout", self._within, splits, groups))
        self._flow = _Flow(self.steps[-1].outputs, nested=nested)
        return output


def _gathered(name: str, records: list[Item]) -> tuple[Split, Item]:
    """Records as one dict. Its one item keeps the links linear when all leads to all."""
    whole = Item(name, counted(len(records), "record"), tuple(records))
    return Split(name, [Row(record) for record in records]), whole
