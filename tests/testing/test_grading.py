import json
import subprocess
import sys

import pytest

SPEC = """
from collections import Counter
from mrpipe.testing import check

def spec(job):
    assert job({}) == {}, "no lines have no words"
    check(job, {1: "to be", 2: "be"}, model=lambda d: Counter(" ".join(d.values()).split()))
"""
START = "from mrpipe import *\nwords = lambda _, line: [(w, 1) for w in line.split()]\n"
SUBMISSIONS = {
    "right": ("print('{}'); job = mapreducer(words, folds.sum)", None),
    "random": ("job = mapreducer(words, lambda _, ones: 1)", "model"),
    "unparsed": ("job = (", "load"),
    "unnamed": ("count = mapreducer(words, folds.sum)", "load"),
    "exits": ("raise SystemExit(0)", "crash"),
    "dies": ("import os; os._exit(0)", "crash"),
    "loops": ("while True: pass", "stuck"),
    "invents": ("job = lambda data: {'a': 1}", "spec"),
    "raises": ("job = map_values(int)", "error"),
}


def mrpipe(folder, *arguments):
    command = [sys.executable, "-m", "mrpipe", "check", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "spec.py").write_text(SPEC)
    (tmp_path / "work").mkdir()
    for name, (code, _) in SUBMISSIONS.items():
        (tmp_path / "work" / f"{name}.py").write_text(START + code)
    return tmp_path


@pytest.mark.skipif(sys.platform == "win32", reason="There the loop takes six times as long.")
def test_each_submission_fails_alone(folder):
    done = mrpipe(folder, "work/*.py:job", "--spec", "spec.py:spec", "--json", "--timeout", "3")
    grades = list(map(json.loads, done.stdout.splitlines()))
    assert [(each["file"], each["passed"], each["rule"]) for each in grades] == [
        (f"work/{name}.py", rule is None, rule) for name, (_, rule) in sorted(SUBMISSIONS.items())
    ]
    assert all(bool(each["message"]) != each["passed"] for each in grades)
    assert (done.returncode, done.stderr) == (1, "")


def test_without_json_each_file_gets_a_short_line(folder):
    done = mrpipe(folder, "work/[iu]n[vp]*.py:job", "--spec", "spec.py:spec")
    first, second = done.stdout.splitlines()
    assert first.endswith("invents.py: spec: AssertionError: no lines have no words")
    assert "unparsed.py: load: SyntaxError" in second


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["none/*.py:job", "--spec", "spec.py:spec"], "nothing to grade"),
        (["work/*.py:job", "--spec", "spec.py:other"], "no spec named other"),
        (["work/right.py:job", "work/dies.py", "--spec", "spec.py:spec"], "in quotes"),
        (["work/right.py:job"], "needs an INPUT"),
    ],
)
def test_a_mistake_grades_nothing(folder, arguments, words):
    done = mrpipe(folder, *arguments)
    assert done.returncode and words in done.stderr and not done.stdout
