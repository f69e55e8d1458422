"""The seeded inputs, and each workload as plain functions and as an mrpipe job."""

import statistics
from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from mrpipe import folds, iterate, mapreducer, read_text

VOCABULARY = 100_000
ROUNDS = 5


def words(_, line):
    for word in line.split():
        yield word, 1


def postings(document, text):
    for word in text.split():
        yield word, document


def amounts(_, purchase):
    yield purchase


def churn(_, seed):
    x = seed
    for _ in range(60_000):
        x = (x * 1103515245 + 12345) % 2147483648
    yield seed % 16, x


def shares(node, state):
    rank, links = state
    yield node, links
    share = rank / len(links)
    for link in links:
        yield link, share


def total(_, values):
    return sum(values)


def documents(_, values):
    return sorted(set(values))


def median(_, values):
    return statistics.median(values)


def ranked(_, values):
    rank, links = 0.0, ()
    for value in values:
        if type(value) is tuple:
            links = value
        else:
            rank += value
    return 0.15 + 0.85 * rank, links


def zipf_text(seed):
    """A function that gives so many words, drawn from the vocabulary by Zipf's law."""
    random, letters = Random(seed), "abcdefghijklmnopqrstuvwxyz"
    lengths = (min(3 + rank.bit_length() // 3, 9) for rank in range(VOCABULARY))
    vocabulary = ["".join(random.choices(letters, k=length)) for length in lengths]
    weights = list(accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))
    return lambda count: " ".join(random.choices(vocabulary, cum_weights=weights, k=count))


def text_files(folder, scale):
    text = zipf_text(1)
    paths = [Path(folder, f"text-{i:03}.txt") for i in range(round(8 * scale))]
    for path in paths:
        with open(path, "w", encoding="utf-8") as file:
            size = 0
            while size < 4_000_000:
                size += file.write(text(12) + "\n")
    return [str(path) for path in paths]


def corpus(_, scale):
    text = zipf_text(2)
    return {document: text(60) for document in range(round(20_000 * scale))}


def purchases(_, scale):
    random, customers = Random(3), round(300_000 * scale)
    count = round(1_000_000 * scale)
    return {i: (random.randrange(customers), random.uniform(1, 500)) for i in range(count)}


def seeds(_, scale):
    return {i: i for i in range(round(400 * scale))}


def graph(_, scale):
    random, nodes = Random(4), range(round(50_000 * scale))
    return {node: (1.0, tuple(random.sample(nodes, 8))) for node in nodes}


def three_lines(_, __):
    return {1: "this is something ", 2: "this is something else", 3: "something else completely"}


class Workload(NamedTuple):
    """`make(folder, scale)` gives a dict, or a list of text files. `sums` allows a fold."""

    make: Callable[..., Any]
    map: Callable[..., Any]
    reduce: Callable[..., Any]
    rounds: int = 1

    @property
    def sums(self):
        return self.reduce is total

    def plain_loop(self, data):
        for _ in range(self.rounds):
            groups, map, reduce = defaultdict(list), self.map, self.reduce
            for key, value in data.items() if isinstance(data, dict) else lines(data):
                for k, v in map(key, value):
                    groups[k].append(v)
            data = {k: reduce(k, values) for k, values in groups.items()}
        return data

    def on(self, executor, data):
        """A call that runs it with mrpipe."""
        job = mapreducer(self.map, folds.sum if self.sums else self.reduce)
        job = iterate(job, self.rounds) if self.rounds > 1 else job
        data = data if isinstance(data, dict) else read_text(data)
        return lambda: job(data, executor=executor)


def lines(paths):
    for path in paths:
        with open(path, encoding="utf-8") as file:
            yield from enumerate(file)


WORKLOADS = {
    "word count": Workload(text_files, words, total),
    "index": Workload(corpus, postings, documents),
    "median": Workload(purchases, amounts, median),
    "CPU-bound": Workload(seeds, churn, total),
    "PageRank": Workload(graph, shares, ranked, ROUNDS),
    "tiny": Workload(three_lines, words, total),
}
