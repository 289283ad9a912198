"""An MPI job whose ranks sleep on a pipe between steps, so that it can take turns with others.

The ranks are this script, under mpirun. They load model.apx and weights.safetensors from a folder.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import autopar
from timing import timed
from workloads import GPTS

RANKS = 2
SETTINGS = Path(__file__).parents[1] / "test/loopback.env"
LOOPBACK = dict(line.split("=") for line in SETTINGS.read_text().split())

Step = Callable[[int], tuple[float, ...]]


def start_trainer(folder: Path, transport: str) -> autopar.Trainer:
    compiled = autopar.load_executable(folder / "model.apx")
    return autopar.Trainer(compiled, folder / "weights.safetensors", transport=transport)


def time_step(trainer: autopar.Trainer, name: str, number: int) -> tuple[float, float]:
    outputs, seconds = timed(trainer.step, GPTS[name].batch(number))
    return outputs["loss"], seconds


def serve(name: str, folder: Path) -> None:
    """One MPI rank: runs each step whose number comes down its pipe."""
    torch.set_num_threads(1)
    with start_trainer(folder, "mpi") as trainer:
        [rank] = trainer.ranks
        if rank == 0:
            print("ready", flush=True)
        with (folder / f"steps-{rank}").open() as steps:
            for number in steps:
                result = time_step(trainer, name, int(number))
                if rank == 0:
                    print(*result, flush=True)


@contextlib.contextmanager
def start_mpi(name: str, folder: Path, cores: list[int] | None = None) -> Iterator[Step]:
    """Gives a function from a step's number to its loss and seconds. Rank r gets cores[r]."""
    paths = [folder / f"steps-{rank}" for rank in range(RANKS)]
    command = ["mpirun", "--oversubscribe", "--bind-to", "none"]
    for rank, path in enumerate(paths):
        os.mkfifo(path)
        pin = ["taskset", "--cpu-list", str(cores[rank])] if cores else []
        command += [*[":"][:rank], "-n", "1", *pin, sys.executable, __file__, name, str(folder)]
    with contextlib.ExitStack() as stack:
        job = stack.enter_context(
            subprocess.Popen(command, env=os.environ | LOOPBACK, stdout=subprocess.PIPE, text=True)
        )

        def read() -> str:
            return job.stdout.readline() or sys.exit("the MPI job has failed")

        def step(number: int) -> tuple[float, ...]:
            for pipe in pipes:
                print(number, file=pipe, flush=True)
            return tuple(map(float, read().split()))

        read()
        pipes = [stack.enter_context(path.open("w")) for path in paths]
        yield step


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]))
