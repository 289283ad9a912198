"""Four blocks, and ways to connect them that make values cross a pipeline's cuts."""

import functools

import torch
from torch import nn

from stack import SCHEDULES, Block, Imported

CLIPPED = {"type": "adamw", "lr": 0.01, "eps": 1e-2, "weight_decay": 0.1, "clip_norm": 0.5}
WIDTH = 4


class Wired(nn.Module):
    """Four blocks and a parameter `extra`, which `function(model, x, y)` connects."""

    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.function = function
        self.blocks = nn.ModuleList(Block(WIDTH, 0.0) for _ in range(4))
        self.extra = nn.Parameter(torch.randn(WIDTH, WIDTH))

    def run(self, x, begin=0, end=4):
        for number in range(begin, end):
            x = self.blocks[number](x)
        return x

    def forward(self, x, y):
        return self.function(self, x, y)


@functools.cache
def wire(function, change=lambda model: None, dtype=torch.float64):
    model = Wired(function)
    change(model)
    batches = [{name: torch.randn(5, WIDTH, dtype=dtype) for name in "xy"} for _ in range(3)]
    return Imported(model.to(dtype), batches)


def a_block_each(schedule="1f1b", micro_batches=3, mesh=""):
    """A strategy for `Wired` in which each block is a chunk."""
    return {
        "mesh": f"pp={4 // SCHEDULES[schedule]}{mesh}",
        "pipeline": {"schedule": schedule, "cuts": ["blocks.1", "blocks.2", "blocks.3"]},
        "micro_batches": micro_batches,
    }


def assert_like_pytorch(case, optimizer=CLIPPED, **strategy):
    case.assert_trains_like_pytorch(optimizer, **strategy)


def masks_and_indices(model, x, y):
    first = model.run(x, 0, 1)
    is_positive, best = first > 0, first.argmax(1, keepdim=True)
    last = model.run(first, 1, 4)
    return (torch.where(is_positive, last, y) + last.gather(1, best)).square().mean()


def skips(model, x, y):
    first = model.run(x, 0, 1)
    second = model.run(first, 1, 2)
    return (model.run(model.run(second, 2, 3) * first, 3, 4) + second + x - y).square().mean()


def early_losses(model, x, y):
    first = model.run(x, 0, 1)
    early = (first - y).square().mean()
    third = model.run(first, 1, 3)
    late = third.exp().mean().sqrt()
    return early + late + (model.run(third, 3, 4) - y).square().mean()


def distant_uses(model, x, y):
    x = model.run(model.run(x, 0, 1) @ model.extra, 1, 3)
    return (model.run(x @ model.extra.T, 3, 4) - y).square().mean()


def block_used_twice(model, x, y):
    return (model.run(model.run(x), 0, 1) - y).square().mean()


def no_gradient_returns(model, x, y):
    first = model.run(x, 0, 1)
    early = first.square().mean()
    return early + (model.run(model.run(first, 1, 2).detach(), 2, 4) - y).square().mean()


def penalty(model, x, y):
    return plain(model, x, y) + 0.1 * sum(p.square().sum() for p in model.blocks.parameters())


def plain(model, x, y):
    return (model.run(x) - y).square().mean()
