"""k-means in the plane, from {name: (x, y)} to {centre: [names]}. It starts at the first points."""

from math import dist
from operator import eq, itemgetter

from toolz import take, unique

from mrpipe import fanout, folds, iterate, mapreducer, pipeline


def nearest(point, centres):
    return min(centres, key=lambda centre: dist(point, centre))


def point_by_centre(_, state):
    yield nearest(*state), state[0]


def name_by_centre(name, state):
    yield nearest(*state), name


def broadcast(parts):
    """A mapper sees one record, so each record carries all the centres."""
    centres = sorted((mean["x"], mean["y"]) for mean in parts["means"].values())
    return {name: (point, centres) for name, (point, _) in parts["points"].items()}


def kmeans(k, rounds=300):
    def start(points):
        centres = list(take(k, unique(map(tuple, points.values()))))
        return {name: (point, centres) for name, point in points.items()}

    middle = folds.together(x=folds.mean.of(itemgetter(0)), y=folds.mean.of(itemgetter(1)))
    means = mapreducer(point_by_centre, middle, name="move centres")
    move = fanout(points=pipeline(), means=means) | broadcast
    members = mapreducer(name_by_centre, folds.collect, name="list members")
    return start | iterate(move, rounds, until=eq) | members


job = kmeans(2)

data = {"a": (0, 0), "b": (0, 2), "c": (8, 8), "d": (3, 1), "e": (10, 8), "f": (9, 11)}

if __name__ == "__main__":
    print(job(data))
