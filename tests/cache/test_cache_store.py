"""The store under damage, crashes, races and bad folders."""

import gc
import os
import random
import resource
import signal
import stat
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cache_helpers import NOBODY, Child, drop_privileges, files, key, told
from call_watching import collector_off, run_interrupted

from assay.cache import Store, layout, space, store
from assay.cache.locks import locked

pytestmark = pytest.mark.filterwarnings("error::assay.AssayWarning")


@pytest.fixture
def own_folder():
    """A folder of the user that `drop_privileges` becomes."""
    with tempfile.TemporaryDirectory() as folder:
        if os.geteuid() == 0:
            os.chown(folder, NOBODY, -1)
        yield Path(folder)


def payload(number, size=2000):
    return random.Random(number).randbytes(size)


def total_bytes(folder):
    return sum(file.stat().st_size for file in files(folder))


def test_an_entry_comes_back_and_is_private(cache_dir, monkeypatch):
    monkeypatch.setenv("ASSAY_CACHE_DIR", str(cache_dir / "a b" / "c"))
    assert store().read(key(kind="library")) is None and not cache_dir.exists()
    usual = os.umask(0)
    try:
        entry = store().write(key(kind="library"), b"code")
    finally:
        os.umask(usual)
    assert store().read(key(kind="library")) == entry
    assert (
        entry.data == b"code" and entry.path.suffix == ".so" and entry.path.read_bytes().startswith(b"code")
    )
    assert not any(path.stat().st_mode & 0o077 for path in [cache_dir, *cache_dir.rglob("*")])


def test_an_entry_is_never_changed_in_place(cache_dir):
    with store().write(key(), b"old").path.open("rb") as held:
        store().write(key(), b"new")
        assert (held.read(3), store().read(key()).data) == (b"old", b"new")


def test_a_size_of_0_turns_it_off(cache_dir, monkeypatch):
    store().write(key(1), b"a")
    monkeypatch.setenv("ASSAY_CACHE_SIZE", "0")
    with store().building(key(2)):
        assert (store().read(key(1)), store().write(key(2), b"b")) == (None, None)
        assert len(files(cache_dir)) == 1


def test_every_flipped_byte_and_every_truncation_is_a_miss(cache_dir):
    path = store().write(key(), payload(0, 40)).path
    whole = path.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 1 << i % 8]) + whole[i + 1 :] for i in range(len(whole))]
    for damaged in [*flipped, *(whole[:i] for i in range(len(whole))), whole + b"\0", whole * 2]:
        path.write_bytes(damaged)
        assert store().read(key()) is None
    assert store().write(key(), b"again") == store().read(key())


def test_another_keys_file_is_a_miss(cache_dir):
    os.replace(store().write(key(1), b"one").path, store().write(key(2), b"two").path)
    assert store().read(key(2)) is None


def test_an_entry_of_another_version_is_a_miss(cache_dir, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(layout, "VERSION", layout.VERSION + 1)
        assert store().write(key(), b"new") == store().read(key())
    assert store().read(key()) is None


def test_a_pipe_in_an_entrys_place_is_a_miss(cache_dir):
    path = store().write(key(), b"a").path
    path.unlink()
    os.mkfifo(path, 0o600)
    assert store().read(key()) is None
    assert store().write(key(), b"b") == store().read(key())


def test_hits_and_most_writes_scan_nothing(cache_dir, monkeypatch):
    store().write(key(), b"a")
    monkeypatch.setattr(os, "scandir", None)
    for number in range(50):
        store().write(key(number), b"a")
    calls = []
    for name in ("stat", "lstat", "open", "fstat", "utime", "mkdir", "listdir"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *a, real=real, **k: calls.append(real) or real(*a, **k))
    assert store().read(key(7)) and len(calls) == 4


def test_kill_in_mid_write(cache_dir):
    store().write(key(1), b"old")

    def die_half_way():
        # The kernel signals the write that passes this size.
        signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        with store().building(key(1)):
            store().write(key(1), payload(1, 100_000))

    assert Child(die_half_way).wait() == -signal.SIGKILL
    assert [file.stat().st_size for file in cache_dir.glob("*.tmp")] == [50_000]
    assert len(list(cache_dir.glob("*.lock"))) == 1
    assert store().read(key(1)).data == b"old"
    store().write(key(2), b"the next writer clears up")
    assert [file.suffix for file in files(cache_dir)] == [".entry"] * 2


def test_kill_at_any_moment(cache_dir):
    versions = [payload(number, 300_000) for number in range(2)]
    store().write(key(), versions[0])

    def write_for_ever():
        while True:
            for data in versions:
                with store().building(key()):
                    store().write(key(), data)

    for round in range(12):
        child = Child(write_for_ever)
        time.sleep(0.01 + 0.002 * round)
        os.kill(child.pid, signal.SIGKILL)
        assert child.wait() == -signal.SIGKILL
        assert store().read(key()).data in versions
    start = time.monotonic()
    with store().building(key()):
        store().write(key(), b"last")
    assert time.monotonic() - start < 120 and len(files(cache_dir)) == 1


def build_once():
    if store().read(key()):
        return 0
    with store().building(key()):
        if store().read(key()):
            return 0
        time.sleep(0.2)
        store().write(key(), b"built")
        return 1


def test_one_of_eight_processes_builds(cache_dir):
    assert sum(child.result() for child in [Child(build_once) for _ in range(8)]) == 1
    assert len(files(cache_dir)) == 1


def test_one_of_eight_threads_builds(cache_dir):
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda _: build_once(), range(8))) == 1


def test_a_builder_waits_neither_for_itself_nor_for_ever(cache_dir):
    def seconds_to_enter(patience):
        start = time.monotonic()
        with store().building(key(), patience):
            return time.monotonic() - start

    with store().building(key()):
        assert seconds_to_enter(120) < 120
        assert 0.1 <= Child(seconds_to_enter, 0.1).result() < 120


def test_the_lock_of_a_killed_builder_is_free_although_its_child_lives(cache_dir):
    reading, writing = os.pipe()

    def sleep():
        os.write(writing, b"%d" % os.getpid())
        time.sleep(600)

    def fork_while_building():
        with store().building(key()):
            Child(sleep).wait()

    builder = Child(fork_while_building)
    sleeper = int(os.read(reading, 20))
    try:
        os.kill(builder.pid, signal.SIGKILL)
        builder.wait()
        start = time.monotonic()
        with store().building(key(), patience=120):
            assert time.monotonic() - start < 120
    finally:
        os.kill(sleeper, signal.SIGKILL)
        os.close(reading)
        os.close(writing)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_an_interrupt_at_any_call_leaves_no_lock_held(tmp_path):
    def lock():
        with locked(tmp_path / "lock", 0):
            pass

    def is_interrupted(calls):
        def is_due(frame):
            nonlocal calls
            calls -= frame.f_code.co_name != "remove"  # a weak reference's callback
            return calls < 0

        return run_interrupted(lock, is_due, ["call"])

    calls = 0
    with collector_off():  # so that what an interrupt strands stays young
        while is_interrupted(calls):
            calls += 1
            gc.collect(0)
            lock()
    assert calls > 5


def test_a_full_disk_costs_one_warning(cache_dir):
    def fill():
        store().write(key(0), b"small")
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        with told() as messages:
            entries = [store().write(key(number), payload(number, 20_000)) for number in (0, 1)]
        return entries, messages, store().read(key(0)).data

    entries, (message,), kept = Child(fill).result()
    assert (entries, kept) == ([None, None], b"small") and len(files(cache_dir)) == 1
    assert f"can't write to the cache folder {cache_dir} (File too large)" in message


def test_a_read_only_cache_is_read(own_folder):
    def use():
        drop_privileges()
        present = Store(own_folder, 1 << 20)
        present.write(key(0), b"kept")
        for path in [*own_folder.iterdir(), own_folder]:
            path.chmod(path.stat().st_mode & 0o500)
        with told() as on_hit:
            data = present.read(key(0)).data
        with told() as on_miss:
            for number in (1, 2):
                with present.building(key(number)):
                    assert present.write(key(number), b"new") is None
        return data, on_hit, on_miss

    data, on_hit, (on_miss,) = Child(use).result()
    assert (data, on_hit) == (b"kept", []) and "Permission denied" in on_miss


def test_a_folder_that_cannot_be_made_costs_a_warning(own_folder):
    def use():
        drop_privileges()
        own_folder.chmod(0o500)
        present = Store(own_folder / "cache", 1 << 20)
        with told() as messages, present.building(key()):
            return present.read(key()), present.write(key(), b"a"), messages

    found, written, (message,) = Child(use).result()
    assert (found, written) == (None, None) and "set ASSAY_CACHE_DIR" in message


def refusal(folder):
    """The one warning of a store that neither reads nor writes."""
    present, before = Store(folder, 1 << 20), sorted(folder.parent.rglob("*"))
    with told() as messages, present.building(key(1)):
        assert (present.read(key(0)), present.write(key(1), b"b")) == (None, None)
        present.remove(key(0))
        assert sorted(folder.parent.rglob("*")) == before
    (message,) = messages
    return message


@pytest.mark.parametrize("mode", [0o777, 0o1777, 0o770, 0o702])
def test_a_folder_that_others_can_write_to_is_refused(cache_dir, mode):
    store().write(key(0), b"a")
    cache_dir.chmod(mode)
    message = refusal(cache_dir)
    assert f"writable by other users (mode {mode:o})" in message and f"chmod 700 {cache_dir}" in message
    cache_dir.chmod(0o755)
    assert store().read(key(0))


def test_an_open_parent_is_refused_unless_it_is_sticky(tmp_path):
    folder, link = tmp_path / "open" / "cache", tmp_path / "link"
    Store(folder, 1 << 20).write(key(0), b"a")
    link.symlink_to(folder)
    folder.parent.chmod(0o777)
    assert f"chmod o-w {folder.parent}" in refusal(folder) and f"chmod o-w {folder.parent}" in refusal(link)
    folder.parent.chmod(0o777 | stat.S_ISVTX)
    assert Store(link, 1 << 20).read(key(0))


def test_another_users_folder_is_refused(cache_dir, monkeypatch):
    store().write(key(0), b"a")
    if os.geteuid() == 0:
        os.chown(cache_dir, NOBODY, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: NOBODY)
    assert "belongs to another user" in refusal(cache_dir)


def test_a_file_in_the_folders_place_is_refused(cache_dir):
    cache_dir.write_text("mine")
    assert "not a folder" in refusal(cache_dir)


def test_an_entry_that_others_can_write_to_is_a_miss(cache_dir):
    store().write(key(), b"a").path.chmod(0o666)
    assert store().read(key()) is None


def test_the_least_recently_used_go_first(cache_dir):
    present = Store(cache_dir, 20_000)
    for number in range(60):
        present.write(key(number), payload(number))
        assert present.read(key(0)) and total_bytes(cache_dir) <= 20_000
    kept = [number for number in range(1, 60) if present.read(key(number))]
    assert len(kept) >= 5 and kept == list(range(60 - len(kept), 60))


@pytest.mark.parametrize("tally", [None, b"", b"\1", b"\0" * 20, b"\xff" * 99])
def test_the_limit_holds_whatever_befalls_the_tally(cache_dir, tally):
    present = Store(cache_dir, 20_000)
    for number in range(30):
        present.write(key(number), payload(number))
        (cache_dir / space.TALLY).unlink() if tally is None else (cache_dir / space.TALLY).write_bytes(tally)
    assert 10_000 < total_bytes(cache_dir) <= 20_000


def test_an_entry_over_the_limit_evicts_nothing(cache_dir):
    present = Store(cache_dir, 5000)
    present.write(key(0), b"a")
    with told() as messages:
        assert present.write(key(1), payload(1, 5000)) is None
    assert present.read(key(0)) and "raise ASSAY_CACHE_SIZE" in messages[0]


def test_eviction_and_clearing_while_others_run(cache_dir):
    def churn(seed):
        present, rng, hits = Store(cache_dir, 20_000), random.Random(seed), 0
        for turn in range(200):
            number = rng.randrange(20)
            if entry := present.read(key(number)):
                assert entry.data == payload(number)
                hits += 1
            else:
                with present.building(key(number)):
                    assert present.write(key(number), payload(number))
            if seed == 0 and turn % 40 == 20:
                space.clear(cache_dir)
        return hits

    assert all(child.result() for child in [Child(churn, seed) for seed in range(4)])
    assert 0 < total_bytes(cache_dir) <= 20_000


def test_only_its_own_files_are_removed(cache_dir):
    cache_dir.mkdir(0o700)
    name = layout.file_name(key("a folder"))
    (cache_dir / name).mkdir()
    theirs = ["notes.txt", "lib.so", "x.tmp", "x.lock", "assay-notes.entry", f"{name}.bak", f"{name}/{name}"]
    for path in theirs:
        (cache_dir / path).write_bytes(payload(0, 9000))
    present = Store(cache_dir, 10_000)
    for number in range(20):
        present.write(key(number), payload(number))
    assert space.clear(cache_dir)
    assert {str(path.relative_to(cache_dir)) for path in cache_dir.rglob("*")} == {*theirs, name}
