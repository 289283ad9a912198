"""Runs one loop with a PyTorch optimizer, eagerly and through `parallelize`."""

import copy

import torch

import autopar
from stack import stack
from training import History, assert_same_training

ZERO = {"mesh": "dp=3", "sharding": {"stage": 3}, "micro_batches": 1}
HYBRID = {"mesh": "pp=2,tp=2", "micro_batches": 2, "pipeline": {"schedule": "1f1b"}}
SERIAL = {"mesh": "dp=1", "micro_batches": 1}


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)


def start(strategy=SERIAL, model=None, **options):
    model = copy.deepcopy(model or stack().model)
    optimizer = sgd(model)
    return model, optimizer, autopar.parallelize(model, optimizer, strategy, **options)


def listed(optimizers):
    return optimizers if isinstance(optimizers, list) else [optimizers]


def eager_step(model, optimizers, batch, loss=None, clip_norm=None):
    for each in (model, *listed(optimizers)):
        each.zero_grad()
    result = loss(model, batch) if loss else model(**batch)
    value = result if isinstance(result, torch.Tensor) else result["loss"]
    value.backward()
    outputs = {"loss": value.item()}
    if clip_norm:
        outputs["grad_norm"] = torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm).item()
    for optimizer in listed(optimizers):
        optimizer.step()
    return outputs


def assert_same_loop(start, make, batches, strategy, between=None, **options):
    """`between(model, optimizers)` returns what the loop calls after each step. Returns the
    optimizers of both runs, and the trainer."""
    histories, made = [], []
    for is_eager in (True, False):
        model = copy.deepcopy(start)
        made.append(optimizers := make(model))
        after, outputs = between(model, optimizers) if between else lambda: None, []
        if is_eager:
            for batch in batches:
                eager = {key: options.get(key) for key in ("loss", "clip_norm")}
                outputs.append(eager_step(model, optimizers, batch, **eager))
                after()
        else:
            with autopar.parallelize(model, optimizers, strategy, **options) as trainer:
                for result in trainer.steps(batches):
                    outputs.append(result)
                    after()
        histories.append(History(outputs, model.state_dict()))
    assert_same_training(start, histories[1], histories[0])
    return made[1], made[0], trainer
