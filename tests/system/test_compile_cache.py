import os
import platform

from rlapp.system.compile_cache import CompileCache, compile_cache_flag


def opened(shared):
    cache = CompileCache(shared)
    cache.open()
    return cache


def entries(cache):
    return {path.name: path.read_bytes() for path in cache.private.iterdir()}


def test_only_intact_entries_reach_tensorflow(tmp_path):
    cache = opened(tmp_path)
    (cache.private / "good.pb").write_bytes(b"program")
    (cache.private / "flipped.pb").write_bytes(b"another")
    (cache.private / "unfinished.pb.tmp").write_bytes(b"prog")
    cache.publish()
    next(tmp_path.glob("*.flipped.pb")).write_bytes(b"anothes")
    (tmp_path / "foreign.pb").write_bytes(b"")
    assert entries(opened(tmp_path)) == {"good.pb": b"program"}
    assert len(list(tmp_path.glob("*.pb"))) == 1


def test_the_oldest_entries_go_when_it_is_full(tmp_path):
    cache = opened(tmp_path)
    for age, name in enumerate(["old.pb", "new.pb"]):
        (cache.private / name).write_bytes(bytes([age]) * 20_000_000)
        os.utime(cache.private / name, (age, age))
    cache.publish()
    assert list(entries(opened(tmp_path))) == ["new.pb"]


def test_a_killed_runs_folder_is_cleared_and_a_live_ones_kept(tmp_path):
    dead, live = (tmp_path / f"running-{platform.node()}-{pid}" for pid in (2**30, os.getppid()))
    dead.mkdir()
    live.mkdir()
    opened(tmp_path)
    assert (dead.exists(), live.exists()) == (False, True)


def test_an_unusable_folder_means_no_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for root in (tmp_path / "file", "off"):
        monkeypatch.setenv("RLAPP_CACHE_DIR", str(root))
        assert compile_cache_flag() == ""
