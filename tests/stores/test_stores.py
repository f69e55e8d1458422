"""Blocks in a folder, at a URL and in memcached."""

import os
import pickle
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import fsspec
import pytest
from hypothesis import given, settings

from mrpipe import (
    Dask,
    LostBlockError,
    Memcached,
    Processes,
    Sequential,
    StoreError,
    Threaded,
    UsageError,
    folds,
    map_values,
    mapreducer,
)
from mrpipe.stores.option import as_store
from mrpipe.stores.store import Spill
from mrpipe.testing import check_executor
from tests.cluster_jobs import GROUPS, NUMBERS, after_map, group, three_stages
from tests.generated import assert_agrees, cases, inputs
from tests.scripts import eventually, run_script, start_script
from tests.servers import HOST, free_port, memcached


@dataclass
class Opened:
    """A store, and another client's access to its blocks."""

    store: Any
    title: str
    names: Any
    read: Any
    write: Any
    remove: Any

    def blocks(self):
        return [name for name in self.names() if len(self.read(name)) > 32]


@contextmanager
def opened_memcached():
    with memcached("-o", "no_lru_maintainer") as cache, cache.client() as client:

        def names():
            slabs = {key.split(b":")[1] for key in client.stats("items")}
            # Not `raw_command`, which loses the start of an answer that takes several reads.
            return [name for slab in slabs for name in client.stats("cachedump", slab, "0")]

        store = Memcached(cache.address)
        yield Opened(store, cache.address, names, client.get, client.set, client.delete)


@pytest.fixture(params=["folder", "url", "memcached"])
def opened(request, tmp_path):
    if request.param == "memcached":
        with opened_memcached() as each:
            yield each
        return
    store = f"{'memory://' if request.param == 'url' else ''}{tmp_path}/blocks"
    fs, root = fsspec.core.url_to_fs(store)
    names = partial(fs.find, root)
    yield Opened(store, store, names, fs.cat_file, fs.pipe_file, fs.rm_file)
    assert not fs.exists(root) or fs.ls(root) == []


@pytest.fixture(scope="module")
def on_memcached():
    with memcached() as first, memcached() as second:
        executor = Processes(2, store=Memcached([first.address, second.address]))
        yield executor
        executor.shutdown()
        assert [cache.stat("get_hits") > 1 for cache in (first, second)] == [True, True]
        assert [cache.stat("curr_items") for cache in (first, second)] == [0, 0]


def test_processes_keep_every_promise_on_two_memcached_servers(on_memcached):
    check_executor(on_memcached)


@given(cases, inputs)
@settings(max_examples=max(25, settings().max_examples - 75))
def test_processes_on_memcached_return_the_reference_loops_dict(on_memcached, case, data):
    assert_agrees(case, data, on_memcached)


def test_a_value_of_five_megabytes_passes_an_item_limit_of_one(on_memcached):
    value = os.urandom(5 * 10**6)
    job = mapreducer(lambda *pair: [pair], folds.first)
    assert job({"big": value}, executor=on_memcached) == {"big": value}


def test_chunks_follow_a_smaller_item_limit():
    with memcached("-I", "64k", "-o", "slab_chunk_max=16384") as cache:
        executor = Sequential(store=Memcached([cache.address]))
        assert map_values(bytes)({0: 10**6}, executor=executor) == {0: bytes(10**6)}


def test_a_folder_serves_processes_and_dask(client, tmp_path):
    for executor in Processes(2, store=tmp_path), Dask(client, store=f"file://{tmp_path}"):
        seen = []
        executor.progress = after_map(lambda seen=seen: seen.extend(tmp_path.glob("*/*")))
        with executor:
            assert three_stages(NUMBERS) == three_stages(NUMBERS, executor=Sequential())
        assert len(seen) > 1 and list(tmp_path.iterdir()) == []


def test_runs_at_once_keep_apart_and_leave_nothing(opened):
    datas = [NUMBERS, NUMBERS, {n: -n for n in NUMBERS}, {0: "not a number"}]
    with Threaded(2, store=opened.store) as executor, ThreadPoolExecutor(4) as threads:
        *runs, failed = [threads.submit(three_stages, data, executor=executor) for data in datas]
    assert [run.result() for run in runs] == list(map(three_stages, datas[:3]))
    assert isinstance(failed.exception(), TypeError)
    eventually(lambda: opened.names() == [])


def test_blocks_of_tasks_that_never_reported_are_removed_also_if_they_come_late(opened):
    run_store = as_store(opened.store).open()
    copy = pickle.loads(pickle.dumps(run_store))
    copy.put(b"unreported")
    run_store.close()
    with pytest.raises(LostBlockError):
        copy.put(b"late")
    assert opened.names() == []


def test_only_the_task_that_made_a_lost_block_runs_again(opened):
    listener = after_map(lambda: opened.remove(opened.blocks()[0]))
    with Threaded(2, store=opened.store, progress=listener) as executor:
        run = group.run(NUMBERS, executor=executor)
    again = [each for each in run.timeline().attempts if each.again and each.phase == "map"]
    assert (run.result, len(again), len(listener.runs)) == (GROUPS, 1, 1)


def test_a_lost_block_is_made_again(opened):
    listener = after_map(lambda: opened.remove(opened.blocks()[0]))
    assert group(NUMBERS, executor=Sequential(store=opened.store, progress=listener)) == GROUPS
    assert len(listener.runs) == 2


@pytest.mark.parametrize(("data", "times"), [(lambda: iter(NUMBERS.items()), 1), (NUMBERS.copy, 9)])
def test_a_block_that_cannot_be_made_again_is_an_error_that_names_the_store(opened, data, times):
    listener = after_map(lambda: opened.remove(opened.blocks()[0]), times)
    with pytest.raises(LostBlockError) as raised:
        group(data(), executor=Sequential(store=opened.store, progress=listener))
    assert opened.title in str(raised.value)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("change", ["replaced", "one bit", "cut short", "emptied", "swapped"])
def test_an_altered_block_is_refused_before_it_is_unpickled(opened, tmp_path, change):
    def alter():
        name, other = opened.blocks()[:2]
        old = opened.read(name)
        new = {
            "replaced": old[:32] + pickle.dumps(Trap(tmp_path / "sprung")),
            "one bit": old[:-2] + bytes([old[-2] ^ 1]) + old[-1:],
            "cut short": old[:-1],
            "emptied": b"",
            "swapped": opened.read(other),
        }
        opened.write(name, new[change])

    with pytest.raises(StoreError, match="was altered") as raised:
        group(NUMBERS, executor=Threaded(2, store=opened.store, progress=after_map(alter)))
    assert opened.title in str(raised.value) and not (tmp_path / "sprung").exists()


def test_a_flush_between_map_and_reduce_is_recomputed(caches):
    def flush():
        for cache in caches:
            with cache.client() as client:
                client.flush_all()

    store, listener = Memcached(cache.address for cache in caches), after_map(flush)
    assert group(NUMBERS, executor=Threaded(2, store=store, progress=listener)) == GROUPS
    assert len(listener.runs) == 2


def test_a_server_that_stops_between_map_and_reduce_is_named(caches):
    def stop():
        caches[1].process.kill()
        caches[1].process.wait()

    store = Memcached(cache.address for cache in caches)
    with pytest.raises(StoreError, match=f"{caches[1].address} does not answer"):
        group(NUMBERS, executor=Threaded(2, store=store, progress=after_map(stop)))
    eventually(lambda: caches[0].stat("curr_items") == 0)


@pytest.mark.parametrize("options", [[], ["-M"]], ids=["evicts", "refuses"])
def test_a_server_that_is_too_small_is_named(options):
    job = mapreducer(lambda key, _: [(key, os.urandom(10**5))], folds.collect)
    with memcached("-m", 4, *options) as cache, pytest.raises(StoreError, match=cache.address):
        job(NUMBERS, executor=Sequential(store=Memcached([cache.address])))


def test_a_server_that_never_answers_is_named():
    with socket.create_server((HOST, 0)) as silent:
        address = f"{HOST}:{silent.getsockname()[1]}"
        with pytest.raises(StoreError, match=f"{address} does not answer"):
            group(NUMBERS, executor=Sequential(store=Memcached([address], timeout=0.1)))


def test_a_folder_that_cannot_be_made_is_named_and_the_file_in_its_way_is_kept(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(StoreError, match=r"Cannot use the store .*file"):
        group(NUMBERS, executor=Sequential(store=tmp_path / "file"))
    assert (tmp_path / "file").read_text() == "mine"


def test_a_store_that_the_workers_cannot_see_is_explained(tmp_path):
    with Processes(1, store=f"memory://{tmp_path}"), pytest.raises(StoreError, match="same folder"):
        group(NUMBERS)


@pytest.mark.skipif(sys.platform != "linux", reason="POSIX modes")
@pytest.mark.parametrize(("parent", "expected"), [(0o1777, 0o700), (0o2775, 0o2770)])
def test_a_runs_folder_is_private_unless_its_parent_is_for_a_group(tmp_path, parent, expected):
    tmp_path.chmod(parent)
    as_store(tmp_path).open()
    assert [stat.S_IMODE(folder.stat().st_mode) for folder in tmp_path.iterdir()] == [expected]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Sequential(store=["host:11211"]),
        lambda: Sequential(store=""),
        lambda: Memcached([]),
        lambda: Memcached([("host", 11211)]),
        lambda: Memcached(["host:99999"]),
        lambda: Memcached("one:11211,two:11211"),
    ],
)
def test_a_mistake_is_shown_the_right_form(make):
    with pytest.raises(UsageError, match='"host:'):
        make()


BATCH = [b"first", b"", b"third" * 1000, b"last"]


def test_blocks_that_were_put_at_once_are_read_in_any_order(opened):
    run_store = as_store(opened.store).open()
    names = run_store.put_all(BATCH)
    assert list(run_store.get(names[::-1])) == BATCH[::-1]
    assert run_store.put_all([]) == []
    run_store.close()


@pytest.mark.parametrize("kind", ["spill", "folder", "s3"])
def test_a_batch_is_one_file_that_goes_with_its_last_block(kind, tmp_path, monkeypatch, request):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    url = request.getfixturevalue("s3").bucket() if kind == "s3" else str(tmp_path)
    fs, root = fsspec.core.url_to_fs(url, use_listings_cache=False)
    run_store = (Spill(on_demand=True) if kind == "spill" else as_store(url)).open()
    before = len(fs.find(root))
    names = pickle.loads(pickle.dumps(run_store)).put_all(BATCH)
    assert list(run_store.get(names)) == BATCH
    run_store.delete(names[1:] * 2)
    assert list(run_store.get(names[:1])) == BATCH[:1]
    assert len(fs.find(root)) == before + 1
    run_store.delete(names[:1])
    assert len(fs.find(root)) == before
    run_store.close()
    assert fs.ls(root) == []


def test_local_stores_do_without_fsspec_and_spilling_makes_nothing_until_it_must(tmp_path):
    script = """
        import os, sys
        from mrpipe import Sequential, folds, mapreducer
        count = mapreducer(lambda _, word: [(word, 1)], folds.sum)
        look = lambda *_: [(len(os.listdir("tmp")), 1)]
        assert mapreducer(look, folds.sum)({1: 1}, executor=Sequential(memory="1GB")) == {0: 1}
        assert count({1: "a"}, executor=Sequential(store="blocks")) == {"a": 1}
        assert "fsspec" not in sys.modules
    """
    run_script(script, tmp_path)


WAITING_RUN = """
    import sys
    from mrpipe import Sequential, mapreducer

    def wait(key, values):
        if key == 0:
            print("reducing", flush=True)
            sys.stdin.readline()
        return len(values)

    job = mapreducer(lambda n, _: [(n, str(n) * 100)], wait)
    print(len(job(dict.fromkeys(range({size})), executor=Sequential(**{options}))))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("kind", ["spill", "folder", "s3"])
def test_the_next_run_clears_what_killed_runs_left_and_nothing_else(
    kind, tmp_path, monkeypatch, request
):
    url = request.getfixturevalue("s3").bucket() if kind == "s3" else str(tmp_path / "tmp")
    options = {"memory": "1MB"} if kind == "spill" else {"store": url}
    size = 9000 if kind == "spill" else 2
    script = WAITING_RUN.format(size=size, options=options)
    start = partial(start_script, script, tmp_path, stdin=subprocess.PIPE)
    fs, root = fsspec.core.url_to_fs(url, use_listings_cache=False)
    with start() as alive:
        assert alive.stdout.readline() == "reducing\n"
        # This is named as the folder of a run on another machine, whose process is not seen here.
        foreign = f"{root}/mrpipe-{'0' * 12}-999999999-{'0' * 24}"
        if kind != "s3":
            fs.mkdir(foreign)
        fs.pipe_file(f"{foreign}/block", b"")
        kept = sorted(fs.ls(root, detail=False))
        with start() as killed:
            assert killed.stdout.readline() == "reducing\n"
            killed.send_signal(signal.SIGTERM if kind == "folder" else signal.SIGKILL)
            killed.wait()
        assert len(fs.ls(root)) == len(kept) + 1 == 3
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
        assert map_values(str)({1: 1}, executor=Sequential(**options)) == {1: "1"}
        assert sorted(fs.ls(root, detail=False)) == kept
        assert alive.communicate("\n") == (f"{size}\n", "")


def test_a_mistyped_bucket_is_an_error_and_is_not_made(s3):
    with pytest.raises(StoreError, match="'mistyped' does not exist"):
        group(NUMBERS, executor=Sequential(store="s3://mistyped/blocks"))
    assert not s3.fs.exists("mistyped")


@pytest.mark.parametrize("url", ["http://ann:hunter2@{}/blocks", "http://{}/blocks?sig=hunter2"])
def test_an_unusable_store_is_named_without_its_secret(url):
    # This server refuses every request to write.
    with ThreadingHTTPServer((HOST, 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"{HOST}:{server.server_port}"
        executor = Sequential(store=url.format(address))
        with pytest.raises(StoreError, match=f"Cannot use the store .*{address}.*501") as caught:
            group(NUMBERS, executor=executor)
        server.shutdown()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + repr(executor)


def test_a_store_whose_server_is_down_is_named_without_its_secret():
    url = f"ftp://ann:hunter2@{HOST}:{free_port()}/blocks"
    with pytest.raises(StoreError, match=r"ftp://ann:\*\*\*@.*refused") as caught:
        group(NUMBERS, executor=Sequential(store=url))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_memcached_is_connected_again_after_it_closed_an_idle_connection():
    with memcached("-o", "idle_timeout=1") as cache:
        listener = after_map(lambda: eventually(lambda: cache.stat("idle_kicks") > 0))
        executor = Sequential(store=Memcached(cache.address), progress=listener)
        assert group(NUMBERS, executor=executor) == GROUPS
        assert len(listener.runs) == 1
        assert cache.stat("curr_items") == 0
