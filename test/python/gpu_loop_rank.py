"""One process of test_gpu_training.py, which runs `parallelize` on the doubles."""

import copy
import sys

import pytest
import torch

import autopar
from own_loop import eager_step
from stack import stack


def optimizers(model):
    matrices, others = ([x for x in model.parameters() if x.ndim == n] for n in (2, 1))
    return [torch.optim.Adafactor(matrices, 0.01), torch.optim.AdamW(others, 0.01, eps=1e-3)]


def main(ranks):
    case = stack(dtype=torch.float32)
    model, eager = copy.deepcopy(case.model), copy.deepcopy(case.model)
    own, stepper = optimizers(model), optimizers(eager)
    strategy = {"target": "cuda", "mesh": f"dp={ranks}", "sharding": {"stage": 3}}
    with autopar.parallelize(model, own, strategy) as trainer:
        # Each larger batch needs more memory than the executables before it.
        for rows in (2, 4, 6, 2):
            batch = {name: x[:rows] for name, x in case.batches[0].items()}
            gradients = trainer.gradients(batch)
            losses = [trainer.evaluate(batch)["loss"], trainer.step(batch)["loss"]]
            assert losses == pytest.approx([eager_step(eager, stepper, batch)["loss"]] * 2, 1e-5)
            torch.testing.assert_close(gradients, {k: x.grad for k, x in eager.named_parameters()})
    torch.testing.assert_close(model.state_dict(), eager.state_dict())
    for got, wanted in zip(own, stepper, strict=True):
        torch.testing.assert_close(got.state_dict()["state"], wanted.state_dict()["state"])
    print(len(trainer.shapes), "shapes agree")


if __name__ == "__main__":
    main(int(sys.argv[1]))
