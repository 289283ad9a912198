"""Numbers, statuses and pruning, in folders and at URLs; and the format's fixture."""

import json
import uuid
from pathlib import Path

import fsspec
import pytest
import torch
from fsspec.implementations.memory import MemoryFileSystem

import autopar
import models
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
