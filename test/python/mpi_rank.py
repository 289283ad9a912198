"""One process of a job that test_mpi.py starts: `mpi_rank.py SCENARIO FOLDER`."""

import json
import os
import signal
import sys
from pathlib import Path

import safetensors.numpy

import autopar
from rank_support import refusal

SCENARIO, FOLDER = sys.argv[1], Path(sys.argv[2])
BATCH = safetensors.numpy.load_file(FOLDER / "batch.safetensors")


def start(compiled, **options):
    return autopar.Trainer(compiled, FOLDER / "weights.safetensors", transport="mpi", **options)


def obtain(index, strategy):
    """One process compiles for itself, and must arrive at the bytes that the others read."""
    if os.environ["OMPI_COMM_WORLD_RANK"] == "1":
        return autopar.compile(autopar.load_program(FOLDER / "model.mlir"), strategy)
    return autopar.load_executable(FOLDER / f"{index}.apx")


def train():
    """The trainers live at once, go back to a checkpoint, and are never closed."""
    strategies = json.loads((FOLDER / "strategies.json").read_text())
    trainers = [start(obtain(index, strategy)) for index, strategy in enumerate(strategies)]
    [rank] = trainers[0].ranks
    refusals = [
        refusal(trainers[0].step, BATCH | {"labels": "text"} if rank == 2 else BATCH),
        refusal(start, autopar.load_executable(FOLDER / "pair.apx")),
    ]
    outputs = [[trainer.step(BATCH) for trainer in trainers] for _ in range(3)]
    for index, trainer in enumerate(trainers):
        trainer.save(FOLDER / f"checkpoints-{index}")
        trainer.step(BATCH)
        trainer.load(FOLDER / f"checkpoints-{index}")
        state = {name: tensor.numpy().copy() for name, tensor in trainer.state_dict().items()}
        safetensors.numpy.save_file(state, FOLDER / f"state-{index}-{rank}.safetensors")
    (FOLDER / f"rank-{rank}.json").write_text(json.dumps([refusals, outputs]))
    return trainers


def run_pair():
    """Takes two steps. Rank 1 fails as the scenario says, between them or after them."""
    trainer = start(autopar.load_executable(FOLDER / "pair.apx"), timeout=TIMEOUT)
    is_victim = trainer.ranks == [1]
    trainer.step(BATCH)
    if is_victim and SCENARIO in ("SIGKILL", "SIGSTOP"):
        os.kill(os.getpid(), signal.Signals[SCENARIO])
    if is_victim and SCENARIO == "exception":
        raise ValueError("the data has run out")
    print(f"loss {trainer.step(BATCH)['loss']!r} on {os.uname().nodename}", flush=True)
    if is_victim and SCENARIO == "late SIGSTOP":
        os.kill(os.getpid(), signal.SIGSTOP)
    return trainer


# Only a stopped rank may need the time-out to end its job.
TIMEOUT = 5 if "SIGSTOP" in SCENARIO else 600
KEPT = train() if SCENARIO == "train" else run_pair()
