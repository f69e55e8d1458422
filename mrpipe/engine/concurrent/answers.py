"""The record of answers: one SQLite file in the user's folder. docs/slow-calls.md has its format.

This is users' stored data. A change to the table, to the pickles or to the digest of a value needs
a new `FORMAT`, and code that still reads the old one.
"""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from filelock import FileLock

from mrpipe.code.digests import Digests, Opaque
from mrpipe.code.fingerprint import fingerprint
from mrpipe.code.introspection import find_within
from mrpipe.code.pickling import look_up
from mrpipe.code.reach import code_within, reach
from mrpipe.code.texts import texts_in
from mrpipe.engine.cache.opened import Files, digest_of_path
from mrpipe.errors import SerializationError, StoreError
from mrpipe.io import frames
from mrpipe.text import printable, show

FORMAT = 1

_FILE = "answers.sqlite"
_APPLICATION = 0x6D727061  # "mrpa"
_SECONDS_FOR_LOCK = 60
_REQUESTS = {"requests": "PreparedRequest", "httpx": "Request", "urllib.request": "Request"}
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
            # A copy of a class holds the globals that its methods use, such as an API key.
            if named := {cls: (name, b"") for cls, (name, _) in copies.items() if _is(cls, name)}:
                data = frames.dumps(answer, copies | named)
        except Exception as error:
            raise SerializationError(
                f"The answer {show(answer)} cannot be pickled ({error}), so cache= cannot record "
                "it. Return plain data, such as a response's text in place of the response."
            ) from None
        if b"Request" in data and _holds_request(answer):
            raise SerializationError(
                f"The answer {show(answer)} holds its HTTP request, so cache= would write the "
                "request's headers to disk, with any API key. Return the response's text or JSON."
            )
        if b"cloudpickle" in data and (variable := _text_in_copied_code(answer)):
            raise SerializationError(
                f"The answer {show(answer)} holds a function or class that uses {variable}, so "
                "cache= would write that text to disk, even if it is an API key. Return plain "
                "data, or define the class at the top level of its file."
            )
        return cls(data, " ".join(name for name, _ in copies.values() if name))

    def open(self) -> Any:
        own = frames.script_classes(names := self.classes.split())
        try:
            return frames.loads(self.answer, own)
        except Exception as error:
            missing = [name for name in names if name not in own]
            why = f"this script has no class {show(missing[0])}" if missing else show(error)
            raise SerializationError(
                f"The recorded answer cannot be unpickled ({why}). Restore the class that it "
                "needs, or give a new version= to ask again."
            ) from error


def _is(cls: type, name: str | None) -> bool:
    return name is not None and look_up("__main__", name) is cls


def _text_in_copied_code(answer: object) -> str | None:
    """The name of a variable with text, which is stored since its code has no name to import."""
    code = (each for each in code_within(answer) if isinstance(each, FunctionType | type))
    for variable in reach(*filterfalse(_is_stored_by_name, code)):
        texts = texts_in([variable.value]) if variable.kind in ("global", "closure") else ()
        if any(map(str.isalnum, "".join(texts))):  # A dataclass's own repr holds "...".
            return variable.key
    return None


def _is_stored_by_name(code: FunctionType | type) -> bool:
    found = look_up(code.__module__, code.__qualname__) is code
    return found and (isinstance(code, type) or code.__module__ != "__main__")


def _holds_request(answer: object) -> bool:
    kinds = (look_up(module, name) for module, name in _REQUESTS.items())
    return any(isinstance(kind, type) and find_within(answer, kind) for kind in kinds)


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


def _with_files(digest: str, files: Files) -> str:
    """What an answer is recorded under, if its call read these files."""
    return value_digest((digest, sorted(files.items()))) if files else digest


class Answers:
    """One connection to a folder's record, for one function. One thread uses it at a time."""

    def __init__(self, folder: str, function: str) -> None:
        self._path, self._function = Path(folder, _FILE), function
        # Whether the files that a call reads count. A version stands for them too.
        self._counts_files = function.startswith("code ")
        self._files = f"files of {function}"
        with self._explained():
            _make_private(self._path)
            self._database = sqlite3.connect(
                self._path, timeout=_SECONDS_FOR_LOCK, isolation_level=None, check_same_thread=False
            )
            try:
                # SQLite does not wait for its own lock when it changes a file's journal mode.
                with FileLock(f"{self._path}.lock", mode=0o600):
                    self._prepare()
            except BaseException:
                self._database.close()
                raise

    def find(self, digest: str) -> Recorded | None:
        """The answer for the value with this digest, and for the files as they are now."""
        found = self._row(self._function, digest)
        if found is None and self._counts_files and (listed := self._row(self._files, digest)):
            files = {path: digest_of_path(path) for path in json.loads(listed.answer)}
            return self._row(self._function, _with_files(digest, files))
        return found

    def add(self, answers: dict[str, Recorded], files: Files) -> None:
        """Record one call's answers by their digests. One that another run has recorded stays."""
        rows = [(self._function, _with_files(d, files), *answer) for d, answer in answers.items()]
        lists = [(self._files, d, json.dumps(list(files)).encode(), "") for d in answers if files]
        with self._explained(), self._database as database:
            database.execute("BEGIN IMMEDIATE")
            database.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?)", rows)
            database.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?)", lists)

    def close(self) -> None:
        self._database.close()

    def _row(self, function: str, value: str) -> Recorded | None:
        query = "SELECT answer, classes FROM answers WHERE function = ? AND value = ?"
        with self._explained():
            rows = self._database.execute(query, (function, value)).fetchall()
        return Recorded(*rows[0]) if rows else None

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
