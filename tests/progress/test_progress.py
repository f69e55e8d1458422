import os
import pty
import re
from contextlib import suppress
from itertools import groupby

import pytest

from mrpipe import Processes, Sequential, Testing, Threaded, folds, map_values, mapreducer
from tests.scripts import run_script, start_script

SCRIPT = """
    import sys, time
    from mrpipe import *

    def slow(key, seconds):
        time.sleep(seconds)
        yield key % 2, 1

    job = mapreducer(slow, folds.sum, name="[red]\\x1b]0;title")
    print(job(dict.fromkeys(range(40), {seconds}), executor={executor}))
"""
ANSWER = "{0: 20, 1: 20}\n"


@pytest.mark.parametrize("kind", [Sequential, Testing, Threaded, Processes])
@pytest.mark.parametrize("form", [dict, iter])
def test_a_listener_hears_each_phase_from_start_to_end(kind, form):
    events = []
    job = mapreducer(lambda k, v: [(k % 5, v)], folds.sum, name="sum") | map_values(str)
    with kind(progress=events.append):
        run = job.run(form([(n, n) for n in range(500)]))
    phases = {key: list(own) for key, own in groupby(events, lambda e: (e.stage, e.name, e.phase))}
    assert list(phases) == [(1, "sum", "map"), (1, "sum", "reduce"), (2, "map_values(str)", "map")]
    for own in phases.values():
        assert [e.done for e in own] == sorted(e.done for e in own)
        assert [e.finished for e in own] == [False] * (len(own) - 1) + [True]
    assert phases[1, "sum", "map"][-1][4:7] == (500, 500, "records")
    assert {event.run for event in events} == {run.id}


def test_a_file_gets_plain_lines_and_only_when_asked(tmp_path):
    asked = run_script(SCRIPT.format(seconds=0, executor="Threaded(2, progress=True)"), tmp_path)
    assert asked.stdout == ANSWER
    assert re.fullmatch(r"mrpipe: stage 1 .*, map: 40 records.*\n.*, reduce: .*\n", asked.stderr)
    assert "\x1b" not in asked.stderr
    assert run_script(SCRIPT.format(seconds=0.03, executor="Sequential()"), tmp_path).stderr == ""


def on_a_terminal(script, folder, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "110")
    screen, device = pty.openpty()
    with start_script(script, folder, stderr=device) as process, open(screen, "rb", 0) as file:
        os.close(device)
        drawn = b""
        with suppress(OSError):
            while chunk := file.read(4096):
                drawn += chunk
        assert process.stdout.read() == ANSWER
    return drawn.decode()


@pytest.mark.parametrize(("seconds", "executor"), [(0.05, "Sequential()"), (0.1, "Processes(2)")])
def test_a_terminal_gets_bars_once_a_run_is_a_second_old(seconds, executor, tmp_path, monkeypatch):
    drawn = on_a_terminal(SCRIPT.format(seconds=seconds, executor=executor), tmp_path, monkeypatch)
    for part in ("━", "map", "reduce", "/s", "left", r"[red]\x1b]0;title"):
        assert part in drawn
    assert "\x1b]" not in drawn
    assert drawn.rindex("\x1b[?25h") > drawn.rindex("\x1b[?25l")  # The cursor is back.


@pytest.mark.parametrize(("seconds", "options"), [(0, ""), (0.03, "progress=False")])
def test_a_terminal_stays_quiet_for_a_short_run_or_when_told(
    seconds, options, tmp_path, monkeypatch
):
    script = SCRIPT.format(seconds=seconds, executor=f"Sequential({options})")
    assert on_a_terminal(script, tmp_path, monkeypatch) == ""
