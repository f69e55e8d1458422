"""Count words, then keep the ten most common."""

import re
from operator import itemgetter

from mrpipe import folds, mapper, mapreducer

WORD = re.compile(r"[^\W\d_]+")


def words(_, line):
    for word in WORD.findall(line):
        yield word, 1


def one_group(word, count):
    yield "top", (word, count)


def ranking(_, ranked):
    return ranked


job = mapreducer(words, folds.sum, name="count words")

# One key takes every word, yet no reducer is swamped: each split sends on only its own top ten.
top_ten = mapreducer(one_group, folds.top(10, key=itemgetter(1)), name="top ten")
top_words = job | top_ten | mapper(ranking)

data = {1: "to be or", 2: "not to be", 3: "to do is", 4: "to be", 5: "do be do", 6: "be do"}

if __name__ == "__main__":
    print(job(data))
    print(top_words(data))
