"""The cache of executables: a hit needs all that the executable was made from to be the same."""

import concurrent.futures
import json
import os
import stat

import pytest

import autopar
from autopar import cache
from stack import stack

PROGRAM = stack(layers=1).program
STRATEGY = {"optimizer": {"type": "sgd"}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOPAR_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def misses(program=PROGRAM, **keys):
    missed = []
    compiled = cache.compile_cached(program, STRATEGY | keys, lambda: missed.append(True))
    assert compiled.report()["strategy"]["seed"] == keys.get("seed", 0)
    return bool(missed)


def test_anything_that_changes_the_executable_misses(tmp_path, monkeypatch):
    assert [misses(), misses()] == [True, False]
    assert misses(seed=1) and misses(stack(layers=1, width=5).program)
    cluster = tmp_path / "cluster.json"
    for devices in (2, 4):
        device = {"type": "CPU", "memory": "4GiB", "sp_gflops": 100}
        cluster.write_text(
            json.dumps({"machines": 1, "devices_per_machine": devices, "device": device})
        )
        assert [misses(cluster=str(cluster)), misses(cluster=str(cluster))] == [True, False]
    monkeypatch.setattr(cache, "identify_build", lambda: "another")
    assert misses()


def test_a_built_in_cluster_needs_no_file(monkeypatch):
    monkeypatch.delenv("AUTOPAR_DUMP_KERNELS", raising=False)
    found = [misses(target="cuda", cluster=name) for name in ("h100", "h100", "b200")]
    assert found == [True, False, True]


def test_a_damaged_file_is_replaced(folder):
    misses()
    (file,) = folder.rglob("*.apx")
    file.write_bytes(file.read_bytes()[:-9])
    assert [misses(), misses()] == [True, False]


def test_of_many_at_once_one_compiles():
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(lambda _: misses(), range(6))) == 1


def test_it_is_private_and_bounded(folder, monkeypatch):
    misses()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    (folder / "notes").write_bytes(bytes(2 << 20))
    (old := folder / "executables" / "old.apx").write_bytes(bytes(1 << 20))
    os.utime(old, (0, 0))
    monkeypatch.setenv("AUTOPAR_CACHE_MIB", "1")
    assert not misses() and misses(seed=1) and not misses()
    assert not old.exists() and (folder / "notes").exists()

    folder.chmod(0o777)
    with pytest.warns(autopar.CompileWarning, match="other users can write"):
        assert misses()
    monkeypatch.setenv("AUTOPAR_CACHE_MIB", "0")
    assert misses()
    monkeypatch.setenv("AUTOPAR_CACHE_MIB", "1GiB")
    with pytest.raises(autopar.Error, match="AUTOPAR_CACHE_MIB"):
        misses()
