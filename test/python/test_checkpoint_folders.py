"""Numbers, statuses and pruning, in folders and at URLs; and the format's fixture."""

import json
import multiprocessing
import signal
import tempfile
import uuid
from pathlib import Path

import fsspec
import pytest
import torch
from fsspec.implementations.memory import MemoryFileSystem

import autopar
import models
from autopar import jobs, staging
from training import assert_equal_states

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODEL, BATCHES = models.Regression(), models.regression_batches()


@pytest.fixture(scope="module")
def compiled():
    strategy = {"mesh": "dp=2", "optimizer": {"type": "adam"}, "sharding": {"stage": 3}}
    return autopar.compile(autopar.from_torch(MODEL, BATCHES[0]), strategy)


@pytest.fixture
def trainer(compiled):
    with autopar.Trainer(compiled, MODEL.state_dict()) as trainer:
        yield trainer


@pytest.fixture(params=["", "file://", "memory://"])
def folder(request, tmp_path):
    return f"{request.param}{tmp_path}/new/run"


def list_names(url):
    system, root = fsspec.url_to_fs(url)
    return sorted(Path(path).name for path in system.ls(root, detail=False))


def test_checkpoints_are_numbered_and_pruned(trainer, folder):
    assert trainer.load(folder, ignore_empty=True) is None
    with pytest.raises(autopar.Error, match="new/run' holds no checkpoint"):
        trainer.load(folder)
    states = []
    for number in range(12):
        trainer.step(BATCHES[number % 4])
        states.append(trainer.state_dict())
        assert trainer.save(folder, {"row": number, "tag": "é\0"}, keep_last=3) == number
    assert list_names(folder) == ["10", "11", "9"]
    assert trainer.load(folder, 9) == (9, {"row": 9, "tag": "é\0"})
    assert_equal_states(trainer.state_dict(), states[9])
    assert trainer.load(folder).number == 11
    assert_equal_states(trainer.state_dict(), states[11])
    with pytest.raises(autopar.Error, match="no checkpoint 8; its oldest is 9"):
        trainer.load(folder, 8)
    assert trainer.save(folder) == 12
    assert trainer.load(folder) == autopar.Checkpoint(12, None)


def write_files(url, contents):
    system, root = fsspec.url_to_fs(url)
    for name, data in contents.items():
        system.makedirs(str(Path(root, name).parent), exist_ok=True)
        system.pipe_file(f"{root}/{name}", data)


def read_files(url, names):
    system, root = fsspec.url_to_fs(url)
    return {name: system.cat_file(f"{root}/{name}") for name in names}


def test_other_folders_and_files_are_neither_loaded_nor_removed(trainer, folder):
    foreign = {
        "1/manifest.json": b'{"source": {"format": "autopar checkpoint"}}',
        "2/rank-0.safetensors": b"another tool's",
        "3/manifest.json": b"no JSON",
        "3/rank-0.safetensors": b"another tool's",
        "4": b"a file",
        "900/manifest.json/inner": b"a folder",
        "999999999999999999/manifest.json": b"",
    }
    write_files(folder, foreign)
    assert trainer.load(folder, ignore_empty=True) is None
    assert trainer.save(folder, keep_last=1) == 0
    foreign["0/notes.txt"] = b"the best so far"
    write_files(folder, foreign)
    assert [trainer.save(folder, "mine", keep_last=1) for _ in range(2)] == [5, 6]
    assert trainer.load(folder) == (6, "mine")
    assert read_files(folder, foreign) == foreign
    assert list_names(f"{folder}/0") == ["notes.txt"]
    assert "5" not in list_names(folder)


def test_a_damaged_checkpoint_is_reported_and_pushes_out_no_good_one(trainer, folder):
    trainer.save(folder)
    trainer.save(folder)
    write_files(folder, {"1/manifest.json": b""})
    with pytest.raises(autopar.Error, match=r"1/manifest.json.*load number 0"):
        trainer.load(folder)
    trainer.save(folder, keep_last=2)
    assert list_names(folder) == ["0", "1", "2"]


def _blank_beside_a_users_file(path):
    write_files(path, {"manifest.json": b"", "scheduler.pt": b"mine"})


def _all_blank(path):
    write_files(path, {file.name: b"" for file in path.iterdir()})


def _copied_in_part(path):
    (path / "manifest.json").rename(path / ".manifest.json.a1B2c3")
    write_files(path, {file.name: file.read_bytes()[:-4] for file in path.iterdir()})


def _on_a_disk_that_is_gone(path):
    path.rename(path.with_name("moved"))
    path.symlink_to("unmounted")


@pytest.mark.parametrize(
    "damage", [_blank_beside_a_users_file, _all_blank, _copied_in_part, _on_a_disk_that_is_gone]
)
def test_a_load_passes_over_no_damaged_checkpoint(trainer, tmp_path, damage):
    trainer.save(tmp_path)
    trainer.save(tmp_path)
    damage(tmp_path / "1")
    with pytest.raises(autopar.Error, match=r"1/manifest.json.*load number 0"):
        trainer.load(tmp_path, ignore_empty=True)


def test_a_forked_worker_keeps_no_job_alive(compiled, trainer, tmp_path):
    with autopar.Trainer(compiled, MODEL.state_dict()) as first:
        first.save(tmp_path)
        worker = multiprocessing.get_context("fork").Process(target=signal.pause)
        worker.start()
    try:
        trainer.save(tmp_path, keep_last=1)
    finally:
        worker.kill()
        worker.join()
    assert list_names(tmp_path) == ["1"]


def test_weights_are_saved_in_place_but_not_through_a_link(compiled, trainer, tmp_path):
    blob, link = tmp_path / "blob", tmp_path / "snapshot" / "model.safetensors"
    trainer.save_weights(blob)
    link.parent.mkdir()
    link.symlink_to(blob)
    given = blob.read_bytes()
    with autopar.Trainer(compiled, link.parent) as tuning:
        tuning.step(BATCHES[0])
        with pytest.raises(autopar.Error, match="link would overwrite the given weights"):
            tuning.save_weights(link.parent)
        assert blob.read_bytes() == given
        tuning.save_weights(blob)
    assert blob.read_bytes() != given


def test_another_hosts_newest_checkpoint_outlasts_one_successor(compiled, monkeypatch):
    url, left = f"memory://{uuid.uuid4()}", []
    for host in "abc":
        monkeypatch.setattr(jobs, "_hash_host", lambda host=host: host * 8)
        with autopar.Trainer(compiled, MODEL.state_dict()) as trainer:
            trainer.load(url, ignore_empty=True)
            for _ in range(2):
                trainer.save(url, keep_last=None if host == "a" else 1)
        left.append(list_names(url))
    assert left == [["0", "1"], ["1", "3"], ["3", "5"]]


def test_a_job_prunes_the_checkpoint_that_it_went_back_to(trainer, folder):
    trainer.save(folder)
    trainer.load(folder)
    trainer.save(folder, keep_last=1)
    assert list_names(folder) == ["1"]


def test_a_job_prunes_its_own_checkpoints_and_its_predecessors(compiled, folder):
    def start():
        return autopar.Trainer(compiled, MODEL.state_dict())

    with start() as second:
        with start() as first:
            assert [first.save(folder, keep_last=2) for _ in range(2)] == [0, 1]
            second.load(folder)
            assert [second.save(folder, keep_last=1) for _ in range(2)] == [2, 3]
            assert list_names(folder) == ["0", "1", "3"]
            first.save(folder, keep_last=2)
            assert list_names(folder) == ["1", "3", "4"]
        # The first job's result outlasts it.
        second.save(folder, keep_last=1)
        assert list_names(folder) == ["1", "4", "5"]
    with start() as third:
        third.save(folder, keep_last=2)
    assert list_names(folder) == ["5", "6"]


def test_another_hosts_upload_is_left_alone_except_by_its_successor(compiled, trainer):
    url = f"memory://{uuid.uuid4()}"
    upload = {"0/.autopar-job-00000000-1-0": b"", "0/rank-0.safetensors": b"torn"}
    write_files(url, upload)
    assert trainer.save(url, keep_last=1) == 1
    assert read_files(url, upload) == upload
    with autopar.Trainer(compiled, MODEL.state_dict()) as successor:
        successor.load(url)
        successor.save(url)
    assert list_names(url) == ["1", "2"]


def test_only_abandoned_staging_folders_are_removed(trainer, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with staging.make_folder() as live:
        (tmp_path / f"{live.parent.name}-killed" / live.name).mkdir(parents=True)
        trainer.save(f"memory://{uuid.uuid4()}")
        assert list(tmp_path.glob("*/*")) == [live]


def test_damage_names_the_file_and_the_way_back(trainer, folder):
    trainer.save(folder)
    trainer.save(folder)
    system, victim = fsspec.url_to_fs(f"{folder}/1/rank-1.safetensors")
    system.pipe_file(victim, system.cat_file(victim)[:-1])
    with pytest.raises(autopar.Error, match=r"new/run/1/rank-1.safetensors.*load number 0"):
        trainer.load(folder)
    system.rm_file(victim)
    with pytest.raises(autopar.Error, match=r"new/run/1/rank-1.safetensors.*load number 0"):
        trainer.load(folder)
    assert trainer.load(folder, 0).number == 0


@pytest.mark.parametrize("uploads", range(3))
def test_a_broken_upload_is_ignored_and_replaced(trainer, monkeypatch, uploads):
    url, put_file, done = f"memory://{uuid.uuid4()}", MemoryFileSystem.put_file, []

    def put_some(system, source, target):
        if len(done) == uploads:
            system.pipe_file(target, b"torn")
            raise ConnectionError("cut off")
        done.append(put_file(system, source, target))

    trainer.save(url, "first")
    with monkeypatch.context() as patch:
        patch.setattr(MemoryFileSystem, "put_file", put_some)
        with pytest.raises(autopar.Error, match=f"{url}.*cut off"):
            trainer.save(url, "second", keep_last=1)
    assert trainer.load(url) == (0, "first")
    assert trainer.save(url, "third") == 1
    assert trainer.load(url) == (1, "third")
    assert list_names(f"{url}/1") == list_names(f"{url}/0")


def test_only_the_needed_files_are_downloaded(compiled, monkeypatch):
    url, get_file, names = f"memory://{uuid.uuid4()}", MemoryFileSystem.get_file, []

    def get_and_note(system, source, target):
        names.append(Path(source).name)
        get_file(system, source, target)

    strategy = compiled.report()["strategy"] | {"gradient_merge": {"k_steps": 2}}
    merging = autopar.compile(autopar.from_torch(MODEL, BATCHES[0]), strategy)
    with autopar.Trainer(merging, MODEL.state_dict()) as trainer:
        trainer.save(url)
    monkeypatch.setattr(MemoryFileSystem, "get_file", get_and_note)
    other, _ = start_fixture_job("")
    with other:
        other.load(url, partial=True)
    manifest = json.loads(fsspec.filesystem("memory").cat_file(f"{url}/0/manifest.json"))
    [counter] = (tensor for tensor in manifest["tensors"] if tensor["names"] == ["ap.calls"])
    assert len(manifest["files"]) == 2
    assert names == ["manifest.json", counter["pieces"][0]["file"]]


def test_a_failure_to_prune_says_that_the_checkpoint_is_saved(trainer, monkeypatch):
    def refuse(system, path):
        raise PermissionError(path)

    url, rm_file = f"memory://{uuid.uuid4()}", MemoryFileSystem.rm_file
    trainer.save(url)
    monkeypatch.setattr(
        MemoryFileSystem,
        "rm_file",
        lambda system, path: (refuse if "/0/" in path else rm_file)(system, path),
    )
    with pytest.raises(autopar.Error, match="checkpoint 1 is saved, but older ones remain"):
        trainer.save(url, keep_last=1)
    assert trainer.load(url).number == 1


def test_bad_arguments_write_nothing(trainer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for call, message in [
        (lambda: trainer.save(tmp_path, status=object()), "status"),
        (lambda: trainer.save(tmp_path, status=float("nan")), "status"),
        (lambda: trainer.save(tmp_path, keep_last=0), "keep_last"),
        (lambda: trainer.save(tmp_path, keep_last=1.5), "keep_last"),
        (lambda: trainer.load(tmp_path, number=-1), "number"),
        (lambda: trainer.save(None), "path"),
        (lambda: trainer.save(""), "path is empty"),
        (lambda: trainer.save(Path("s3://bucket/run")), "looks like a URL"),
        (lambda: trainer.save("no-such-protocol://x"), "no-such-protocol"),
    ]:
        with pytest.raises(autopar.Error, match=message):
            call()
    assert not list(tmp_path.iterdir())


def start_fixture_job(mesh):
    """Each step's gradient is (1, 2, 3), so that the state is exact on every machine."""
    model = models.Expression(lambda w, x: (w * x).sum(), w=torch.zeros(3))
    batch = {"x": torch.tensor([[1.0, 0, 1], [0, 2, 2]])}
    strategy = {
        "mesh": mesh,
        "optimizer": {"type": "sgd", "lr": 1, "momentum": 0.5},
        "gradient_merge": {"k_steps": 2},
    }
    compiled = autopar.compile(autopar.from_torch(model, batch), strategy)
    return autopar.Trainer(compiled, model.state_dict()), batch


def test_format_version_1_resumes():
    """The fixture was saved at dp=2 after three steps. It must never be written anew."""
    trainer, batch = start_fixture_job("")
    with trainer:
        assert trainer.load(FIXTURES / "checkpoint-v1") == (0, {"step": 3})
        assert trainer.state_dict()["w"].tolist() == [-1, -2, -3]
        trainer.step(batch)
        assert trainer.state_dict()["w"].tolist() == [-2.5, -5, -7.5]
