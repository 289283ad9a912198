"""Times a training step at dp=2 on two MPI ranks and on two thread ranks, one thread per rank.

The two take turns step by step, because a shared machine's speed drifts by more than they differ.
The MPI ranks are this script again, under mpirun, and sleep on a pipe between their steps.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import safetensors.torch
import torch

import autopar
from timing import alternate, summary, timed
from workloads import ADAMW, GPTS

RANKS = 2
SETTINGS = Path(__file__).parents[1] / "test/loopback.env"
LOOPBACK = dict(line.split("=") for line in SETTINGS.read_text().split())


def start_trainer(folder, transport):
    compiled = autopar.load_executable(folder / "model.apx")
    return autopar.Trainer(compiled, folder / "weights.safetensors", transport=transport)


def time_step(trainer, workload, number):
    outputs, seconds = timed(trainer.step, workload.batch(number))
    return outputs["loss"], seconds


def serve(workload, folder):
    """One MPI rank: runs each step whose number comes down its pipe."""
    with start_trainer(folder, "mpi") as trainer:
        [rank] = trainer.ranks
        if rank == 0:
            print("ready", flush=True)
        with (folder / f"steps-{rank}").open() as steps:
            for number in steps:
                result = time_step(trainer, workload, int(number))
                if rank == 0:
                    print(*result, flush=True)


@contextlib.contextmanager
def start_mpi(name, folder):
    """Gives a function from a step's number to its loss and seconds."""
    paths = [folder / f"steps-{rank}" for rank in range(RANKS)]
    for path in paths:
        os.mkfifo(path)
    command = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(RANKS)]
    command += [sys.executable, __file__, name, "--serve", folder]
    with contextlib.ExitStack() as stack:
        job = stack.enter_context(
            subprocess.Popen(command, env=os.environ | LOOPBACK, stdout=subprocess.PIPE, text=True)
        )

        def read():
            return job.stdout.readline() or sys.exit("the MPI job has failed")

        def step(number):
            for pipe in pipes:
                print(number, file=pipe, flush=True)
            return tuple(map(float, read().split()))

        read()
        pipes = [stack.enter_context(path.open("w")) for path in paths]
        yield step


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", choices=GPTS, default="gpt-mini")
    parser.add_argument("--steps", type=int, default=20, help="timed steps on each side")
    parser.add_argument("--serve", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.steps < 2:
        parser.error("--steps must be at least 2")
    workload = GPTS[options.workload]
    torch.set_num_threads(1)
    os.environ["AUTOPAR_THREADS"] = str(RANKS)
    if options.serve:
        serve(workload, options.serve)
        return

    print(f"{options.workload}, dp={RANKS}, {options.steps} steps", flush=True)
    model = workload.model()
    program = autopar.from_torch(model, workload.batch(0))
    strategy = {"mesh": f"dp={RANKS}", "optimizer": {"type": "adamw", **ADAMW}}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        autopar.compile(program, strategy).save(folder / "model.apx")
        safetensors.torch.save_file(model.state_dict(), folder / "weights.safetensors")
        with (
            start_trainer(folder, "threads") as trainer,
            start_mpi(options.workload, folder) as mpi,
        ):
            sides = {"threads": lambda number: time_step(trainer, workload, number), "MPI": mpi}
            seconds = alternate(sides, options.steps, tolerance=0)
    for name, times in seconds.items():
        print(f"{name:10}{summary([1000 * elapsed for elapsed in times], ',.1f')} ms a step")
    ratios = [mpi / own for mpi, own in zip(seconds["MPI"], seconds["threads"], strict=True)]
    print(f"ratio     {summary(ratios, '.2f')} (MPI's time over the threads', step by step)")


if __name__ == "__main__":
    main()
