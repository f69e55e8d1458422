"""The record of answers: one SQLite file in the user's folder. docs/slow-calls.md has its format.

This is users' stored data. A change to the table, to the pickles or to the digest of a value needs
a new `FORMAT`, and code that still reads the old one.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from filelock import FileLock

from mrpipe.code.digests import Digests, Opaque
from mrpipe.code.fingerprint import fingerprint
from mrpipe.errors import SerializationError, StoreError
from mrpipe.io import frames
from mrpipe.text import name_of, printable, show

FORMAT = 1

_FILE = "answers.sqlite"
_APPLICATION = 0x6D727061  # "mrpa"
_SECONDS_FOR_LOCK = 60
_CREATE = f"""
    BEGIN;
    CREATE TABLE answers (
        function TEXT NOT NULL, value TEXT NOT NULL, answer BLOB NOT NULL, classes TEXT NOT NULL,
        PRIMARY KEY (function, value)
    );
    PRAGMA application_id = {_APPLICATION};
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""


class Recorded(NamedTuple):
    """An answer as it is stored: its pickle, and the names of the script's classes in it."""

    answer: bytes
    classes: str

    @classmethod
    def of(cls, answer: object) -> Recorded:
        copies: dict[type, tuple[str | None, bytes]] = {}
        try:
            data = frames.dumps(answer, copies)
        except Exception as error:
            raise SerializationError(
                f"The answer {show(answer)} cannot be pickled ({error}), so cache= cannot record "
                "it. Return plain data, such as a response's text in place of the response."
            ) from None
        return cls(data, " ".join(name for name, _ in copies.values() if name))

    def open(self) -> Any:
        try:
            return frames.loads(self.answer, frames.script_classes(self.classes.split()))
        except Exception as error:
            raise SerializationError(
                f"The recorded answer cannot be unpickled ({show(error)}). Restore the class that "
                "it needs, or give a new version= to ask again."
            ) from error


def function_name(function: Callable[..., Any], version: str | None) -> str:
    """What the function's answers are recorded under."""
    if version is not None:
        return f"version {version}"
    try:
        return f"code {fingerprint(function, name=f'an argument of {name_of(function)}').digest}"
    except SerializationError as error:
        raise SerializationError(
            f"{error} Or give map_concurrent a version=, which then stands for {name_of(function)}."
        ) from None


def value_digest(value: object) -> str:
    """What the answer for this value is recorded under."""
    digests = Digests()
    try:
        digest = digests.of(value)
    except Opaque as kind:
        raise SerializationError(
            f"cache= cannot tell the value {show(value)} from others, because it holds {kind}. "
            "Pass plain data to map_concurrent."
        ) from None
    if any(type(each) is FunctionType for each in digests.met):  # Its name says too little.
        return fingerprint(value, name="the value").digest
    return digest


class Answers:
    """One connection to a folder's record, for one function. One thread uses it at a time."""

    def __init__(self, folder: str, function: str) -> None:
        self._path, self._function = Path(folder, _FILE), function
        with self._explained():
            _make_private(self._path)
            self._database = sqlite3.connect(
                self._path, _SECONDS_FOR_LOCK, isolation_level=None, check_same_thread=False
            )
            try:
                # SQLite does not wait for its own lock when it changes a file's journal mode.
                with FileLock(f"{self._path}.lock", mode=0o600):
                    self._prepare()
            except BaseException:
                self._database.close()
                raise

    def find(self, digest: str) -> Recorded | None:
        query = "SELECT answer, classes FROM answers WHERE function = ? AND value = ?"
        with self._explained():
            rows = self._database.execute(query, (self._function, digest)).fetchall()
        return Recorded(*rows[0]) if rows else None

    def add(self, answers: Iterable[tuple[str, Recorded]]) -> None:
        """Record them by their digests. An answer that another run has recorded stays."""
        rows = [(self._function, digest, *answer) for digest, answer in answers]
        with self._explained(), self._database as database:
            database.execute("BEGIN IMMEDIATE")
            database.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?)", rows)

    def close(self) -> None:
        self._database.close()

    def _prepare(self) -> None:
        execute = self._database.execute
        if not execute("SELECT name FROM sqlite_master").fetchall():
            self._database.executescript(_CREATE)
        [(application,)] = execute("PRAGMA application_id").fetchall()
        [(found,)] = execute("PRAGMA user_version").fetchall()
        if application != _APPLICATION:
            raise sqlite3.DatabaseError("another program made this database")
        if found != FORMAT:
            raise StoreError(
                f"The answers in {printable(str(self._path))} have format {found}, and this "
                f"release of mrpipe reads format {FORMAT}. Upgrade mrpipe."
            )
        # Then readers do not wait for writers, and a commit outlasts its process with no sync.
        execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = NORMAL")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise StoreError(
                f"Answers cannot be kept in {printable(str(self._path))}: {printable(str(error))}. "
                "Nothing was removed. Put that right, or give cache= another folder."
            ) from None


def _make_private(path: Path) -> None:
    """Make the folder and the file. Answers are pickles, so whoever can write them can run code."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    _check_private(path.parent)
    # Closing a file drops all this process's locks on it, so one that exists is not opened here.
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        _check_private(path)


def _check_private(path: Path) -> None:
    status = path.stat()
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise StoreError(
            f"Other users can write to {printable(str(path))}, and so could run code as you. Give "
            "cache= a folder of your own, or take away their access with `chmod -R go-w`."
        )
