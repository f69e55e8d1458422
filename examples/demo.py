"""Counts the words in the standard library's own source, on each executor. Run by `make demo`."""

import re
import sysconfig
import time
from pathlib import Path

from mrpipe import Processes, Sequential, Testing, Threaded, folds, mapreducer, read_text

WORD = re.compile(r"[^\W\d_]+")


def words(_, line):
    for word in WORD.findall(line):
        yield word, 1


def ranked(word, count):
    yield "top", (count, word)


job = mapreducer(words, folds.sum) | mapreducer(ranked, folds.top(10))


def main():
    library = Path(sysconfig.get_path("stdlib"))
    folders = ["", "asyncio", "email", "http", "logging", "multiprocessing", "unittest", "xml/dom"]
    files = sorted(file for folder in folders for file in (library / folder).glob("*.py"))
    size = sum(file.stat().st_size for file in files)
    print(f"{job}\non {len(files)} files of Python's standard library, {size / 1e6:.1f} MB\n")

    results = []
    for executor in (Sequential(), Testing(), Threaded(), Processes()):
        with executor:
            job({1: "start the workers", 2: "before the clock"})
            start = time.perf_counter()
            results.append(job(read_text(files)))
            print(f"{executor!s:14} {time.perf_counter() - start:5.2f} s")

    assert all(result == results[0] for result in results)
    print("\nAll four returned the same dict. The top words:")
    for count, word in results[0]["top"]:
        print(f"{count:9,}  {word}")


if __name__ == "__main__":
    main()
