"""Generated cases of `map_concurrent`. Each means `map_values` of the same function."""

import asyncio

from hypothesis import strategies as st
from toolz import curried

from mrpipe import map_concurrent
from tests.generated import Case, digest


async def out_of_order(value):
    for _ in range(digest(value) % 5):
        await asyncio.sleep(0)
    return digest(value)


async def of_batch(values):
    return [await out_of_order(value) for value in values]


CASES = [
    Case(job, curried.valmap(digest))
    for job in (
        map_concurrent(digest, concurrency=3),
        map_concurrent(out_of_order),
        map_concurrent(of_batch, batch=4, concurrency=2, retries=1),
    )
]


def cases():
    return st.sampled_from(CASES)
