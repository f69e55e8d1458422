"""A job is a plain callable from a dict to a dict, so toolz composes it like any function."""

from toolz import compose, pipe
from toolz.curried import keymap, valfilter, valmap

from mrpipe import Threaded, folds, mapreducer


def words(_, line):
    for word in line.split():
        yield word, 1


count = mapreducer(words, folds.sum)
by_count = mapreducer(lambda word, n: [(n, word)], lambda n, words: sorted(words))
repeated = valfilter(lambda n: n > 1)

# Joined with `|`, the data between two jobs stays on the workers. toolz steps run in the caller.
job = valmap(str.lower) | count | repeated | by_count
data = {1: "To be or", 2: "not to be", 3: "to do"}

if __name__ == "__main__":
    print(job(data))
    print(pipe(data, valmap(str.lower), count, repeated, by_count))
    with Threaded(2):  # The default executor for every job called in the block.
        print(compose(keymap("{} times".format), by_count, repeated, count)(data))
