"""How often two words share a line, in two ways: many small pairs, or a few large stripes."""

from collections import Counter
from itertools import permutations

from mrpipe import folds, mapreducer, trace


def each_pair(_, line):
    for pair in permutations(line.split(), 2):
        yield pair, 1


def each_stripe(_, line):
    words = line.split()
    for i, word in enumerate(words):
        if others := words[:i] + words[i + 1 :]:
            yield word, Counter(others)


pairs = mapreducer(each_pair, folds.sum, name="pairs")  # {(word, other): count}
stripes = mapreducer(each_stripe, folds.sum.then(dict), name="stripes")  # {word: {other: count}}
job = stripes

data = {1: "tea milk sugar", 2: "tea lemon", 3: "coffee milk sugar", 4: "tea milk"}

if __name__ == "__main__":
    for way in (pairs, stripes):
        [stage] = trace(way, data).stages
        print(f"{stage.name} shuffles {stage.shuffled}: {way(data)}")
