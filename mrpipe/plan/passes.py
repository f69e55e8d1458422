"""A pass is one read of an input, with all the steps that run on each record as it is read.

It holds every shuffle-free step up to the next shuffle, and the map side of that shuffle. Nothing
between its steps is stored or pickled. The branches of a fanout share one pass.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from mrpipe.plan.nodes import Loop, Node, On, Plan, body
from mrpipe.plan.stages import Stage

#: Each step of a pass is a frame on Python's stack, so a longer chain becomes several passes.
MOST_STEPS = 100


@dataclass(frozen=True)
class Branch:
    """Shuffle-free steps, and what becomes of their records.

    `end` is a `Stage` whose map side takes them, a `Draft` that writes them, or None to store them.
    """

    steps: tuple[Stage, ...] = ()
    end: Any = None

    @property
    def stages(self) -> tuple[Stage, ...]:
        """Its steps, and its end if that is a stage."""
        return (*self.steps, self.end) if isinstance(self.end, Stage) else self.steps


@dataclass(frozen=True)
class Pass:
    """What a map task does: run the `steps` on each record, and give the result to each branch."""

    steps: tuple[Stage, ...]
    branches: tuple[Branch, ...]

    @property
    def stages(self) -> tuple[Stage, ...]:
        """All its stages. A task's report names a stage by its position here."""
        return sum((branch.stages for branch in self.branches), self.steps)

    def with_stages(self, change: Callable[[Stage], Stage]) -> Pass:
        """The same pass, with `change(stage)` in place of each stage."""
        branches = (
            Branch(
                tuple(map(change, b.steps)), change(b.end) if isinstance(b.end, Stage) else b.end
            )
            for b in self.branches
        )
        return Pass(tuple(map(change, self.steps)), tuple(branches))


def first_branch(plan: Plan, tie: object) -> tuple[Branch, Plan]:
    """The start of a plan that can share a pass under this tie, and the rest of the plan.

    >>> from mrpipe import folds, map_values, mapreducer
    >>> job = map_values(abs) | mapreducer(max, folds.sum, name="add") | map_values(str)
    >>> branch, rest = first_branch(job.plan, tie=None)
    >>> [stage.name for stage in branch.stages], len(rest)
    (['map_values(abs)', 'add'], 1)
    """
    steps: list[Stage] = []
    while (plan := _opened(plan, tie)) and len(steps) < MOST_STEPS:
        node = plan[0]
        if not isinstance(node, Stage):
            break
        plan = plan[1:]
        if node.shuffles:
            return Branch(tuple(steps), node), plan
        steps.append(node)
    return Branch(tuple(steps)), plan


def first_node(plan: Plan) -> Node | None:
    """The node that gets the plan's input, inside any loops and ties to executors."""
    while plan and plan[0].wraps:
        plan = body(plan[0])
    return plan[0] if plan else None


def last_node(plan: Plan) -> Node | None:
    """The node that gives the plan's result, inside any loops and ties to executors."""
    while plan and plan[-1].wraps:
        plan = body(plan[-1])
    return plan[-1] if plan else None


def _opened(plan: Plan, tie: object) -> Plan:
    """The same plan, with a needless tie or a loop's first round written out at its start."""
    while plan:
        match node := plan[0]:
            case On() if node.executor is None or node.executor is tie:
                plan = (*body(node), *plan[1:])
            case Loop(times, None) if times and isinstance(first_node(plan), Stage):
                plan = (*body(node), replace(node, times=times - 1), *plan[1:])
            case Loop(0, None):
                plan = plan[1:]
            case _:
                break
    return plan
