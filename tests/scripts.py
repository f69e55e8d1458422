"""Running a user's program in an interpreter of its own."""

import os
import subprocess
import sys
import time
from textwrap import dedent

import psutil


def start_script(text, folder, *arguments, **options):
    """Its temporary files go to `folder / "tmp"`."""
    (folder / "script.py").write_text(dedent(text), encoding="utf-8")
    (folder / "tmp").mkdir(exist_ok=True)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, *(arguments or ["script.py"])]
    environment = {**os.environ, "TMPDIR": str(folder / "tmp")}
    return subprocess.Popen(command, cwd=folder, env=environment, **{**pipes, **options})


def run_script(text, folder, *arguments, code=0, **options):
    with start_script(text, folder, *arguments, **options) as process:
        try:
            out, err = process.communicate(timeout=100)
        finally:
            process.kill()  # Leaving the block would wait for one that hangs.
    assert process.returncode == code, out + err
    assert list((folder / "tmp").iterdir()) == []
    return subprocess.CompletedProcess(process.args, code, out, err)


def eventually(condition, seconds=30):
    """Wait for it. The limit is only there to end a test that would hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
