import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from tracer.disk_cache import storage


def test_the_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("TRACER_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    assert storage.folder() == tmp_path / ".cache" / "tracer"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    assert storage.folder() == tmp_path / "caches" / "tracer"
    monkeypatch.setenv("TRACER_CACHE_DIR", "~/mine")
    assert storage.folder() == tmp_path / "mine"
    with storage.turned_off():
        assert storage.folder() is None and storage.entries("key") == []


def test_all_is_private():
    entry = storage.write("key", 0, b"data")
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (entry, *entry.parents[:3])]
    assert modes == [0o600, 0o700, 0o700, 0o700]


def test_a_file_of_another_user_is_refused(monkeypatch):
    entry = storage.write("key", 0, b"data")
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    if entry.stat().st_uid == 0:  # Root's files are trusted, since it builds the images that others run.
        assert storage.read(entry) == b"data"
        os.chown(entry, 1000, -1)
    with pytest.raises(PermissionError, match="another user"):
        storage.read(entry)


def test_an_entry_under_another_key_is_damaged():
    entry, other = storage.write("key", 0, b"data"), storage.write("other", 0, b"data")
    with pytest.raises(storage.Damaged):
        storage.read(entry.rename(other.with_name(entry.name)))


def test_entries_come_by_rank_and_then_by_use():
    written = [storage.write("key", rank, bytes([number])) for number, rank in enumerate([10, 2, 2])]
    for age, entry in enumerate(written):
        os.utime(entry, (age, age))
    storage.mark_used(written[1])
    assert [storage.read(entry)[0] for entry in storage.entries("key")] == [1, 2, 0]


def test_the_least_recently_used_go_first(monkeypatch):
    monkeypatch.setenv("TRACER_CACHE_MB", "1")
    favourite = storage.write("favourite", 0, bytes(200_000))
    for number in range(10):
        os.utime(storage.write(f"key{number}", 0, bytes(200_000)), (number, number))
    assert storage.usage() == (5, 1_000_000, 1 << 20)
    assert favourite.exists() and storage.entries("key9") and not storage.entries("key0")


def test_a_failed_write_leaves_nothing(monkeypatch):
    def full(*paths):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    with pytest.raises(OSError):
        storage.write("key", 0, b"data")
    assert storage.usage()[:2] == (0, 0)


def test_writers_at_once():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: storage.write("key", 0, bytes([number % 8]) * 100_000), range(32)))
    assert sorted(storage.read(entry)[-1] for entry in storage.entries("key")) == list(range(8))


def test_clear_leaves_the_files_of_others():
    entry = storage.write("key", 0, b"data")
    others = [storage.folder() / "notes.segment", entry.with_name("notes.txt")]
    for path in others:
        path.touch()
    assert storage.clear() == 1
    assert not entry.exists() and all(path.exists() for path in others)
