"""Weigh each word of each document: its share of the document, times log(documents / holders)."""

import math
from collections import Counter

from mrpipe import folds, map_values, mapreducer, using


@mapreducer(reduce=folds.collect)
def index(document, text):
    words = text.lower().split()
    for word, count in Counter(words).items():
        yield word, (document, count / len(words))


@mapreducer(reduce=folds.count)
def count_documents(document, _):
    yield "documents", document


def weigh(size):
    """Every weight needs the number of documents. Only that number comes to the caller."""

    def weights(holders):
        rarity = math.log(size["documents"] / len(holders))
        return {document: share * rarity for document, share in holders}

    return index | map_values(weights)


job = using(weigh, size=count_documents)

data = {"cats": "the cat saw the dog", "dogs": "the dog ran", "birds": "the bird saw a cat"}

if __name__ == "__main__":
    for word, weights in job(data).items():
        print(word, {document: round(weight, 3) for document, weight in weights.items()})
