"""Weigh each word of each document: its share of the document, times log(documents / holders)."""

import math

from mrpipe import fanout, folds, mapreducer


def occurrences(document, text):
    for word in text.lower().split():
        yield document, word


def shares(document, counts):
    length = sum(counts.values())
    for word, count in counts.items():
        yield word, (document, count / length)


def weigh(parts):
    """Every weight needs the number of documents, which no one reducer knows."""
    total = parts["size"].get("documents")
    return {
        word: {document: share * math.log(total / len(holders)) for document, share in holders}
        for word, holders in parts["index"].items()
    }


count = mapreducer(occurrences, folds.frequencies, name="count in each document")
index = mapreducer(shares, folds.collect, name="gather by word")
size = mapreducer(lambda *_: [("documents", 1)], folds.sum, name="count documents")
job = fanout(index=count | index, size=size) | weigh

data = {"cats": "the cat saw the dog", "dogs": "the dog ran", "birds": "the bird saw a cat"}

if __name__ == "__main__":
    for word, weights in job(data).items():
        print(word, {document: round(weight, 3) for document, weight in weights.items()})
