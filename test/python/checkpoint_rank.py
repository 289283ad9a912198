"""One process of the job that test_checkpoint_mpi.py starts: `checkpoint_rank.py FOLDER`."""

import json
import sys
from pathlib import Path

import fsspec
import safetensors.numpy
from fsspec.implementations.local import LocalFileSystem

import autopar
from rank_support import refusal

FOLDER = Path(sys.argv[1])
BATCH = safetensors.numpy.load_file(FOLDER / "batch.safetensors")


class Shelf(LocalFileSystem):
    """A file system that all processes share, and that autopar treats as remote."""

    protocol, local_file = "shelf", False
    is_broken, moved = False, frozenset()

    @classmethod
    def _strip_protocol(cls, path):
        return path.removeprefix("shelf://")

    def get_file(self, source, target):
        if self.is_broken:
            raise ConnectionError("cut off")
        Shelf.moved |= {Path(source).name}
        self.cp_file(source, target)

    put_file = get_file


def try_urls(trainer, rank):
    fsspec.register_implementation("shelf", Shelf)
    url = f"shelf://{FOLDER}/shelf"
    report = {"saved": [trainer.save(url, rank, keep_last=1) for _ in range(2)]}
    report["uploaded"] = sorted(Shelf.moved)
    Shelf.is_broken = rank == 1
    report["cut off"] = [refusal(trainer.save, url, keep_last=1), refusal(trainer.load, url)]
    Shelf.is_broken = False
    report["unshared"] = refusal(trainer.save, "memory://run")
    report["damaged"] = refusal(trainer.load, f"shelf://{FOLDER}/damaged")
    trainer.step(BATCH)
    report["loaded"] = trainer.load(url)
    trainer.save(FOLDER / "downloaded", rank)
    return report


compiled = autopar.load_executable(FOLDER / "model.apx")
with autopar.Trainer(compiled, FOLDER, transport="mpi") as trainer:
    [rank] = trainer.ranks
    report = {"loaded": trainer.load(FOLDER / "threads")}
    report["damaged"] = refusal(trainer.load, FOLDER / "damaged")
    report["disagreeing"] = refusal(trainer.load, FOLDER / "threads", rank % 2)
    report["unshared"] = refusal(trainer.save, FOLDER / f"private-{rank}")
    report["arguments"] = [
        refusal(trainer.save, FOLDER / "never", object() if rank == 1 else None),
        refusal(trainer.load, FOLDER / "threads", -1 if rank == 1 else 0),
        refusal(trainer.save_weights, None if rank == 1 else FOLDER / "never"),
    ]
    report["losses"] = [trainer.step(BATCH)["loss"] for _ in range(2)]
    report["saved"] = [trainer.save(FOLDER / "processes", rank, keep_last=1) for _ in range(2)]
    report["url"] = try_urls(trainer, rank)
(FOLDER / f"rank-{rank}.json").write_text(json.dumps(report))
