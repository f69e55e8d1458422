"""Breadth-first search: the hops from one vertex to each other. One round takes one hop."""

from math import inf

from mrpipe import iterate, map_values, mapreducer


def expand(vertex, state):
    hops, on_frontier, neighbours = state
    yield vertex, (hops, False, neighbours)  # The graph itself must cross each shuffle.
    if on_frontier:
        for neighbour in neighbours:
            yield neighbour, (hops + 1, True, [])


def nearest(_, states):
    # On a tie False wins, so a vertex joins the frontier only once.
    hops, on_frontier, _ = min(states)
    return hops, on_frontier, [neighbour for _, _, some in states for neighbour in some]


def frontier_is_empty(_, after):
    return not any(on_frontier for _, on_frontier, _ in after.values())


def bfs(source, rounds=1000):
    def start(vertex, edges):
        for each, neighbours in [(vertex, list(edges)), *((end, []) for end in edges)]:
            yield each, (0 if each == source else inf, each == source, neighbours)

    hop = mapreducer(expand, nearest, name="hop")
    search = iterate(hop, rounds, until=frontier_is_empty)
    return mapreducer(start, nearest) | search | map_values(lambda state: state[0])


job = bfs("a")

data = {"a": ["b", "c"], "b": ["d"], "c": ["d"], "d": ["a"], "e": ["a"]}

if __name__ == "__main__":
    print(job(data))
