"""One process of the job that test_checkpoint_mpi.py starts: `checkpoint_rank.py FOLDER`."""

import json
import sys
from pathlib import Path

import safetensors.numpy

import autopar

FOLDER = Path(sys.argv[1])
BATCH = safetensors.numpy.load_file(FOLDER / "batch.safetensors")


def refusal(function, *arguments):
    try:
        function(*arguments)
    except autopar.Error as error:
        return str(error)
    return None


compiled = autopar.load_executable(FOLDER / "model.apx")
with autopar.Trainer(compiled, FOLDER, transport="mpi") as trainer:
    [rank] = trainer.ranks
    report = {"loaded": trainer.load(FOLDER / "threads")}
    report["damaged"] = refusal(trainer.load, FOLDER / "damaged")
    report["disagreeing"] = refusal(trainer.load, FOLDER / "threads", rank % 2)
    report["unshared"] = refusal(trainer.save, FOLDER / f"private-{rank}")
    report["url"] = refusal(trainer.save, "memory://run")
    report["losses"] = [trainer.step(BATCH)["loss"] for _ in range(2)]
    report["saved"] = [trainer.save(FOLDER / "processes", rank, keep_last=1) for _ in range(2)]
(FOLDER / f"rank-{rank}.json").write_text(json.dumps(report))
