"""Writing the parts of a result into a staging folder, in one pass over the records.

A file has one schema, so a part goes on in a new file when its records bring a new column or type.
Afterwards, each part that is not one file with the common schema is rewritten as one.
"""

from __future__ import annotations

import os
import secrets
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import IO, Any, NamedTuple

from mrpipe.errors import SerializationError, WriteError
from mrpipe.io.files.places import Place, Remote
from mrpipe.io.output.format import Format
from mrpipe.io.sink import Batch


class Staged(NamedTuple):
    """A file in the staging folder. `facts` are for its entry in the manifest."""

    name: str
    schema: Any
    facts: dict[str, Any]


# The files that hold one part, in order. An empty part has none.
Receipt = list[Staged]


@dataclass(frozen=True)
class PartWriter:
    """Writes files under random names in `staging`. Errors name `target`, which the user gave."""

    format: Format
    staging: Place
    target: Place

    def write(self, batches: Iterable[Batch]) -> Receipt:
        errors: list[Exception] = []
        remaining = _until_error(batches, errors)
        try:
            runs = groupby(self.format.chunks(remaining), itemgetter(0))
            receipt = [self._save(schema, map(itemgetter(1), run)) for schema, run in runs]
        except (WriteError, SerializationError) as error:
            # Larger batches would have met a later error of the input first, so that one wins.
            deque(remaining, maxlen=0)
            errors.append(error)
        if errors:
            raise errors[0]
        return receipt

    def revisions(self, receipts: Sequence[Receipt]) -> dict[int, Callable[[], Receipt]]:
        schema = self.format.common(file.schema for files in receipts for file in files)
        return {
            position: partial(self.merge, files, schema)
            for position, files in enumerate(receipts)
            # Equal dicts may differ in the order of their columns, which a `repr` shows.
            if files and [repr(file.schema) for file in files] != [repr(schema)]
        }

    def merge(self, files: Sequence[Staged], schema: Any = None) -> Receipt:
        """Write the records of `files` as one file, by default with their common schema."""
        schema = schema or self.format.common(file.schema for file in files)
        chunks = (chunk for file in files for chunk in self._load(file, schema))
        return [self._save(schema, chunks)]

    def _load(self, file: Staged, schema: Any) -> Iterator[Any]:
        with (self.staging / file.name).open() as stream:
            yield from self.format.load(stream, file.schema, schema)

    def _save(self, schema: Any, chunks: Iterable[Any]) -> Staged:
        name = secrets.token_hex(8)
        with self.creating(name) as stream:
            facts = self.format.save(stream, schema, chunks)
            size = stream.tell()
        return Staged(name, schema, {"bytes": size, **facts})

    @contextmanager
    def creating(self, name: str) -> Iterator[IO[bytes]]:
        """Open a new file in the staging folder. It is on the disk when the block ends."""
        file = self.staging / name
        with explained(self.target):
            if isinstance(file, Remote):
                with file.fs.open(file.path, "wb") as stream:
                    yield stream
                return
            with open(file.path, "wb") as stream:
                yield stream
                # The old result is deleted once this one is in place, so it must survive a crash.
                stream.flush()
                os.fsync(stream.fileno())


@contextmanager
def explained(target: Place) -> Iterator[None]:
    """Make an error of the operating system name the output, not a hidden file in it."""
    try:
        yield
    except OSError as error:
        if not error.errno:
            raise
        cause = f"{error.strerror}, so no result was written to"
        raise OSError(error.errno, cause, target.name) from error


def _until_error(batches: Iterable[Batch], errors: list[Exception]) -> Iterator[Batch]:
    """The batches. If iterating over them raises, they end there and `errors` gets the error."""
    try:
        yield from batches
    except Exception as error:
        errors.append(error)
