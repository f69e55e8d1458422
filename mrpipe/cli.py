"""The command line: `mrpipe run`, `mrpipe trace` and `mrpipe check`."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import runpy
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import mrpipe
from mrpipe.engine.executor import Executor, Options
from mrpipe.engine.failures import without_engine
from mrpipe.errors import MrpipeError, UsageError, WriteError
from mrpipe.io.files.file import File
from mrpipe.io.files.paths import anchor, find
from mrpipe.io.source import Source
from mrpipe.jobs.job import AnyJob, Job
from mrpipe.text import counted, printable, printable_lines, show

_FORMATS = {
    ".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet",
    ".pickle": "pickle",
}  # fmt: skip


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit code: 1 if the job fails or breaks a rule, and 130 after Ctrl-C."""
    arguments = _parser().parse_args(argv)
    try:
        with _prints_to_stderr():
            lines = arguments.command(arguments, _load_job(arguments.job), _source(arguments))
        _print(lines)
    except KeyboardInterrupt:
        return 130
    except (Exception, SystemExit) as error:  # A job that exits has failed, whatever its code.
        print(_report(error), file=sys.stderr)
        return 1
    return 0


def _run(arguments: argparse.Namespace, job: AnyJob, source: Source[Any, Any]) -> list[str]:
    into = None
    if arguments.into is not None:
        format = arguments.format or _FORMATS.get(Path(arguments.into).suffix.lower(), "pickle")
        into = getattr(mrpipe, f"to_{format}")(arguments.into, overwrite=arguments.overwrite)
    elif arguments.format or arguments.overwrite:
        raise UsageError("--format and --overwrite go with --into FOLDER.")
    with _executor(arguments):
        run = job.run(source, skip=arguments.skip, into=into)
    if arguments.stats:
        print(run, file=sys.stderr)
    elif run.skipped:
        print(f"mrpipe: skipped {counted(len(run.skipped), 'record')}", file=sys.stderr)
    return list(_json_lines(run.result.items())) if isinstance(run.result, dict) else []


def _trace(arguments: argparse.Namespace, job: AnyJob, source: Source[Any, Any]) -> list[str]:
    trace = mrpipe.trace(job, _first(source, arguments.first), splits=arguments.splits)
    if arguments.html is None:
        return [f"{trace}\n"]
    page = trace.html()
    with open(arguments.html, "w", encoding="utf-8") as file:
        file.write(page)
    return []


def _check(arguments: argparse.Namespace, job: AnyJob, source: Source[Any, Any]) -> list[str]:
    from mrpipe.testing import check

    check(job, records := _first(source, arguments.first), any_order=arguments.any_order)
    return [f"No rule is broken on {counted(len(records), 'record')}.\n"]


def _first(source: Source[Any, Any], count: int) -> list[tuple[Any, Any]]:
    if count < 1:
        raise UsageError(f"--first takes a count of 1 or more, not {count}.")
    records = list(islice(source, count + 1))
    if len(records) > count:
        print(f"mrpipe: using the first {count:,} records; see --first", file=sys.stderr)
    return records[:count]


def _load_job(reference: str) -> AnyJob:
    """The job that `FILE.py:NAME` names. It is no module, so its functions travel by value."""
    path, _, name = reference.rpartition(":")
    if not path or not name.isidentifier():
        raise UsageError(
            f"Name the job as FILE.py:NAME, such as count.py:job, not {show(reference)}."
        )
    if not os.path.isfile(path):
        raise UsageError(f"There is no file {show(path)} to load the job from.")
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    names = runpy.run_path(path, run_name="__mrpipe_job__")
    if not callable(job := names.get(name)):
        jobs = ", ".join(key for key, value in names.items() if isinstance(value, Job)) or "none"
        raise UsageError(f"{printable(path)} has no job named {name}. Its jobs: {jobs}.")
    return job if isinstance(job, Job) else mrpipe.pipeline(job)


def _source(arguments: argparse.Namespace) -> Source[Any, Any]:
    paths, reader = arguments.inputs, arguments.reader or _common_reader(arguments.inputs)
    if reader == "pickle" and len(paths) > 1:
        raise UsageError("Give one to_pickle folder at a time.")
    return getattr(mrpipe, f"read_{reader}")(paths[0] if reader == "pickle" else paths)  # type: ignore[no-any-return]


def _common_reader(paths: list[str]) -> str:
    readers = {_reader_for(file): file for file in find(anchor(paths))}
    if len(readers) > 1:
        found = " and ".join(f"{reader} ({file})" for reader, file in readers.items())
        raise UsageError(
            f"The inputs mix {found}. Name files of one kind, or choose with --reader."
        )
    return next(iter(readers), "text")


def _reader_for(file: File) -> str:
    """By its suffix, under that of any compression, or else by its name inside a zip archive."""
    compression = os.path.splitext(file.place.path)[1] if file.codec else ""
    names = file.name.removesuffix(compression), file.member or ""
    suffixes = (os.path.splitext(name)[1].lower() for name in names)
    return next((_FORMATS[suffix] for suffix in suffixes if suffix in _FORMATS), "text")


def _executor(arguments: argparse.Namespace) -> Executor:
    options = Options(progress=arguments.progress, memory=arguments.memory)
    if arguments.cluster:
        return mrpipe.Dask(arguments.cluster, **options)
    if arguments.workers is not None:
        return mrpipe.Processes(arguments.workers, **options)
    return mrpipe.Sequential(**options)


def _json_lines(pairs: Iterable[tuple[Any, Any]]) -> Iterator[str]:
    encode = json.JSONEncoder(default=_jsonable).encode
    read_back = json.JSONDecoder(object_pairs_hook=_refuse_repeats).decode
    for pair in pairs:
        try:
            if "{" in (line := encode(pair)):
                read_back(line)
            yield line + "\n"
        except (RecursionError, TypeError, ValueError) as error:
            raise WriteError(
                f"The result for the key {show(pair[0])} cannot be printed as JSON ({error}). End "
                "the job with map_values to convert it, or keep it as it is with --into FOLDER."
            ) from None


def _refuse_repeats(fields: list[tuple[str, Any]]) -> None:
    """JSON spells the keys 1 and "1" alike, and a reader would keep only one of them."""
    if len(dict(fields)) < len(fields):
        raise ValueError(f"two keys of one dict are spelt alike in {show(fields)}")


def _jsonable(value: Any) -> Any:
    """The obvious JSON form of a value that has none of its own."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=lambda member: json.dumps(member, default=_jsonable))
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m"):
        value = value.astype(str)  # NumPy would list nanosecond times as bare integers.
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    if hasattr(value, "as_integer_ratio"):  # A Decimal or a Fraction, with all its digits.
        return str(value)
    raise TypeError(f"it holds {show(value)}")


@contextmanager
def _prints_to_stderr() -> Iterator[None]:
    """What a job prints, on any worker, must not mix with its result."""
    sys.stdout.flush()
    real = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(real, 1)
        os.close(real)


def _print(lines: list[str]) -> None:
    with (
        suppress(BrokenPipeError),  # As after `| head`.
        open(1, "w", encoding=sys.stdout.encoding, errors="replace", closefd=False) as out,
    ):
        out.writelines(lines)


def _report(error: BaseException) -> str:
    """A traceback if the user's own code is in it, and else just the message."""
    if isinstance(error, MrpipeError) or without_engine(error).__traceback__ is None:
        notes = getattr(error, "__notes__", [])
        text = "\n".join([f"{type(error).__name__}: {error}", *notes])
    else:
        text = "".join(traceback.format_exception(error)).rstrip()
    return printable_lines(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="mrpipe", description="Run, trace or check a job.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Any, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(function.__name__[1:], help=summary, description=summary)
        sub.set_defaults(command=function)
        sub.add_argument("job", metavar="FILE.py:NAME", help="a job, by its file and variable")
        sub.add_argument("inputs", metavar="INPUT", nargs="+", help="files, folders, globs or URLs")
        readers = ["text", "files", "csv", "jsonl", "parquet", "pickle"]
        sub.add_argument("--reader", choices=readers, help="by default, chosen by the suffix")
        return sub

    run = command(_run, "Run a job, and print one JSON [key, value] a line.")
    place = run.add_mutually_exclusive_group()
    place.add_argument("--workers", type=int, metavar="N", help="run on N processes")
    place.add_argument("--cluster", metavar="ADDRESS", help="run on this Dask scheduler")
    run.add_argument("--into", metavar="FOLDER", help="write the result there, and print nothing")
    formats = ["pickle", "jsonl", "csv", "parquet"]
    run.add_argument("--format", choices=formats, help="for --into; by its suffix, or pickle")
    run.add_argument("--overwrite", action="store_true", help="replace a result in that folder")
    run.add_argument("--memory", metavar="SIZE", help="spill to disk past this, such as 500MB")
    run.add_argument("--skip", type=int, default=0, metavar="N", help="allow N bad records")
    run.add_argument("--progress", action=argparse.BooleanOptionalAction, help="on stderr")
    run.add_argument("--stats", action="store_true", help="print a table of the stages on stderr")

    trace = command(_trace, "Show each record's way through a job.")
    trace.add_argument("--splits", type=int, default=3, metavar="N", help="cut into N splits (3)")
    trace.add_argument("--html", "-o", metavar="FILE", help="write the page, and print no table")

    check = command(_check, "Look for a broken rule, and exit with 1 if there is one.")
    check.add_argument("--any-order", action="store_true", help="input order must not matter")
    for sub in (trace, check):
        about = "use only the first N records (10,000)"
        sub.add_argument("--first", type=int, default=10_000, metavar="N", help=about)
    return parser
