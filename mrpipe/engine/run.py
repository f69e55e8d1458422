"""Running a plan from start to end, and leaving nothing behind."""

from __future__ import annotations

import logging
from typing import Any

from mrpipe.engine import context, joining, nodes, sorting  # noqa: F401  (They register nodes.)
from mrpipe.engine.collector import FewFullCollections
from mrpipe.engine.failures import Failed, add_note, without_engine
from mrpipe.engine.interpreter import Interpreter, RunOptions
from mrpipe.engine.journal import log_event
from mrpipe.engine.stats import Run
from mrpipe.engine.values import Given
from mrpipe.errors import LostBlockError
from mrpipe.plan.nodes import Plan, Read, Write, all_nodes
from mrpipe.text import printable, show

_ATTEMPTS = 4


def run(plan: Plan, data: Any, options: RunOptions) -> Run[Any]:
    """Run a plan. If a block is lost, start again, so long as the input can be read again."""
    attempt = 1
    while True:
        interpreter = Interpreter(options)
        try:
            with FewFullCollections(len(data) if type(data) is dict else 0):
                return _attempt((Read(data), *plan), interpreter)
        except LostBlockError as error:
            if not interpreter.rereadable:
                add_note(error, "mrpipe: the input is an iterator, so the run cannot start again")
            if not interpreter.rereadable or attempt == _ATTEMPTS:
                raise without_engine(error) from error.__cause__
            log_event(logging.WARNING, interpreter.id, f"starting again: {printable(str(error))}")
            attempt += 1


def _attempt(plan: Plan, interpreter: Interpreter) -> Run[Any]:
    passes = interpreter.passes
    counting = context.counters.set(passes.counters)
    try:
        result = _result(plan, interpreter)
    except Failed as failed:
        failure, title = failed.failure, failed.title
    else:
        stages = [t.stats() for t in interpreter.tallies] if interpreter.options.measures else []
        counters = context.finish_counters(passes.counters)
        return Run(result, counters, passes.skipped(), stages, interpreter.id)
    finally:
        context.counters.reset(counting)
        interpreter.close()
    log_event(logging.INFO, interpreter.id, f"{title} failed with {show(failure.error)}")
    raise failure.explained(title)


def _result(plan: Plan, interpreter: Interpreter) -> Any:
    """A dict, or the source that reads the output. An output is opened before any work starts."""
    try:
        for node in all_nodes(plan):
            if isinstance(node, Write):
                interpreter.drafts[id(node.sink)] = node.sink.open()
        value = interpreter.run_plan(plan, Given(None))
        written = interpreter.drafts and isinstance(value, Given)
        return value.data if written else interpreter.to_dict(value)  # type: ignore[union-attr]
    except BaseException:
        for draft in interpreter.drafts.values():
            draft.discard()
        raise
