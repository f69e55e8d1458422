"""Runs a student's code under Pyodide, and answers the page in JSON."""

import io
import json
import linecache
import re
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import ModuleType

import mrpipe
from mrpipe import UsageError, map_values, trace
from mrpipe.text import printable_lines

FILE = "job.py"
MOST_TEXT = 10_000

# `from mrpipe import *` leaves out what needs files, threads or processes, which would not load.
_ELSEWHERE = ("read_", "to_", "Dask", "Memcached", "Pool", "Processes", "Threaded")
mrpipe.__all__[:] = [name for name in mrpipe.__all__ if not name.startswith(_ELSEWHERE)]


def answer(action, code, grader, seconds):
    """Draw, check or grade the `job` that `code` defines."""
    printed = _Printed()
    try:
        with redirect_stdout(printed), redirect_stderr(printed):
            names = _executed(code)
            reply = _draw(names) if action == "draw" else _judge(names, grader)
    except BaseException as error:
        reply = {"error": _clipped(_message(error, seconds)), "line": _line(error, code)}
    return json.dumps({**reply, "printed": _clipped(printed.getvalue())})


def _executed(code):
    """The names that the code defines, when it runs as a script of its own."""
    Path(FILE).write_text(code, encoding="utf-8")
    linecache.clearcache()
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = FILE
    exec(compile(code, FILE, "exec"), vars(module))
    for name, example in [("job", "mapreducer(map, reduce)"), ("data", '{1: "to be"}')]:
        if name not in vars(module):
            raise UsageError(f"The code must define `{name}`, as in: {name} = {example}")
    return vars(module)


def _draw(names):
    options = {name: names[name] for name in ("splits", "reducers", "partition") if name in names}
    traced = trace(names["job"], names["data"], **options)
    reply = {"trace": traced.html(), "result": _clipped(repr(traced.result), 2000)}
    if "executor" in names:
        run = names["job"].run(names["data"], executor=names["executor"])
        reply["timeline"] = run.timeline().html()
    return reply


def _judge(names, grader):
    if grader:
        course = {"__name__": "course"}
        exec(compile(grader, "grader.py", "exec"), course)
        with redirect_stdout(verdict := _Printed()):
            course["grade"](names["job"])
        return {"passed": verdict.getvalue().splitlines()[-1]}
    from mrpipe.testing import check

    check(names["job"], names["data"], processes=False)
    return {"passed": "Passed. The job breaks no rule on this data."}


def _message(error, seconds):
    if isinstance(error, KeyboardInterrupt):
        return f"Stopped after {seconds} seconds. Does the code loop for ever?"
    if isinstance(error, SyntaxError):
        return f"{type(error).__name__}: {error.msg}"
    text = "".join(traceback.format_exception_only(error)).rstrip()
    return re.sub(r"^(mrpipe\.errors\.\w+|AssertionError): ", "", text)


def _line(error, code):
    """The innermost line of the student's code, or else that of what the message names."""
    if isinstance(error, SyntaxError) and error.filename == FILE:
        return error.lineno
    frames = traceback.walk_tb(error.__traceback__)
    if lines := [line for frame, line in frames if frame.f_code.co_filename == FILE]:
        return lines[-1]
    text = "".join(traceback.format_exception_only(error))
    if place := re.search(rf"{re.escape(FILE)}(?:, line |:)(\d+)", text):
        return int(place[1])
    if stage := re.search(r"in stage \d+ \((.*)\), (\w+) phase", text):
        mapper, _, reducer = stage[1].partition(" -> ")
        function = re.findall(r"[\w.]+", (stage[2] != "map" and reducer) or mapper)[-1:]
        for sign in [*(f"def {name}(" for name in function), f'"{stage[1]}"', *function]:
            if (start := code.rfind(sign)) >= 0:
                return code.count("\n", 0, start) + 1
    return None


def _clipped(text, most=MOST_TEXT):
    return printable_lines(text[:most].expandtabs()) + (" ..." if len(text) > most else "")


class _Printed(io.StringIO):
    """Keeps the start of what is printed, so that a loop that prints cannot fill memory."""

    def write(self, text):
        super().write(text[: max(MOST_TEXT + 1 - self.tell(), 0)])
        return len(text)


trace(map_values(abs), {1: 1}).html()  # So that imports do not count against the first time limit.
