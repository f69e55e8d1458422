"""PageRank, in a graph of {page: [pages that it links to]}."""

from math import fsum

from mrpipe import iterate, map_values, mapreducer


def start(graph):
    pages = dict.fromkeys([*graph, *(link for links in graph.values() for link in links)])
    return {page: (1 / len(pages), list(graph.get(page, []))) for page in pages}


def share(page, state):
    rank, links = state
    yield page, (0.0, links)
    for link in links:
        yield link, (rank / len(links), [])


def add(_, states):
    return fsum(rank for rank, _ in states), [link for _, links in states for link in links]


def pagerank(rounds=20, damping=0.85):
    def teleport(pages):
        """All pages share what damping takes, and the rank of pages that link to nothing."""
        spare = 1 - damping * fsum(rank for rank, _ in pages.values())
        return {
            page: (damping * rank + spare / len(pages), links)
            for page, (rank, links) in pages.items()
        }

    follow = mapreducer(share, add, name="follow links")
    return start | iterate(follow | teleport, rounds) | map_values(lambda state: state[0])


job = pagerank()

data = {"a": ["b", "c"], "b": ["c"], "c": ["a", "d"], "d": []}

if __name__ == "__main__":
    print({page: round(rank, 3) for page, rank in job(data).items()})
