"""In each file of `cases/`, mypy and pyright reject just the lines that end in `# wrong`.

To test more types, add lines or a file there.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.shared import ROOT

CASES = sorted(Path(__file__).with_name("cases").glob("*.py"))


def output_of(*command):
    done = subprocess.run(
        [sys.executable, "-m", *command, *CASES], cwd=ROOT, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 1 and done.stdout.startswith("{"), done.stdout + done.stderr
    return done.stdout


def mypy():
    lines = output_of("mypy", "--output=json").splitlines()
    return [
        (Path(each["file"]).name, each["line"], each["message"])
        for each in map(json.loads, lines)
        if each["severity"] == "error"
    ]


def pyright():
    if shutil.which("node") is None:
        pytest.skip("pyright needs Node.js")
    report = json.loads(output_of("pyright", "--outputjson", "--pythonpath", sys.executable))
    return [
        (Path(each["file"]).name, each["range"]["start"]["line"] + 1, each["message"])
        for each in report["generalDiagnostics"]
        if each["severity"] == "error"
    ]


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_a_type_checker_rejects_the_planted_mistakes_and_nothing_else(checker):
    planted = {
        (path.name, number): line
        for path in CASES
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
        if line.endswith("# wrong")
    }
    found = {(name, number): message for name, number, message in checker()}
    extra = {place: found[place] for place in found.keys() - planted}
    missed = {place: planted[place] for place in planted.keys() - found}
    assert not extra and not missed, f"Right, but rejected: {extra}\nWrong, but accepted: {missed}"
