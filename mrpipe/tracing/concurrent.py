"""How `trace` records `map_concurrent`."""

from __future__ import annotations

from mrpipe.engine.concurrent.node import Concurrent
from mrpipe.engine.inputs import Stream, records_of
from mrpipe.engine.interpreter import Interpreter, run_node
from mrpipe.engine.values import Dataset, Value
from mrpipe.plan.stages import Stage
from mrpipe.tracing.recording import Recorder, recording_function


@recording_function.register
def _calls(node: Concurrent, recorder: Recorder, interpreter: Interpreter, value: Value) -> Value:
    """The calls are made as usual. A stage in their place then gives each record its result."""
    records = list(records_of(interpreter.data(value)))
    given = Dataset.of(Stream(records, len(records)))
    results = iter(records_of(interpreter.data(run_node(node, interpreter, given))))
    interpreter.tallies.pop()  # That stage takes over its number.
    stage = Stage(node.stage.name, lambda *_: [next(results)])
    # It runs now, or a later `take` would stop it before it has shown every call.
    return interpreter.repeatable(recorder.node(interpreter, stage, given))
