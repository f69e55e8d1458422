"""The worker's side: making its modules agree with the caller's `Program`.

The worker imports each module as usual. It keeps every value that pickles as the caller's does, and
replaces the others. All is put back before the next program. Tasks on several threads share the
modules, so one whose program contradicts that of a running task waits for it.
"""

from __future__ import annotations

import importlib
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from types import ModuleType
from typing import Any

from mrpipe.code.content import Content
from mrpipe.code.introspection import is_cached
from mrpipe.code.markers import marker_for, this_process
from mrpipe.code.mentions import ITEM
from mrpipe.code.missing import Missing, failing_on_missing
from mrpipe.code.pickling import loads
from mrpipe.code.places import Place, parts_of, read, shape_of, write
from mrpipe.code.program import Program, Setting
from mrpipe.code.reach import ABSENT, is_member, is_patch
from mrpipe.code.users_code import version_of
from mrpipe.code.values import Value, has_identity, kind_of, pickle_value, unpickle_value
from mrpipe.errors import SerializationError, WorkerError
from mrpipe.text import show

_NONE = pickle.dumps(None, 5)


@contextmanager
def following(token: str, packed: Sequence[bytes], large: Mapping[str, Content]) -> Iterator[None]:
    """Follow these programs, of which the first counts most. Tasks with one `token` share state."""
    programs = [each for each in map(_opened, packed) if each.process != this_process()]
    if not programs:
        yield
        return
    modules = _modules
    modules.enter(token, programs, large)
    try:
        with failing_on_missing():
            yield
    finally:
        modules.leave()


_opened: Callable[[bytes], Program] = lru_cache(4)(pickle.loads)


class _Modules:
    """The state of this process's modules, and the tasks that depend on it."""

    def __init__(self) -> None:
        self.idle = threading.Condition()
        self.running = 0
        self.token: str | None = None
        self.programs: list[Program] = []
        self.settings: dict[Place, Setting] = {}
        self.values: dict[Place, Any] = {}
        self.replaced: list[tuple[Any, Any, Any]] = []  # An owner, a key, and what was there.
        self.patched = False
        self.loads: dict[str, tuple[str, int]] = {}
        self.filled_under: dict[Place, dict[Place, Setting]] = {}

    def enter(self, token: str, programs: list[Program], large: Mapping[str, Content]) -> None:
        with self.idle:
            self.idle.wait_for(lambda: not self.running or self._admits(programs))
            earlier = self.values
            if not self.running and (token != self.token or not self._admits(programs)):
                self._put_back()
                self.token = token
            for program in programs:
                if not self._follows(program):
                    try:
                        self._import(program)
                        _Setter(self, program, large, earlier).set_all()
                    except BaseException:
                        self.token = None
                        raise
                    self.programs.append(program)
            self.running += 1

    def leave(self) -> None:
        with self.idle:
            self.running -= 1
            if not self.running:
                if self.patched:  # The worker's own code uses libraries too.
                    self._put_back()
                self.idle.notify_all()

    def replace(self, owner: Any, key: Any, value: Any) -> None:
        if (before := read(owner, key)) is not value:
            write(owner, key, value)
            self.replaced.append((owner, key, before))

    def _follows(self, program: Program) -> bool:
        return any(program is each for each in self.programs)

    def _admits(self, programs: list[Program]) -> bool:
        if all(map(self._follows, programs)) and (
            not self.programs or programs[0] is self.programs[0]
        ):
            return True
        wanted = {place: s for each in reversed(programs) for place, s in each.settings.items()}
        agrees = all(self.settings.get(place, s) == s for place, s in wanted.items())
        return agrees and not any(map(self._reloaded, programs))

    def _put_back(self) -> None:
        while self.replaced:
            with suppress(AttributeError, LookupError):  # The job may have deleted it.
                write(*self.replaced.pop())
        self.token, self.programs, self.settings, self.values = None, [], {}, {}
        self.patched = False

    def _reloaded(self, program: Program) -> list[str]:
        """The modules that this caller has reloaded since its last program."""
        last = {name: self.loads.get(name, ("", 0)) for name in program.modules}
        return [
            name
            for name, (process, number) in last.items()
            if process == program.process and number != program.modules[name]
        ]

    def _import(self, program: Program) -> None:
        warm = {name for name in program.modules if name in sys.modules}
        for name in (*program.versions, *program.modules):
            if name not in sys.modules:
                _load(name)
        for package, version in program.versions.items():
            if package in sys.modules and (own := version_of(package)) not in (version, None):
                raise SerializationError(
                    f"A worker has version {own} of the package {package}, and the caller has "
                    f"{version}. Install the same version everywhere, and start the workers again."
                )
        stale = {*self._reloaded(program), *(module for module, _ in _differences(program))}
        for name in reversed(program.modules):  # A module comes before those that it uses.
            if name in stale and name in warm:
                _load(name)
            if (number := program.modules[name]) is not None:
                self.loads[name] = program.process, number
        for module, name in _differences(program) if stale else ():
            raise SerializationError(
                f"The module {module} has another definition of `{name}` on a worker than in the "
                "caller. If its file was edited, reload it or start the program again. Otherwise "
                "give every worker the same file."
            )


def _differences(program: Program) -> Iterator[tuple[str, str]]:
    for address, shape in program.shapes.items():
        if address.module in sys.modules and shape_of(address.find()) != shape:
            yield address.module, address.name


def _load(name: str) -> None:
    """Import a module, or reload it. If it is not here, unpickling will say so where it matters."""
    importlib.invalidate_caches()
    try:
        if name in sys.modules:
            importlib.reload(sys.modules[name])
        else:
            importlib.import_module(name)
    except ModuleNotFoundError:
        pass
    except Exception as error:
        raise SerializationError(
            f"A worker cannot import the module {name} ({show(error)}). If its file was edited "
            "after the caller imported it, mend the file, and reload it or start the program again."
        ) from error


class _Setter:
    """Gives the variables of one program their values. `earlier` are those of the last program."""

    def __init__(
        self,
        modules: _Modules,
        program: Program,
        large: Mapping[str, Content],
        earlier: dict[Place, Any],
    ) -> None:
        self.modules, self.program, self.large, self.earlier = modules, program, large, earlier
        self.homes: dict[int, Place] = {}

    def set_all(self) -> None:
        modules, settings = self.modules, self.program.settings
        # Owners are found first, since setting a variable may hide one.
        owners = {address: address.find() for address in {place.owner for place in settings}}
        for place, setting in settings.items():
            if place not in modules.settings:
                modules.values[place] = self._set(owners[place.owner], place, setting)
                modules.settings[place] = setting
            if setting.how == "value" and has_identity(value := modules.values[place]):
                self.homes.setdefault(id(value), place)

    def _set(self, owner: Any, place: Place, setting: Setting) -> Any:
        how, what = setting
        if how == "cache":
            if owner is not None and self._is_stale(place, unknown=what):
                owner.cache_clear()
            return None
        if how == "members":
            for key, value in list(vars(owner).items()) if owner is not None else ():
                if key not in what and is_member(owner, key, value):
                    self.modules.replace(owner, key, ABSENT)
            return None
        own = ABSENT if owner is None else read(owner, place.key)
        value = self._chosen(own, place, setting)
        if owner is not None and value is not own:
            self.modules.replace(owner, place.key, value)
            self.modules.patched |= how in ("patch", "library")
        return value

    def _chosen(self, own: Any, place: Place, setting: Setting) -> Any:
        how, what = setting
        if how == "absent":
            return own if issubclass(type(own), ModuleType) else ABSENT
        if how == "alias":
            return self.modules.values[what]
        if how == "marker":
            return marker_for(what, own)
        if what.data == _NONE and place.key in self.program.assigned:
            # The job may fill it on first use, as with a model, which is slow to do again.
            return None if self._is_stale(place, unknown=True) or own is ABSENT else own
        if how == "patch" and what.data is None:
            return Missing(str(place), what.kind)
        candidates = [own, self.earlier.get(place, own)]
        value = self._agreeing(candidates, what, str(place), place.key)
        if how == "library" and is_patch(value):  # A worker that was forked during a patch.
            return Missing(str(place), "the library's own, which was patched when the worker began")
        return value

    def _agreeing(self, candidates: list[Any], wanted: Value, name: str, key: object) -> Any:
        """The worker's own value, the first candidate, if it can stand for the caller's."""
        own = candidates[0]
        alike = own is not ABSENT and type(own) is not Missing and _is_kind(own, wanted.kind)
        if wanted.parts is not None and alike:
            with suppress(TypeError, AttributeError):  # A tuple's items cannot be set.
                self._set_parts(own, wanted.parts, name)
                return own
        if wanted.data is not None:
            for each in {id(each): each for each in candidates}.values():
                if each is not ABSENT and self._pickles_as(each, wanted.data):
                    return each
            try:
                data = wanted.data
                frames = self.large[data].copy() if isinstance(data, str) else [data]
                return unpickle_value(frames, self.modules.values)
            except (MemoryError, WorkerError):
                raise
            except Exception as error:
                return Missing(name, f"{wanted.kind} that cannot be unpickled ({show(error)})")
        if (own is None or own is ABSENT) and key in self.program.assigned:
            return own  # The job sets it up on first use, as it did in the caller.
        return Missing(name, f"{wanted.kind}, which cannot be pickled")

    def _set_parts(self, own: Any, parts: Sequence[tuple[bytes, Value]], name: str) -> None:
        if not parts:
            return
        wanted, present = {loads(key): part for key, part in parts}, dict(parts_of(own))
        is_container = isinstance(own, dict | list | tuple)
        for key in present.keys() - wanted.keys():
            self.modules.replace(own, key, ABSENT)
        for key, part in wanted.items():
            inner, role = (f"{name}[{key!r}]", ITEM) if is_container else (f"{name}.{key}", key)
            before = present.get(key, ABSENT)
            if part.data is None and before is ABSENT and is_cached(own, key):
                continue
            if (value := self._agreeing([before], part, inner, role)) is not before:
                self.modules.replace(own, key, value)

    def _pickles_as(self, value: object, data: bytes | str) -> bool:
        try:
            frames, _ = pickle_value(value, lambda each: self.homes.get(id(each)))
        except Exception:
            return False
        return self.large[data].holds(frames) if isinstance(data, str) else frames == [data]

    def _is_stale(self, place: Place, unknown: bool) -> bool:
        """Whether a variable has changed since the worker began to fill this cache."""
        now = {at: each for at, each in self.program.settings.items() if each.how != "cache"}
        then = self.modules.filled_under.get(place)
        stale = unknown if then is None else any(then.get(at, s) != s for at, s in now.items())
        self.modules.filled_under[place] = now if stale or then is None else then | now
        return stale


def _is_kind(value: object, kind: str) -> bool:
    """A connection's database is unknown to threads other than its own."""
    own = kind_of(value)
    return own == kind or any(
        a.endswith(" ") and b.startswith(a) for a, b in [(own, kind), (kind, own)]
    )


_modules = _Modules()


def _after_fork() -> None:
    global _modules
    _modules = _Modules()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
