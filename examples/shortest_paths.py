"""Bellman-Ford: the distance from one vertex to each other, in {vertex: {neighbour: length}}."""

from math import inf
from operator import eq

from toolz import merge

from mrpipe import iterate, map_values, mapreducer


def offers(vertex, state):
    distance, edges = state
    yield vertex, state
    for neighbour, length in edges.items():
        yield neighbour, (distance + length, {})


def best(_, states):
    distances, edges = zip(*states)
    return min(distances), merge(edges)


def shortest_paths(source, rounds=1000):
    def start(vertex, edges):
        for each, own in [(vertex, edges), *((end, {}) for end in edges)]:
            yield each, (0.0 if each == source else inf, own)

    # `best` returns what it takes, and the least of the leasts is the least: it can combine too.
    relax = mapreducer(offers, best, combine=best, name="relax")
    search = iterate(relax, rounds, until=eq)
    return mapreducer(start, best) | search | map_values(lambda state: state[0])


job = shortest_paths("a")

data = {"a": {"b": 4, "c": 1}, "b": {"d": 1}, "c": {"b": 2, "d": 5}, "d": {}}

if __name__ == "__main__":
    print(job(data))
