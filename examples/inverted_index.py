"""For each word, the documents that hold it."""

from mrpipe import folds, mapreducer


def postings(document, text):
    for word in text.lower().split():
        yield word, document


# Values arrive in input order, so each list of documents is in that order with no sorting.
job = mapreducer(postings, folds.distinct, name="index")

data = {"cats": "the cat saw the dog", "dogs": "the dog ran", "birds": "the bird saw a cat"}

if __name__ == "__main__":
    for word, documents in job(data).items():
        print(word, documents)
