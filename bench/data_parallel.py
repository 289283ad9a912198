"""Times a training step at dp=2 in autopar and in PyTorch DDP, one thread per rank.

The two take turns step by step, because a shared machine's speed drifts by more than they differ.
"""

import argparse
import os

import torch

import autopar
import ddp
from timing import alternate, summary, timed
from workloads import ADAMW, WORKLOADS

RANKS = 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", choices=WORKLOADS, default="gpt-mini")
    parser.add_argument("--steps", type=int, default=20, help="timed steps on each side")
    options = parser.parse_args()
    if options.steps < 2:
        parser.error("--steps must be at least 2")
    workload = WORKLOADS[options.workload]
    torch.set_num_threads(1)
    os.environ["AUTOPAR_THREADS"] = str(RANKS)

    print(f"{options.workload}, dp={RANKS}, {options.steps} steps, PyTorch {torch.__version__}")
    model = workload.model()
    program, import_seconds = timed(autopar.from_torch, model, workload.batch(0))
    strategy = {"mesh": f"dp={RANKS}", "optimizer": {"type": "adamw", **ADAMW}}
    compiled, compile_seconds = timed(autopar.compile, program, strategy)
    print(f"import    {import_seconds:.1f} s\ncompile   {compile_seconds:.1f} s", flush=True)

    with (
        autopar.Trainer(compiled, model.state_dict()) as trainer,
        ddp.start(workload, RANKS) as peer,
    ):
        sides = {
            "autopar": lambda step: timed(lambda: trainer.step(workload.batch(step))["loss"]),
            "DDP": lambda step: timed(peer, step),
        }
        seconds = alternate(sides, options.steps)
    for name, times in seconds.items():
        print(f"{name:10}{summary([1000 * elapsed for elapsed in times], ',.1f')} ms a step")
    ratios = [
        theirs / ours for theirs, ours in zip(seconds["DDP"], seconds["autopar"], strict=True)
    ]
    print(f"speed-up  {summary(ratios, '.2f')} (DDP's time over autopar's, step by step)")


if __name__ == "__main__":
    main()
