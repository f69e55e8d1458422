"""Runs a student's code under Pyodide, and answers the page in JSON."""

import io
import json
import linecache
import re
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout
from html import escape
from pathlib import Path
from symtable import symtable
from types import ModuleType

import mrpipe
from mrpipe import RuleError, Simulated, UsageError, map_values, pipeline, trace
from mrpipe.text import printable_lines

FILE = "job.py"
MOST_TEXT = 10_000
TIMELINE = """<body style="margin: 16px clamp(10px, 3vw, 48px); font: 14px system-ui, sans-serif">
<h3>{title}</h3>{chart}<ul style="padding-left: 18px">{remarks}</ul>
<p style="color: #5b6577">Each bar is an attempt at a task. Another seed gives another history.</p>
"""

# `from mrpipe import *` leaves out what needs files, threads or processes, which would not load.
_ELSEWHERE = ("read_", "to_", "Dask", "Memcached", "Pool", "Processes", "Threaded")
mrpipe.__all__[:] = [name for name in mrpipe.__all__ if not name.startswith(_ELSEWHERE)]


def answer(action, code, grader, seconds):
    """Draw, check or grade the `job` that `code` defines."""
    printed = _Printed()
    try:
        with redirect_stdout(printed), redirect_stderr(printed):
            names = _executed(code)
            reply = _draw(names, code) if action == "draw" else _judge(names, grader)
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


def _draw(names, code):
    # A name that is only imported, as toolz's `partition` may be, is no option.
    symbols = symtable(code, FILE, "exec").get_symbols()
    own = {each.get_name() for each in symbols if each.is_assigned()} & names.keys()
    options = {name: names[name] for name in own & {"splits", "reducers", "partition"}}
    traced = trace(names["job"], names["data"], **options)
    reply = {"trace": traced.html(), "result": _clipped(repr(traced.result), 2000)}
    if "executor" in own:
        reply["timeline"] = _timeline(names["job"], names["data"], names["executor"])
    return reply


def _timeline(job, data, executor):
    if not isinstance(executor, Simulated):
        raise UsageError("A browser has no threads or processes. Write: executor = Simulated(3)")
    timeline = pipeline(job).run(data, executor=executor).timeline()
    remarks = "".join(f"<li>{escape(remark.capitalize())}.</li>" for remark in timeline.remarks())
    return TIMELINE.format(title=escape(repr(executor)), chart=timeline.html(), remarks=remarks)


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
    if isinstance(error, ModuleNotFoundError):
        return f"{text}. The playground has the standard library, toolz and Hypothesis."
    if isinstance(error, RuleError):  # Its paragraphs are wrapped for a terminal, which is wider.
        text = re.sub(r"(?m)^(\S.{70,})\n(?=\S)", r"\1 ", text)
    return re.sub(r"^(mrpipe\.errors\.\w+|AssertionError): ", "", text)


def _line(error, code):
    """The innermost line of the student's code, or else that of what the message names."""
    if isinstance(error, SyntaxError) and error.filename == FILE:
        return error.lineno
    if isinstance(error, RuleError) and error.rule == "model":  # Any line may be the wrong one.
        return None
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
