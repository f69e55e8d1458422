"""A property test of a job, as you would write one. Run it with `pytest`."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from mrpipe import Sequential, Testing, Threaded, folds, mapreducer


def words(_, line):
    for word in line.split():
        yield word, 1


job = mapreducer(words, folds.sum)
documents = st.dictionaries(st.integers(), st.text("ab "))


@given(documents)
def test_every_executor_counts_as_a_counter_does(data):
    expected = Counter(word for line in data.values() for word in line.split())
    for executor in (Sequential(), Testing(), Threaded(2)):
        with executor:
            assert list(job(data).items()) == list(expected.items())
