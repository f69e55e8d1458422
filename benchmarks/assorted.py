"""Jobs of other shapes: patterns in logs, nested orders, duplicates, a combiner, and two stages."""

import re
from collections import Counter, defaultdict
from random import Random

import mrpipe
from benchmarks import inputs, plain
from benchmarks.inputs import EVENTS_CSV, EVENTS_JSONL, files, typed_csv
from benchmarks.plain import Form
from benchmarks.workload import FILES, Workload
from mrpipe import filter_items, folds, map_values, mapper, mapreducer

REQUEST = re.compile(r'(\S+) - - \[[^:]+:(\d\d)[^\]]*\] "(\w+) (\S+)[^"]*" (\d+) (\d+)')


def log_lines(count):
    random = Random(6)
    for _ in range(count):
        host, hour, page = random.randrange(250), random.randrange(24), random.randrange(300)
        status, size = random.choice([200, 200, 304, 404]), random.randrange(50_000)
        when = f"[01/Mar/2024:{hour:02}:10:00 +0000]"
        yield f'192.0.2.{host} - - {when} "GET /page/{page} HTTP/1.1" {status} {size}'


def orders(count):
    random = Random(7)
    for number in range(count):
        items = [
            {"sku": f"sku-{random.randrange(9000)}", "n": random.randint(1, 4), "price": 2.5}
            for _ in range(random.randint(1, 6))
        ]
        yield {"order": number, "customer": {"id": random.randrange(count)}, "items": items}


def traffic(lines):
    return (((m[2], m[4]), int(m[6])) for m in map(REQUEST.match, lines) if m[5] == "200")


def revenues(rows):
    return ((item["sku"], item["n"] * item["price"]) for row in rows for item in row["items"])


def latest_rows(rows):
    latest = {}
    for row in rows:
        latest[row["user"]] = row
    return latest


def widest(_, ranges):
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def price_ranges(rows):
    ranges = {}
    for row in rows:
        product, amount = int(row["product"]), float(row["amount"])
        low, high = ranges.get(product, (amount, amount))
        ranges[product] = min(low, amount), max(high, amount)
    return ranges


def big_spenders(rows):
    totals = defaultdict(float)
    for row in rows:
        totals[row["country"], row["user"]] += row["amount"]
    return Counter(country for (country, _), total in totals.items() if total > 450.005)


WORKLOADS = {
    "a pattern in a log: bytes by hour and page": Workload(
        FILES,
        files("log", inputs.TEXT, mrpipe.read_text, log_lines),
        map_values(REQUEST.match)
        | filter_items(lambda _, match: match[5] == "200")
        | mapreducer(lambda _, match: [((match[2], match[4]), int(match[6]))], folds.sum),
        Form(traffic, plain.SUM),
    ),
    "nested orders: revenue by item": Workload(
        FILES,
        files("orders", inputs.JSONL, mrpipe.read_jsonl, orders),
        mapper(lambda _, order: [(item["sku"], item) for item in order["items"]])
        | map_values(lambda item: item["n"] * item["price"])
        | mapreducer(lambda sku, revenue: [(sku, revenue)], folds.sum),
        Form(revenues, plain.SUM),
        size=150_000,
    ),
    "duplicates: each user's last row": Workload(
        FILES,
        EVENTS_JSONL,
        mapreducer(lambda _, row: [(row["user"], row)], folds.last),
        Form(lambda rows: ((row["user"], row) for row in rows), plain.LAST, latest_rows),
    ),
    "a combiner of one's own: price ranges": Workload(
        FILES,
        typed_csv(EVENTS_CSV, product=int, amount=float),
        mapreducer(lambda _, r: [(r["product"], (r["amount"], r["amount"]))], widest, widest),
        loop=price_ranges,
    ),
    "two stages: big spenders by country": Workload(
        FILES,
        EVENTS_JSONL,
        mapreducer(lambda _, r: [((r["country"], r["user"]), r["amount"])], folds.sum)
        | filter_items(lambda _, total: total > 450.005)
        | mapreducer(lambda key, _: [(key[0], 1)], folds.count),
        loop=big_spenders,
    ),
}
