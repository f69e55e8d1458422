"""PageRank, in a graph of {page: [pages that it links to]}."""

from math import fsum

from mrpipe import folds, iterate, map_values, mapreducer, using


def add(_, states):
    return fsum(rank for rank, _ in states), [link for _, links in states for link in links]


@mapreducer(reduce=add)
def every_page(page, links):
    yield page, (0.0, list(links))
    for link in links:
        yield link, (0.0, [])


@mapreducer(reduce=add)
def follow_links(page, state):
    rank, links = state
    yield page, (0.0, links)
    for link in links:
        yield link, (rank / len(links), [])


@mapreducer(reduce=folds.together(pages=folds.count, rank=folds.sum))
def add_ranks(_, state):
    yield "all", state[0]


def pagerank(rounds=20, damping=0.85):
    def share_out(totals):
        """All pages share what damping takes, and the rank of pages that link to nothing."""

        def teleport(state):
            (rank, links), total = state, totals["all"]
            return damping * rank + (1 - damping * total["rank"]) / total["pages"], links

        return map_values(teleport)

    spread = using(share_out, totals=add_ranks)  # At first no page has rank, so all get the same.
    ranks = map_values(lambda state: state[0])
    return every_page | spread | iterate(follow_links | spread, rounds) | ranks


job = pagerank()

data = {"a": ["b", "c"], "b": ["c"], "c": ["a", "d"], "d": []}

if __name__ == "__main__":
    print({page: round(rank, 3) for page, rank in job(data).items()})
