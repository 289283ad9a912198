"""Times the compilation of gpt2-124m, from the imported program, for few and for many ranks."""

import argparse
import functools

import torch

import autopar
from timing import alternate, summary, timed
from workloads import ADAMW, GPT, GPTS

WORKLOAD = GPTS["gpt2-124m"]
#: Each item is a mesh of 8 ranks, one of 512, and the rest of their strategy.
PAIRS = [
    ("dp=8", "dp=512", {}),
    ("dp=8", "dp=512", {"sharding": {"stage": 3}}),
    ("dp=2,pp=2,tp=2", "dp=32,pp=4,tp=4", {"micro_batches": 8}),
]


def import_program(batch_size):
    with torch.device("meta"):
        model, tokens = GPT(WORKLOAD), torch.zeros(batch_size, WORKLOAD.length, dtype=torch.long)
    return autopar.from_torch(model, {"tokens": tokens, "targets": tokens.clone()})


def measure(program, strategy, _number):
    """Returns 0 in place of a loss, and the compile time."""
    strategy = strategy | {"optimizer": {"type": "adamw", **ADAMW}}
    return 0, timed(autopar.compile, program, strategy)[1]


def time_meshes(program, meshes, options, turns):
    sides = {mesh: functools.partial(measure, program, options | {"mesh": mesh}) for mesh in meshes}
    seconds = alternate(sides, turns, quiet=True)
    for mesh in meshes:
        print(f"{mesh} {options or ''}: {summary(seconds[mesh], '.2f')} s", flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5)
    turns = parser.parse_args().turns
    time_meshes(import_program(WORKLOAD.batch_size), ["dp=2"], {}, turns)
    program = import_program(512)
    for few, many, options in PAIRS:
        seconds = time_meshes(program, [few, many], options, turns)
        ratios = [long / short for short, long in zip(seconds[few], seconds[many], strict=True)]
        print(f"512 ranks over 8: {summary(ratios, '.2f')}")


if __name__ == "__main__":
    main()
