import re
from functools import partial
from operator import itemgetter
from xml.etree import ElementTree

import numpy as np
from toolz.curried import valfilter

from mrpipe import (
    Processes,
    Threaded,
    cogroup,
    fanout,
    folds,
    increment,
    iterate,
    join,
    map_values,
    mapreducer,
    pipeline,
    using,
)


def never(*_):
    raise AssertionError("explain ran a function")


plain = mapreducer(never, never, name="plain")


def rows(job):
    lines = job.explain().splitlines()[1:]
    return [re.split(r" {2,}", line.strip()) for line in lines if not line.startswith("Steps")]


def test_it_says_which_stages_shuffle_and_combine():
    job = pipeline(
        plain,
        mapreducer(never, never, never, name="combined"),
        mapreducer(never, folds.sum),
        map_values(never),
        never,
        cogroup(a=never, b=never),
    )
    assert rows(job) == [
        ["1. plain", "map, shuffle, reduce", "Sequential()"],
        ["2. combined", "map, combine, shuffle, reduce", "Sequential()"],
        ["3. never -> folds.sum", "map, combine, shuffle, reduce", "Sequential()"],
        ["4. map_values(never)", "map", "Sequential()"],
        ["5. never", "takes a whole dict", "the caller"],
        ["6. cogroup(a=never, b=never)", "map 2 inputs, shuffle, group", "Sequential()"],
    ]


def test_the_innermost_tie_wins_and_a_with_block_comes_last():
    tied = pipeline(plain.on(Threaded(2)), iterate(plain, 2)).on(Processes(3))
    with Threaded(5):
        places = [row[2:] for row in rows(fanout(a=tied, b=plain))]
    assert places == [[], ["Threaded(2)"], [], ["Processes(3)"], ["Threaded(5)"]]


def test_loops_and_branches_are_nested_and_not_unrolled():
    job = plain | iterate(fanout(left=plain | plain, right=never), 10**9, until=never)
    assert [row[:2] for row in rows(job)][1:] == [
        ["2. iterate", "at most 1,000,000,000 rounds"],
        ["2.1. fanout", "gives 2 results"],
        ["2.1.left.1. plain", "map, shuffle, reduce"],
        ["2.1.left.2. plain", "map, shuffle, reduce"],
        ["2.1.right.1. never", "takes a whole dict"],
        ["until never", "compares two whole dicts"],
    ]


def test_no_steps_and_thousands_of_steps_both_have_a_plan():
    assert "copied" in pipeline().explain()
    assert rows(pipeline(*[plain] * 2000))[-1][0] == "2000. plain"


def test_a_name_cannot_command_the_terminal():
    job = fanout(**{"\x1b[2J": mapreducer(never, never, name="a\nb\x1b[31m")})
    assert rows(job)[1][0] == r"1.\x1b[2J.1. a\nb\x1b[31m"


def passes(job):
    return [line for line in job.explain().splitlines() if line.startswith("Steps")]


def test_it_says_which_steps_share_a_pass():
    step = map_values(never)
    assert passes(step | step | plain | step | never | step | plain) == [
        "Steps 1, 2 and 3 run as one pass.",
        "Steps 6 and 7 run as one pass.",
    ]
    assert passes(step | step.on(Threaded(2)) | plain) == []
    assert passes(step | fanout(a=plain | step, b=step, c=never | step)) == [
        "Steps 1, 2.a.1 and 2.b.1 run as one pass."
    ]
    other = join({1: 1} | step | step)
    assert passes(step | other | join({}) | plain) == [
        "Steps 1, 2, 3 and 4 run as one pass.",
        "Steps 2.other.1, 2.other.2 and 2.other.3 run as one pass.",
    ]
    assert passes(step | using(never, a=plain, b=step) | step) == [
        "Steps 1, 2.a.1 and 2.b.1 run as one pass."
    ]


def test_a_lazy_source_shows_its_input():
    assert [row[:2] for row in rows(dict.fromkeys(range(1000)) | plain)] == [
        ["1. <1,000 records>", "read"],
        ["2. plain", "map, shuffle, reduce"],
    ]


def test_names_have_bound_arguments_but_no_secrets_and_stay_short():
    job = pipeline(
        map_values(partial(round, ndigits=2)),
        map_values(partial(never, "x" * 99, np.zeros(9), api_key="abc")),
        valfilter(bool),
        map_values(itemgetter(1)),
    )
    assert [row[0] for row in rows(job)] == [
        "1. map_values(round(ndigits=2))",
        "2. map_values(never(<str>, <ndarray>, api_key=<str>))",
        "3. valfilter(bool)",
        "4. map_values(itemgetter(1))",
    ]
    wide = mapreducer(never, folds.together(**{f"n{n}": folds.sum for n in range(50)}))
    assert max(map(len, f"{wide.explain()}\n{wide.run({})}".splitlines())) < 125


def test_a_printed_run_sums_up_the_rounds_of_loops():
    add = map_values(lambda n: n + 1)
    inner = iterate(mapreducer(lambda *pair: [pair], folds.sum, name="inner"), 4)
    run = (add | iterate(add | inner | add, 3) | add).run({"a": 0, "b": 0})
    assert len(run.stages) == 20
    assert [re.split(r" {2,}", line)[:2] for line in str(run).splitlines()[1:]] == [
        ["1 map_values(<lambda>)", "2"],
        ["2 map_values(<lambda>) (3 rounds)", "6"],
        ["3 inner (12 rounds)", "24"],
        ["7 map_values(<lambda>) (3 rounds)", "6"],
        ["20 map_values(<lambda>)", "2"],
    ]


def test_a_notebook_shows_tables_in_which_names_stay_text():
    name = "<img src=x> & $b$"
    job = map_values(lambda _: increment(name)) | mapreducer(lambda *_: None, never, name=name)
    for shown in (job.explain(), job.run({1: 1})):
        page = ElementTree.fromstring(shown._repr_html_())
        assert len(page.findall(".//tr")) == 3
        assert page.findall(".//tr")[2][0].text.endswith(name)
        assert page.find(".//img") is None
    assert repr(job.explain()) == job.explain()


def test_a_short_secret_stays_out_of_a_name_however_it_is_bound():
    def ask(password, model, text, key=None):
        raise AssertionError

    job = map_values(partial(ask, "hunter2", "small", key="sk-123"))
    assert job.stages[0].name == "map_values(ask(<str>, 'small', key=<str>))"
