"""From `FILE.py:NAME` to what the file has under that name."""

from __future__ import annotations

import os
import runpy
import sys
from typing import Any

from mrpipe.errors import UsageError
from mrpipe.jobs.combinators import pipeline
from mrpipe.jobs.job import AnyJob, Job
from mrpipe.text import printable, show


def split_reference(reference: str, noun: str = "job") -> tuple[str, str]:
    """The file and the name.

    >>> split_reference("count.py:job")
    ('count.py', 'job')
    """
    path, _, name = reference.rpartition(":")
    if not path or not name.isidentifier():
        raise UsageError(
            f"Name the {noun} as FILE.py:NAME, such as count.py:{noun}, not {show(reference)}."
        )
    return path, name


def load(reference: str, noun: str, shadows: bool = True) -> Any:
    """The file is no module, so its functions travel whole.

    It may import its neighbours. Without `shadows`, one named `random.py` hides no library.
    """
    path, name = split_reference(reference, noun)
    if not os.path.isfile(path):
        raise UsageError(f"There is no file {show(path)} to load the {noun} from.")
    sys.path.insert(0 if shadows else len(sys.path), os.path.dirname(os.path.abspath(path)))
    names = runpy.run_path(path, run_name=f"__mrpipe_{noun}__")
    if not callable(found := names.get(name)):
        jobs = ", ".join(key for key, value in names.items() if isinstance(value, Job)) or "none"
        hint = f" Its jobs: {jobs}." if noun == "job" else ""
        raise UsageError(f"{printable(path)} has no {noun} named {name}.{hint}")
    return found


def load_job(reference: str, shadows: bool = True) -> AnyJob:
    """A plain function becomes a job of one step."""
    job = load(reference, "job", shadows)
    return job if isinstance(job, Job) else pipeline(job)
