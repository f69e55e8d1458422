"""Label each vertex with the least vertex that it is connected to, whichever way edges point."""

from operator import eq

from mrpipe import folds, iterate, map_values, mapreducer


def both_ways(vertex, neighbours):
    yield vertex, vertex
    for neighbour in neighbours:
        yield vertex, neighbour
        yield neighbour, vertex


def first_label(neighbours):
    return min(neighbours), neighbours


def tell(vertex, state):
    label, neighbours = state
    yield vertex, state
    for neighbour in neighbours:
        yield neighbour, (label, [])


def least(_, states):
    return min(label for label, _ in states), [each for _, some in states for each in some]


link = mapreducer(both_ways, folds.distinct.then(first_label), name="link both ways")
spread = mapreducer(tell, least, combine=least, name="spread labels")
job = link | iterate(spread, 1000, until=eq) | map_values(lambda state: state[0])

data = {1: [2], 2: [], 3: [2], 4: [5], 5: [], 6: []}

if __name__ == "__main__":
    print(job(data))
