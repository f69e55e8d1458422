"""Count the triangles at each vertex that has any, whichever way edges point."""

from itertools import combinations

from mrpipe import folds, mapreducer


def upwards(vertex, neighbours):
    """Only its lower end keeps an edge, so that each triangle is found once."""
    for neighbour in neighbours:
        if neighbour != vertex:
            yield min(vertex, neighbour), max(vertex, neighbour)


def wedges(vertex, higher):
    for neighbour in higher:
        yield (vertex, neighbour), None  # This edge exists.
    for ends in combinations(sorted(higher), 2):
        yield ends, vertex  # If this edge exists, it closes a triangle with `vertex`.


def closed(_, vertices):
    return [vertex for vertex in vertices if vertex is not None] if None in vertices else []


def corners(edge, opposite):
    for vertex in opposite:
        for corner in (vertex, *edge):
            yield corner, 1


job = (
    mapreducer(upwards, folds.distinct, name="higher neighbours")
    | mapreducer(wedges, closed, name="close wedges")
    | mapreducer(corners, folds.sum, name="count corners")
)

data = {1: [2, 3], 2: [3, 4], 3: [4], 4: [5]}

if __name__ == "__main__":
    print(job(data))
