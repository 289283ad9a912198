"""One check of the GPU kit: `check.py NAME EXECUTABLE`. Its last line sums it up."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

import autopar
from cases import CASES
from contents import KIT
from files import load, run_tool
from history import History, Tensors, compare, train_autopar, train_pytorch
from jobs import show_stack_when_ended


def twice(compiled: autopar.Compiled, weights: Tensors, batches: list[Tensors]) -> History:
    first, second = (train_autopar(compiled, weights, batches) for _ in range(2))
    for step, state in first.states.items():
        if names := [x for x in state if not torch.equal(state[x], second.states[step][x])]:
            sys.exit(f"after step {step}, two runs differ in {', '.join(names)}")
    if first.outputs != second.outputs:
        sys.exit(f"one run gives {first.outputs}, and another {second.outputs}")
    return first


def through_loader(compiled: autopar.Compiled, weights: Tensors, batches: list[Tensors]) -> History:
    def copy_batches() -> Iterator[Tensors]:
        # Fresh copies are soon freed, which shows if the trainer reads one too late.
        for batch in batches:
            yield {name: tensor.clone() for name, tensor in batch.items()}

    with autopar.Trainer(compiled, weights) as trainer:
        outputs = list(trainer.steps(copy_batches()))
        return History(outputs, {0: weights, len(batches): trainer.state_dict()})


def through_tool(compiled: autopar.Compiled, weights: Tensors, batches: list[Tensors]) -> History:
    with tempfile.TemporaryDirectory() as folder:
        outputs = run_tool(compiled, weights, batches, Path(folder), "--output=trained")
        with autopar.Trainer(compiled, Path(folder, "trained")) as trainer:
            return History(outputs, {0: weights, len(batches): trainer.state_dict()})


METHODS = {f.__name__: f for f in (train_autopar, twice, through_loader, through_tool)}


def main(name: str, executable: str) -> int:
    show_stack_when_ended()
    case = CASES[name]
    if case.is_random:
        batches, *stored = torch.load(KIT / "examples" / f"{name}.pt", weights_only=True)
        expected = History(*stored)
    else:
        model, batch = case.make()
        batches = [batch(step) for step in range(case.steps)]
        expected = train_pytorch(model, batches, case.optimizer)
    actual = METHODS[case.method](load(executable), expected.states[0], batches)
    differences = list(compare(actual, expected, case.tolerance))
    wrong = [each for each in differences if each.excess > 1]
    if os.environ.get("RANK", "0") != "0":
        # Every rank gets the full tensors, so the first one speaks for all.
        return 0
    if not wrong:
        worst = max(differences, key=lambda each: each.excess)
        print(f"{worst.excess:.2f} of the limit, in {worst.text.split()[0]}")
        return 0
    # Later steps start from wrong weights, so only the first wrong one tells anything.
    step = min(each.step for each in wrong)
    own = sorted((each for each in differences if each.step == step), key=lambda x: -x.excess)
    for each in own:
        print(f"{'wrong' if each.excess > 1 else 'right'}: {each.text}")
    count = sum(each.excess > 1 for each in own)
    print(f"step {step}: {count} of {len(own)} are off by more than the limit; {own[0].text}")
    return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
