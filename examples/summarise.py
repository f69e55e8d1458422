"""Summarise each chapter of a book with a language model, and then summarise the summaries.

    python examples/summarise.py book.txt --url URL --model NAME

URL is the base of any OpenAI-style API, and usually ends in /v1. If it needs a key, put that in the
variable API_KEY. Answers are recorded in --cache, so a second run asks only for what is missing.
"""

import argparse
import json
import os
import re
from pathlib import Path
from urllib.request import Request, urlopen

from mrpipe import folds, increment, map_concurrent, map_values, mapreducer

HEADING = re.compile(r"^[ \t]*(chapter[ \t]+(?:\d+|[IVXLC]+)\b.*)$", re.IGNORECASE | re.MULTILINE)


def chapters(book):
    """`{(number, heading): text}`. A heading with no text under it is in a table of contents."""
    _, *parts = HEADING.split(book)
    found = [(h.strip(), text.strip()) for h, text in zip(parts[::2], parts[1::2]) if text.strip()]
    return {(n, heading): text for n, (heading, text) in enumerate(found or [("Text", book)], 1)}


def asking(url, model, **limits):
    """The job that replaces each prompt with the model's answer."""

    def ask(prompt):
        body = {"model": model, "messages": [{"role": "user", "content": prompt}]}
        request = Request(f"{url.rstrip('/')}/chat/completions", json.dumps(body).encode())
        request.add_header("Content-Type", "application/json")
        if key := os.environ.get("API_KEY"):
            request.add_unredirected_header("Authorization", f"Bearer {key}")
        with urlopen(request, timeout=300) as response:
            answer = json.load(response)["choices"][0]["message"]["content"]
        increment("answers paid for")
        return answer

    # Each value is a whole prompt, so the model is all else that decides an answer.
    return map_concurrent(ask, version=model, **limits)


def of_chapter(text):
    return f"Summarise this chapter in three sentences.\n\n{text}"


def to_book(_, summary):
    yield "book", summary


def of_book(summaries):
    return "\n\n".join(["Summarise a book from these summaries of its chapters.", *summaries])


def show(title, text):
    """A model's answer may hold control characters, which a terminal would obey."""
    print("".join(c for c in f"{title}\n{text}\n" if c.isprintable() or c == "\n"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("book", type=Path, help="a UTF-8 text, with lines such as 'Chapter 1'")
    parser.add_argument("--url", required=True, help="the base of the API")
    parser.add_argument("--model", required=True)
    parser.add_argument("--cache", default="answers", help="a folder (default: answers)")
    parser.add_argument("--concurrency", type=int, default=4, help="requests at once (default: 4)")
    parser.add_argument("--rate", type=float, help="requests a second (default: no limit)")
    given = parser.parse_args()

    limits = {"concurrency": given.concurrency, "rate": given.rate, "retries": 5}
    ask = asking(given.url, given.model, cache=given.cache, **limits)
    each_chapter = map_values(of_chapter) | ask
    whole_book = mapreducer(to_book, folds.collect.then(of_book)) | ask

    first = each_chapter.run(chapters(given.book.read_text(encoding="utf-8-sig")))
    for (_, heading), summary in first.result.items():
        show(heading, summary)
    second = whole_book.run(first.result)
    show("The book", second.result["book"])
    print("Answers paid for:", sum(r.counters.get("answers paid for", 0) for r in (first, second)))


if __name__ == "__main__":
    main()
