"""The seeded inputs, and how mrpipe and plain Python each read and write their formats."""

import csv
import getpass
import gzip
import json
import pickle
import tempfile
import zlib
from collections.abc import Callable
from datetime import date, timedelta
from functools import cache, partial
from itertools import accumulate, chain, dropwhile
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from toolz import identity

import mrpipe

VOCABULARY, PRODUCTS = 100_000, 5_000
COUNTRIES = [f"country {i}" for i in range(20)]
DAYS = [date(2022, 1, 1) + timedelta(i) for i in range(1000)]
FIELDS = ["id", "user", "country", "product", "amount", "status", "day"]


def events(count):
    """Purchases. There are few countries, and a user for about every seven purchases."""
    random = Random(0)
    for i in range(count):
        yield {
            "id": i,
            "user": f"user-{random.randrange(count // 7 + 1):07}",
            "country": random.choice(COUNTRIES),
            "product": random.randrange(PRODUCTS),
            "amount": round(random.uniform(1, 500), 2),
            "status": random.choice([200, 200, 200, 200, 404, 500]),
            "day": random.choice(DAYS).isoformat(),
        }


@cache
def _vocabulary():
    random, letters = Random(1), "abcdefghijklmnopqrstuvwxyz"
    lengths = (min(3 + rank.bit_length() // 3, 9) for rank in range(VOCABULARY))
    words = ["".join(random.choices(letters, k=length)) for length in lengths]
    return words, list(accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))


def sentences(count, length=12):
    """Lines of words that follow Zipf's law."""
    random, (words, weights) = Random(2), _vocabulary()
    return (" ".join(random.choices(words, cum_weights=weights, k=length)) for _ in range(count))


def damaged_lines(count):
    """JSON lines, of which one in a thousand is cut short."""
    return (json.dumps(row)[: 20 if row["id"] % 1000 == 5 else None] for row in events(count))


def corpus(count):
    return dict(enumerate(sentences(count, 60)))


def purchases(count):
    random, customers = Random(3), round(0.3 * count)
    return {i: (random.randrange(customers), random.uniform(1, 500)) for i in range(count)}


def numbers(count):
    return {i: i for i in range(count)}


def graph(count):
    random, nodes = Random(4), range(count)
    return {node: (1.0, tuple(random.sample(nodes, 8))) for node in nodes}


def event_dict(count):
    return dict(enumerate(events(count)))


def keyed_by(make_key, count):
    """Pairs of a key and an int. Equal keys are separate objects, as they are after parsing."""
    random = Random(5)
    return {i: (make_key(random.randrange(count // 7 + 1)), i % 100) for i in range(count)}


class Format(NamedTuple):
    """`save(records, path)` writes a file. `decode(lines)`, or else `load(path)`, reads one."""

    suffix: str
    save: Callable[..., Any]
    decode: Callable[..., Any] | None = None
    load: Callable[..., Any] | None = None

    def read(self, paths):
        return chain.from_iterable(map(self.load, paths) if self.load else self._decoded(paths))

    def _decoded(self, paths):
        for path in paths:
            with _open(path, "rt") as file:
                yield self.decode(file)


def _open(path, mode):
    opener = partial(gzip.open, compresslevel=6) if str(path).endswith(".gz") else open
    return opener(path, mode, encoding="utf-8", newline="" if mode == "wt" else None)


def _save_lines(lines, path):
    with _open(path, "wt") as file:
        file.writelines(line + "\n" for line in lines)


def _save_csv(rows, path):
    with _open(path, "wt") as file:
        writer = csv.DictWriter(file, FIELDS)
        writer.writeheader()
        writer.writerows(rows)


def _headless(lines):
    """Only the first part of a divided file has the header."""
    return dropwhile(lambda line: line.startswith("id,"), lines)


def _save_parquet(rows, path):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(rows)), path)


def _load_parquet(path, columns=None):
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        for batch in file.iter_batches(4096, columns=columns):
            yield from batch.to_pylist()


TEXT = Format(".txt", _save_lines, identity)
WHOLE_TEXT = Format(".txt", _save_lines, load=lambda path: [Path(path).read_text("utf-8")])
JSONL = Format(
    ".jsonl", lambda rows, path: _save_lines(map(json.dumps, rows), path), partial(map, json.loads)
)
JSON = Format(
    ".json",
    lambda rows, path: Path(path).write_text(json.dumps(list(rows))),
    load=lambda path: json.loads(Path(path).read_bytes()),
)
CSV = Format(".csv", _save_csv, lambda lines: csv.DictReader(_headless(lines), FIELDS))
CSV_LISTS = CSV._replace(decode=lambda lines: csv.reader(_headless(lines)))
PARQUET = Format(".parquet", _save_parquet, load=_load_parquet)
PICKLE = Format(
    ".pickle",
    lambda rows, path: Path(path).write_bytes(pickle.dumps(list(rows))),
    load=lambda path: pickle.loads(Path(path).read_bytes()),
)


def listed(folder):
    return sorted(map(str, Path(folder).glob("*.*")))


class Files(NamedTuple):
    """An input in a folder, which `write(folder, count)` fills and `source(folder)` reads."""

    name: str
    format: Format
    source: Callable[..., Any]
    write: Callable[..., Any]

    def __call__(self, count):
        """The folder. It is kept for later runs, until this module changes."""
        root = Path(tempfile.gettempdir(), f"mrpipe-benchmarks-{getpass.getuser()}")
        root.mkdir(exist_ok=True)
        root.chmod(0o700)  # This fails for a folder of another user's, whose pickles are not safe.
        folder = root / f"{self.name}-{count}-{zlib.crc32(Path(__file__).read_bytes()):x}"
        if not folder.exists():
            unfinished = Path(tempfile.mkdtemp(dir=root))
            self.write(unfinished, count)
            unfinished.rename(folder)
        return folder

    def read_with(self, source, **changes):
        """The same files, under another reader."""
        return self._replace(source=source, format=self.format._replace(**changes))


def files(name, format, source, records, parts=lambda count: 1):
    """`records(count)` in `parts(count)` files."""

    def write(folder, count):
        rows, n = list(records(count)), parts(count)
        for i in range(n):
            format.save(rows[count * i // n : count * (i + 1) // n], part(folder, i, format))

    return Files(name, format, source, write)


def part(folder, index, format):
    return str(Path(folder, f"part-{index:05}{format.suffix}"))


def _eight(_):
    return 8


def _write_pickles(folder, count):
    """Plain pickles for the loop, and mrpipe's own format in a subfolder."""
    files("", PICKLE, None, events, _eight).write(folder, count)
    stored = mrpipe.to_pickle(folder / "stored")
    mrpipe.pipeline().run(
        event_dict(count), into=stored, executor=mrpipe.Sequential(progress=False)
    )


def _write_grid(folder, count):
    from examples.grid_events import generate

    generate(folder, rows=max(count // 50, 10))


def _read_grid(folder):
    from examples.grid_events import outages

    return outages(folder).batches()


def _load_grid(path):
    import pyarrow.parquet

    columns, affected = ["start", "restored", "customers"], [("customers", ">", 0)]
    return [pyarrow.parquet.read_table(path, columns=columns, filters=affected, use_threads=False)]


def typed_csv(events_csv, **columns):
    return events_csv.read_with(partial(mrpipe.read_csv, columns=columns))


EVENTS_JSONL = files("jsonl", JSONL, mrpipe.read_jsonl, events)
EVENTS_TEXT = EVENTS_JSONL.read_with(mrpipe.read_text)
EVENTS_GZIP = files("gzip", JSONL._replace(suffix=".jsonl.gz"), mrpipe.read_jsonl, events, _eight)
EVENTS_JSON = files("json", JSON, mrpipe.read_json, events, _eight)
EVENTS_CSV = files("csv", CSV, mrpipe.read_csv, events)
EVENTS_PARQUET = files("parquet", PARQUET, mrpipe.read_parquet, events, _eight)
EVENTS_PICKLE = Files("pickle", PICKLE, lambda f: mrpipe.read_pickle(f / "stored"), _write_pickles)
DAMAGED = files("damaged", TEXT._replace(suffix=".jsonl"), mrpipe.read_jsonl, damaged_lines)
BOOKS = files("books", TEXT, mrpipe.read_text, sentences, _eight)
BOOK = files("book", TEXT, mrpipe.read_text, sentences)
NOTES = files("notes", WHOLE_TEXT, mrpipe.read_files, sentences, lambda count: count // 10)
GRID = Files("grid", PARQUET._replace(load=_load_grid), _read_grid, _write_grid)
