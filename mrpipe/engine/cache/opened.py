"""The files that the user's functions read, as an audit hook sees them.

A function may read a file once and remember it for later records. So a unit depends on all that its
step has read in this process so far, and on what filled any `lru_cache` or `per_worker` that the
step reaches.
"""

from __future__ import annotations

import json
import os
import re
import stat
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from glob import glob
from hashlib import file_digest, sha256
from pathlib import PurePath
from time import time_ns
from traceback import walk_stack
from types import FrameType
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from mrpipe.code.pickling import CACHED
from mrpipe.code.places import address_of
from mrpipe.code.reach import reach
from mrpipe.code.users_code import is_users, package_of, users_modules
from mrpipe.engine import worker_values
from mrpipe.engine.cache.folder import ENTRIES, Folder, Miss
from mrpipe.engine.cache.named import Named, files_among, is_pattern

#: For each path, the hash that it had when it was read.
Files = dict[str, str]

_ON_PATHS = {"open", "os.listdir", "os.scandir", "sqlite3.connect", "tempfile.mkdtemp"}
_ON_COMMANDS = {"subprocess.Popen": 1, "os.system": 0}  # Which argument is the command.
_EVENTS = frozenset({*_ON_PATHS, *_ON_COMMANDS})
_READERS_OF_CODE = re.compile(r"importlib._bootstrap$|_frozen_importlib$|importlib.metadata")
_PLUMBING = ("mrpipe.io.", "mrpipe.stores.", "mrpipe.engine.shuffle.", "mrpipe.executors.")
_OF_THE_ENGINE = frozenset({"mrpipe", "distributed", "tornado", "fsspec"})
WORTH_REMEMBERING = 2**20  # A smaller local file is as quick to hash again.
_SETTLED_NS = 2 * 10**9  # The coarsest clock that a filesystem has.

_watching: ContextVar[Listener | None] = ContextVar("mrpipe.opened", default=None)
_lock = threading.RLock()
_running: list[Opened] = []  # Once for each unit that is being computed.
_hook = threading.local()  # `busy` while it hashes a file, which it has to open itself.
_read_by_caches: WeakKeyDictionary[Any, Files] = WeakKeyDictionary()
_read_by_tokens: dict[str, Files] = {}


class Listener(Protocol):
    def note(self, event: str, path: str, flags: int) -> None:
        """Hear of a path that user code is about to open, with the flags of `os.open`."""


def listen(listener: Listener | None) -> None:
    """Tell it what is opened in this context from now on."""
    if listener is not None:
        _install()
    _watching.set(listener)


class Opened:
    """What one phase has read in this process. It adds to the `files` of a loop's last round."""

    def __init__(self, folder: Folder, files: Files) -> None:
        self.folder, self.files = folder, files
        self._unsaved = dict(files)
        self._hashed: set[str] = set()
        self._made: set[str] = set()
        self._saved, self._begun = "", False
        self._modules: frozenset[str] | None = None

    @contextmanager
    def watching(self, functions: object, tokens: Iterable[str], named: Named) -> Iterator[None]:
        """Note what is opened in this context. `tokens` are those of `per_worker`."""
        with _lock:
            if not self._begun:
                _install()
                for token in tokens:
                    self._inherit(_read_by_tokens, token, partial(worker_values.forget, token))
                for owner in {each.owner for each in reach(functions)}:
                    if type(owner) is CACHED and (
                        is_users(owner.__module__) or not address_of(owner)
                    ):
                        self._inherit(_read_by_caches, owner, owner.cache_clear)
                for path in named.paths:
                    self.files[path] = self._unsaved[path] = digest_of_path(path, self.folder)
                self._modules = named.modules
                self._begun = True
        _watching.set(self)
        _running.append(self)
        try:
            yield
        finally:
            _running.remove(self)

    def saved(self) -> str:
        """The key of an entry that lists the latest files, and names the entry before it."""
        with _lock:
            self._note_modules()
            if self._unsaved:
                data = json.dumps([self._saved, self._unsaved]).encode()
                self.folder.write(key := sha256(data).hexdigest(), [data])
                self._saved, self._unsaved = key, {}
            return self._saved

    def note(self, event: str, path: str, flags: int) -> None:
        """A function does not depend on a file or folder that it has just made itself."""
        if flags & (os.O_WRONLY | os.O_TRUNC) and path not in self._hashed:
            with _lock:  # The step holds its path in order to write to it.
                self.files.pop(path, None)
                self._unsaved.pop(path, None)
        if event == "tempfile.mkdtemp" or flags & (os.O_TRUNC | os.O_EXCL):
            self._made.add(path)
        elif not (flags & os.O_WRONLY or path in self._hashed or self._was_made(path)):
            digest = digest_of_path(path, self.folder)
            with _lock:
                self.files[path] = self._unsaved[path] = digest
                self._hashed.add(path)

    def _note_modules(self) -> None:
        """A step that imports by a computed name may have used any module of the user's."""
        if self._modules is None:
            return
        for module in users_modules():
            if module.__name__ not in self._modules and vars(module).get("__file__"):
                self.note("open", str(module.__file__), 0)

    def _was_made(self, path: str) -> bool:
        return not self._made.isdisjoint([path, *map(str, PurePath(path).parents)])

    def _inherit(self, read_by: Any, memory: object, clear: Callable[[], None]) -> None:
        """A memory is emptied if it was filled unseen, or from a file that has changed since."""
        if memory not in read_by or _changed(read_by[memory], self.folder):
            clear()
        else:
            self.files.update(read_by[memory])
            self._unsaved.update(read_by[memory])
        read_by[memory] = self.files


@lru_cache(64)
def _read_by_step(step: str) -> Files:
    return {}


@lru_cache(64)
def _opened_in(folder: Folder, step: str, phase: str) -> Opened:
    return Opened(folder, _read_by_step(step))


def opened_in(folder: Folder, step: str, phase: str) -> Opened:
    """The one that all of this process's tasks of that phase share."""
    with _lock:
        return _opened_in(folder, step, phase)


def confirm(folder: Folder, key: str, confirmed: set[str]) -> None:
    """Raise `Miss` unless all the files that `Opened.saved` listed are as they were."""
    seen = []
    while key and key not in confirmed:
        if (data := folder.recall(key)) is None:
            raise Miss("the list of the files that it read was removed or damaged")
        seen.append(key)
        key, files = json.loads(data)
        if path := _changed(files, folder):
            raise Miss(f"the file {path} changed")
    confirmed.update(seen)


def digest_of_path(path: str, folder: Folder | None = None) -> str:
    """A hash of a file's content, or of the names in a folder.

    A pattern, or a folder whose path ends in a separator, counts by its files' sizes and times.
    """
    try:
        if is_pattern(path) and not os.path.exists(path):
            return _digest_of_stamps(glob(path, recursive=True))
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode) and path.endswith(os.sep):
            return _digest_of_stamps(_files_below(path))
        if stat.S_ISDIR(status.st_mode):
            return sha256(ascii(sorted(set(os.listdir(path)) - {ENTRIES})).encode()).hexdigest()
        if not stat.S_ISREG(status.st_mode):
            return "not a file"
        if path.endswith("-wal") and not status.st_size:  # SQLite makes one even to read.
            return "absent"
        version = settled(status)
        return _remembered(path, version, folder) if version else _digest_of_file(path)
    except (OSError, ValueError):
        return "absent"


def _files_below(top: str) -> Iterator[str]:
    for folder, inner, names in os.walk(top):
        inner[:] = set(inner) - {ENTRIES}
        yield from (os.path.join(folder, name) for name in names)


def _digest_of_stamps(paths: Iterable[str]) -> str:
    """A link counts by the file that it leads to, if there is one."""
    stamps = [(p, _stamp(os.stat(p, follow_symlinks=os.path.exists(p)))) for p in sorted(paths)]
    return sha256(ascii(stamps).encode()).hexdigest()


def settled(status: os.stat_result) -> tuple[int, ...] | None:
    """What any later edit must change, as git has it. None if the last edit was too recent.

    An edit can restore the size and the modification time, but not the time of the inode's change.
    """
    if os.name == "nt" or time_ns() - max(status.st_ctime_ns, status.st_mtime_ns) < _SETTLED_NS:
        return None
    return _stamp(status)


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(2**14)
def _remembered(path: str, version: tuple[int, ...], folder: Folder | None) -> str:
    """The hash of a large file, such as a model, is kept in the folder for later runs."""
    if folder is None or version[2] < WORTH_REMEMBERING:
        return _digest_of_file(path)
    key = sha256(ascii((os.path.abspath(path), version)).encode()).hexdigest()
    if (digest := folder.recall(key)) is None:
        folder.write(key, [digest := _digest_of_file(path).encode()])
    return digest.decode()


def _digest_of_file(path: str) -> str:
    with open(path, "rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _changed(files: Files, folder: Folder) -> str | None:
    return next((p for p, old in list(files.items()) if digest_of_path(p, folder) != old), None)


@cache
def _install() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or getattr(_hook, "busy", False):
        return
    _hook.busy = True
    try:
        for opened in _watchers(frame := sys._getframe(1)):
            for path in _paths_in(event, arguments):
                if _is_users_data(path, frame):
                    opened.note(event, path, arguments[2] if event == "open" else 0)
    finally:
        _hook.busy = False


def _watchers(frame: FrameType | None) -> Iterable[Listener]:
    """Any unit that is running may have started a thread that is not the engine's."""
    if (opened := _watching.get()) is not None:
        return [opened]
    if not _running or threading.current_thread() is threading.main_thread():
        return []
    stack = (each.f_globals.get("__name__") for each, _ in walk_stack(frame))
    return set(_running.copy()) if _OF_THE_ENGINE.isdisjoint(map(package_of, stack)) else []


def _paths_in(event: str, arguments: tuple[Any, ...]) -> list[str]:
    """Another program is taken to read the files that its command names."""
    try:
        if event in _ON_COMMANDS:
            given = arguments[_ON_COMMANDS[event]]
            words = [*map(os.fsdecode, given if isinstance(given, list | tuple) else [given])]
            return files_among([*words, *re.split(r"""[\s'"<=;|]+""", " ".join(words))])
        path = os.fsdecode("." if arguments[0] is None else arguments[0])
    except TypeError:  # It is a file descriptor.
        return []
    if event != "sqlite3.connect":
        return [os.path.dirname(path) if path.endswith(os.sep) else path]
    path = path.removeprefix("file:").partition("?")[0]
    return [path, f"{path}-wal"]  # The latest commits may be in the second alone.


def _is_users_data(path: str, frame: FrameType | None) -> bool:
    """Not code, nor a part of a package or the system, nor the pass's own input or blocks."""
    if path.startswith(("/dev/", "/proc/", "/sys/")) or "site-packages" in path:
        return False
    plumbing = False
    for module in _modules_of(frame):
        if _READERS_OF_CODE.match(module) or (module == "linecache" and path.endswith(".py")):
            return False
        if is_users(module):
            return True
        plumbing |= module.startswith(_PLUMBING)
    return not plumbing


def _modules_of(frame: FrameType | None) -> Iterator[str]:
    """Those of the functions that are running, from the innermost out to the task."""
    while frame and (name := frame.f_globals.get("__name__")) != "mrpipe.engine.cache.tasks":
        yield str(name)
        frame = frame.f_back
