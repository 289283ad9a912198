"""Times a training step at dp=2 on two MPI ranks and on two thread ranks, one thread per rank.

The two take turns step by step, because a shared machine's speed drifts by more than they differ.
"""

import argparse
import os
import tempfile
from pathlib import Path

import safetensors.torch
import torch

import autopar
from mpi_job import RANKS, start_mpi, start_trainer, time_step
from timing import alternate, summary
from workloads import ADAMW, GPTS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", choices=GPTS, default="gpt-mini")
    parser.add_argument("--steps", type=int, default=20, help="timed steps on each side")
    options = parser.parse_args()
    if options.steps < 2:
        parser.error("--steps must be at least 2")
    workload = GPTS[options.workload]
    torch.set_num_threads(1)
    os.environ["AUTOPAR_THREADS"] = str(RANKS)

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
            sides = {
                "threads": lambda number: time_step(trainer, options.workload, number),
                "MPI": mpi,
            }
            seconds = alternate(sides, options.steps, tolerance=0)
    for name, times in seconds.items():
        print(f"{name:10}{summary([1000 * elapsed for elapsed in times], ',.1f')} ms a step")
    ratios = [mpi / own for mpi, own in zip(seconds["MPI"], seconds["threads"], strict=True)]
    print(f"ratio     {summary(ratios, '.2f')} (MPI's time over the threads', step by step)")


if __name__ == "__main__":
    main()
