"""Each grader of the course passes right answers, and fails the wrong ones that students give."""

import re
from functools import partial

import pytest
from hypothesis import settings

from mrpipe.testing import check
from playground.content import BLOCK, ROOT, lessons

LESSONS = dict(enumerate(lessons(), 1))
SOLUTIONS = "\n".join(BLOCK.findall((ROOT / "docs" / "solutions.md").read_text(encoding="utf-8")))
HELPERS = """
from random import randrange
from pathlib import Path
from shutil import copyfile
from statistics import mean
from mrpipe import filter_items, take
from toolz import first, groupby, valmap

def same(key, value): return [(key, value)]
def row(_, value): return [value]
def flat(_, lists): return [each for some in lists for each in some]
def in_one_reducer(job):
    gather = mapreducer(lambda *record: [(0, record)], lambda _, records: job(dict(records)))
    return gather | mapper(lambda _, result: result)
def ratio(pair): return pair[0] / pair[1]
def above_all(low): return map_values(lambda row: row[1] - low[0])
def salted(copies, salts, number=lambda n: n):
    return cogroup(
        cities=lambda who, city: [((who, salt), city) for salt in range(copies)],
        orders=lambda n, order: [((order[0], number(n) % salts), (n, order[1]))],
    ) | mapper(matches)
def in_place(path, lines):
    with open(path, "w", encoding="utf-8") as file:
        file.write("".join(line + "\\n" for line in lines))
    return len(lines)
def encoded(lines): return "".join(line + "\\n" for line in lines).encode()
def at_once(path, lines): return Path(path).write_bytes(encoded(lines)) and len(lines)
def drafting(publish, name=lambda path: path + ".draft"):
    def write(path, lines):
        at_once(name(path), lines)
        publish(name(path), path)
        return len(lines)
    return mapreducer(row, write)
def remove_and_rename(draft, path):
    Path(path).unlink(missing_ok=True)
    os.rename(draft, path)
def if_new(path, lines): return (write if os.path.exists(path) else at_once)(path, lines)
def distinct(_, visitors): return len(set(visitors))
def by_part(_, visit): return [((visit[0], visit[1] % 20), visit[1])]
def by_page(key, n): return [(key[0], n)]
def above_own(rows): return above(valmap(lambda own: min(own)[1], groupby(0, rows.values())))
"""

# Each answer is an expression that may use the solutions' names, with words of its verdict.
WRONG = [
    (1, "mapreducer(lambda _, w: [(''.join(sorted(set(w))), w)], folds.collect)", "model"),
    (1, "mapreducer(by_letters, lambda _, words: sorted(words))", "model"),
    (1, "mapreducer(by_letters, folds.distinct)", "model"),
    (1, "lambda data: groupby(lambda w: ''.join(sorted(w)), data.values())", "no shuffle"),
    (1, "in_one_reducer(solution_1)", "meet in one reducer"),
    (2, "mapreducer(row, lambda _, marks: mean(marks))", "Add a combiner"),
    (2, "mapreducer(row, lambda _, marks: mean(marks), name='combine,')", "Add a combiner"),
    (2, "mapreducer(row, folds.collect.then(mean))", "every mark"),
    (2, "mapreducer(total_and_count, add_both, add_both)", "model"),
    (2, "solution_2 | map_values(round)", "model"),
    (3, "mapreducer(row, lambda _, m: max(m) - min(m), name='combine,')", "Use a fold"),
    (3, "mapreducer(row, folds.collect.then(lambda m: max(m) - min(m)))", "every mark"),
    (3, "mapreducer(row, Fold(spread.summarize, lambda s: s[0], spread.finish))", "cut|model"),
    (4, "mapreducer(row, folds.distinct.then(len))", "two shuffles"),
    (4, "mapreducer(row, folds.distinct) | mapreducer(same, folds.sum.of(len))", "first shuffle"),
    (4, "once_each | mapreducer(lambda visit, _: [visit], folds.collect.then(len))", "collects"),
    (4, "mapreducer(same, folds.first) | mapreducer(row, folds.count)", "model"),
    (4, "once_each | (lambda visits: valmap(len, groupby(0, visits)))", "plain function"),
    (4, "once_each | mapreducer(lambda visit, _: [visit], distinct)", "every visitor"),
    (4, "mapreducer(same, folds.first) | mapreducer(row, distinct)", "every visitor"),
    (4, "mapreducer(by_part, distinct) | mapreducer(by_page, folds.sum)", "first shuffle"),
    (5, "solution_5 | filter_items(lambda city, _: city is not None)", "model"),
    (5, "solution_5 | filter_items(lambda _, total: total > 0)", "model"),
    (5, "sides | mapreducer(city_total, folds.first)", "model"),
    (6, "jump", "model|more rounds"),
    (6, "iterate(jump, 2)", "model|more rounds"),
    (6, "iterate(jump, 12)", "more rounds"),
    (6, "iterate(jump, 8, until=eq)", "8 rounds"),
    (6, "iterate(lambda p: {n: p[p[n]] for n in p}, 64, until=eq)", "no shuffle"),
    (6, "iterate(in_one_reducer(lambda p: valmap(p.get, p)), 64, until=eq)", "whole forest"),
    (7, "mapreducer(lambda key, address: [(address, key)], folds.min)", "model"),
    (7, "mapreducer(lambda key, address: [(address, key)], lambda _, ids: ids[-1])", "model"),
    (7, "lambda data: {address: key for key, address in reversed(data.items())}", "no shuffle"),
    (7, "in_one_reducer(solution_7)", "reducer of its own"),
    (8, "count | sort_by(lambda _, n: -n)", "model"),
    (8, "count | sort_by(lambda word, n: (n, word), reverse=True)", "model"),
    (8, "count | sort_by()", "model"),
    (8, "count | (lambda d: dict(sorted(d.items(), key=lambda r: (-r[1], r[0]))))", "plain"),
    (8, "solution_8 | take(100)", "longer text"),
    (8, "in_one_reducer(solution_8)", "one reducer"),
    (9, "mapreducer(by_account, lowest_balance, order_by=lambda payment: payment)", "model"),
    (9, "mapreducer(by_account, lowest_balance, order_by=lambda p: str(p[0]))", "Day 9"),
    (9, "mapreducer(by_account, lowest_balance, order_by=1)", "model"),
    (9, "mapreducer(by_account, lambda k, ps: lowest_balance(k, sorted(ps, key=first)))", "memory"),
    (10, "using(above_all, low=mapreducer(lambda _, r: [(0, r[1])], folds.min))", "model"),
    (10, "using(above, lowest=mapreducer(row, lambda _, marks: min(marks)))", "One reducer"),
    (10, "using(above, lowest=mapreducer(row, folds.collect.then(min)))", "One reducer"),
    (10, "lambda data: solution_10(data)", "plain function"),
    (10, "using(above_own, rows=map_values(tuple))", "side input"),
    (11, "salted(2, 2)", "One reducer gets 151"),
    (11, "salted(1, 4)", "model"),
    (11, "salted(4, 4, lambda _: randrange(4))", "different answers|model"),
    (11, "salted(21, 4)", "less salt"),
    (12, "mapreducer(row, lambda p, ls: write(p, sorted(set(ls))) and len(ls))", "files are wrong"),
    (12, "mapreducer(row, in_place)", "half a file"),
    (12, "mapreducer(row, lambda p, ls: len(ls) if os.path.exists(p) else write(p, ls))", "later"),
    (12, "mapreducer(row, folds.count)", "files are wrong"),
    (12, "mapreducer(row, at_once)", "For a moment the file's text is ''"),
    (12, "mapreducer(row, if_new)", "For a moment the file's text is ''"),
    (12, "drafting(copyfile)", "For a moment the file's text is ''"),
    (12, "drafting(remove_and_rename)", "For a moment the file's text is None"),
    (12, "drafting(os.replace, lambda path: Path(path).with_name('draft'))", "rule: threads"),
]
RIGHT = [
    *((number, f"solution_{number}") for number in LESSONS),
    (2, "mapreducer(row, folds.mean)"),
    (2, "mapreducer(total_and_count, add_both, add_both) | (lambda d: valmap(ratio, d))"),
    (4, "once_each | mapreducer(lambda visit, _: [(visit[0], 1)], lambda _, ones: sum(ones))"),
    (9, "sort_by(lambda _, payment: payment[1]) | mapreducer(by_account, lowest_balance)"),
    (11, "salted(5, 5)"),
    (12, "drafting(os.replace)"),
]


def defined(code, name):
    exec(code, names := {"__name__": "__main__"})
    return eval(name, names)


def grade(number, job, inputs=25):
    """A grader tries 300 inputs. To save time it gets a few here, which must be enough to fail."""
    exec(LESSONS[number].grader, names := {"__name__": "__main__"})
    if settings().max_examples <= 100:  # The thorough profile keeps its own number.
        names["check"] = partial(check, settings=settings(max_examples=inputs))
    names["grade"](job)


@pytest.mark.parametrize(("number", "answer"), RIGHT)
def test_a_right_answer_passes_and_is_told_so(number, answer, capsys):
    grade(number, defined(SOLUTIONS + HELPERS, answer), inputs=10)
    assert capsys.readouterr().out == f"Passed exercise {number}.\n"


@pytest.mark.parametrize(("number", "answer", "verdict"), WRONG)
def test_a_wrong_answer_fails(number, answer, verdict, capsys):
    job = defined(SOLUTIONS + HELPERS, answer)
    with pytest.raises(Exception, match=re.compile(verdict)):
        grade(number, job, inputs=25 if "model" in verdict else 1)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("number", LESSONS)
def test_the_code_to_start_from_fails(number):
    with pytest.raises(AssertionError):
        grade(number, defined(LESSONS[number].code, "job"))
