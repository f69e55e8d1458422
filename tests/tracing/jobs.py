"""Small jobs for the tests of this folder."""

from mrpipe import folds, mapreducer

LINES = {1: "to be or", 2: "not to be", 3: "to do", 4: "be"}


def words(_, line):
    return [(word, 1) for word in line.split()]


def same(key, value):
    return [(key, value)]


count = mapreducer(words, folds.sum, name="count")
by_count = mapreducer(lambda word, n: [(n, word)], lambda _, words: words, name="by count")
