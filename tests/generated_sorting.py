"""Generated cases of `sort_by`, `take` and `order_by=`, each with its meaning in plain Python."""

from hypothesis import strategies as st

from mrpipe import folds, mapreducer, sort_by, take
from tests.generated import Case, digest, grouped, mappers

# Each takes an int. Most give many ties, and some mix kinds that `sorted` never has to compare.
RANKS = [
    lambda n: n,
    lambda n: n % 3,
    lambda n: n % 10 == 0,
    lambda n: str(n),
    lambda n: (n % 4, n % 5 / 2),
    lambda n: [1, 1.0, True, 0.5][n % 4],
    lambda n: (n % 2 == 0, None if n % 2 == 0 else n % 7),
    lambda n: [n % 3] * (n % 4),
]
counts = st.integers(0, 12) | st.integers(0, 200)


def sorting(rank, reverse):
    return Case(
        sort_by(lambda _, n: rank(n), reverse=reverse),
        lambda data: dict(sorted(data.items(), key=lambda r: rank(r[1]), reverse=reverse)),
    )


def taking(n):
    return Case(take(n), lambda data: dict(list(data.items())[:n]))


def top(case, n):
    return Case(case.job | take(n), lambda data: taking(n).model(case.model(data)), 2)


def ordered(map, rank, as_fold):
    def model(data):
        groups = grouped(map, data.items())
        return {key: digest(sorted(values, key=rank)) for key, values in groups.items()}

    reduce = folds.collect.then(digest) if as_fold else lambda _, values: digest(list(values))
    return Case(mapreducer(map, reduce, order_by=rank), model)


ranks = st.sampled_from(RANKS)
sorts = st.builds(sorting, ranks, st.booleans())
sorting_cases = (
    sorts
    | counts.map(taking)
    | st.builds(top, sorts, counts)
    | st.builds(ordered, mappers(), ranks, st.booleans())
)
