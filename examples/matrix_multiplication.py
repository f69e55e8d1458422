"""Multiply sparse matrices, each {(row, column): value}: join on the inner index, then add."""

from itertools import product

from mrpipe import cogroup, folds, mapreducer


def by_column(cell, value):
    row, column = cell
    yield column, (row, value)


def by_row(cell, value):
    row, column = cell
    yield row, (column, value)


def products(_, sides):
    for (row, a), (column, b) in product(sides["a"], sides["b"]):
        yield (row, column), a * b


job = cogroup(a=by_column, b=by_row) | mapreducer(products, folds.sum, name="add products")

data = {
    "a": {(0, 0): 1, (0, 1): 2, (1, 0): 3, (1, 1): 4},
    "b": {(0, 0): 5, (0, 1): 6, (1, 0): 7, (1, 1): 8},
}

if __name__ == "__main__":
    print(job(data))
