"""The node of `cached`, and what counts for all the work inside it."""

from __future__ import annotations

import decimal
import glob
import locale
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar

from mrpipe.code.digests import Digests
from mrpipe.code.fingerprint import fingerprint
from mrpipe.code.users_code import PACKAGE_FOLDER
from mrpipe.engine.cache.folder import Folder
from mrpipe.engine.cache.opened import digest_of_path
from mrpipe.engine.cache.runners import NOT_KEPT, KeepingPasses, KeepingRunner
from mrpipe.engine.cache.splits import of_records
from mrpipe.engine.inputs import Stream
from mrpipe.engine.interpreter import Interpreter, node_function
from mrpipe.engine.values import Dataset, Input, Value
from mrpipe.io.source import Source
from mrpipe.plan.nodes import Node, Outline, Runs, body
from mrpipe.text import show


@dataclass(frozen=True)
class Cached(Node):
    """Run its one part, and keep the work of its passes in a folder."""

    folder: Folder
    depends: tuple[Any, ...] = field(hash=False)

    wraps: ClassVar[bool] = True

    def outline(self) -> Outline:
        return Outline("cached", f"keeps its work in {show(self.folder.path)}", Runs.IN_ITS_PARTS)


@node_function.register
def _cached(node: Cached, interpreter: Interpreter, value: Value) -> Value:
    if interpreter.watcher is not None or interpreter.options.ignores_ties:
        return interpreter.run_plan(body(node), value)  # A tool that studies a job must see it run.
    node.folder.make()
    value, outer = _computed(interpreter, value), (interpreter.passes, interpreter.new_runner)
    common = {**getattr(interpreter.passes, "common", {}), **_settings()}
    for number, each in enumerate(node.depends, len(common)):
        common |= {f"depends {number} {k}": part for k, part in _parts_of(each, node.folder)}
    passes = KeepingPasses(interpreter.passes, node.folder, common)
    interpreter.passes, interpreter.new_runner = passes, partial(KeepingRunner, passes.classes)
    earlier = len(interpreter.tallies)
    try:
        result = _computed(interpreter, interpreter.run_plan(body(node), value))
        for tally in interpreter.tallies[earlier:]:
            if tally.reused < 1 and tally.recomputed_because is None:
                tally.recomputed_because = NOT_KEPT
        return result
    finally:
        interpreter.passes, interpreter.new_runner = outer
        node.folder.trim()


def _computed(interpreter: Interpreter, value: Value) -> Value:
    """The value with no work left waiting, so that none crosses into or out of `cached`."""

    def computed(each: Input) -> Input:
        if each.steps or (isinstance(each.data, Stream) and each.data.length is None):
            return Input(interpreter.stored([each], keep_splits=True), interpreter.tie_of([each]))
        return each

    return Dataset(tuple(map(computed, value.inputs))) if isinstance(value, Dataset) else value


def _settings() -> dict[str, tuple[str, str]]:
    numbers = decimal.getcontext().copy()
    numbers.clear_flags()
    on_error = sys.modules["numpy"].geterr() if "numpy" in sys.modules else {}
    settings = {
        "the release of mrpipe": _release(),
        "the version of Python": sys.version,
        "the decimal context": repr(numbers),
        "numpy.errstate": repr([kind for kind, action in on_error.items() if action == "raise"]),
        "the locale": locale.setlocale(locale.LC_ALL),
        "the time zone": repr((time.tzname, time.timezone)),
    }
    return {name: (text, name) for name, text in settings.items()}


@cache
def _release() -> str:
    """A hash of mrpipe's source, since two installations from git may have one version number."""
    files = sorted(Path(PACKAGE_FOLDER).rglob("*.py"))
    return Digests().of([file.read_bytes() for file in files])


def _parts_of(given: Any, folder: Folder) -> Iterator[tuple[str, tuple[str, str]]]:
    """One item of `depends`: a source's records, or a value and any files that it is a path of."""
    if isinstance(given, Source):
        yield "", (of_records(given, lambda code: fingerprint(code).digest), show(given))
        return
    yield from fingerprint(given, name="a value in depends=").parts.items()
    if isinstance(given, str | os.PathLike) and "\0" not in (name := os.fsdecode(given)):
        name = os.path.expanduser(name)
        for found in [name] if os.path.exists(name) else glob.glob(name, recursive=True):
            inside = (os.path.join(at, file) for at, _, files in os.walk(found) for file in files)
            for path in inside if os.path.isdir(found) else [found]:
                if not os.path.abspath(path).startswith(folder.entries):
                    yield f"file {path}", (digest_of_path(path, folder), f"the file {path}")
