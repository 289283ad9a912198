"""A stack of equal blocks, imported once per size, and sums over a report."""

import functools

import torch
from torch import nn

import autopar
from training import SGD, assert_same_training, run_steps, train_in_pytorch

# This maps each schedule to its default number of chunks per stage.
SCHEDULES = {"gpipe": 1, "1f1b": 1, "interleaved": 2, "zb-h1": 1, "zb-v": 2}


class Block(nn.Module):
    def __init__(self, width, dropout):
        super().__init__()
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x):
        return x + self.down(self.dropout(self.up(x).tanh()))


class Stack(nn.Module):
    """Its loss is a mean over the batch. Tests share instances, so they must not change one."""

    def __init__(self, layers, width, batch_size, dropout, dtype):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.Sequential(*(Block(width, dropout) for _ in range(layers))).to(dtype)
        self.batches = [
            {name: torch.randn(batch_size, width, dtype=dtype) for name in "xy"} for _ in range(7)
        ]
        self.elements = sum(parameter.numel() for parameter in self.parameters())

    def forward(self, x, y):
        return (self.blocks(x) - y).square().mean()


class Imported:
    """A model with its program."""

    def __init__(self, model, batches):
        self.model, self.batches = model, batches
        self.program = autopar.from_torch(model, batches[0])

    def compile(self, **strategy):
        return autopar.compile(self.program, {"optimizer": SGD, **strategy})

    def report(self, **strategy):
        return self.compile(**strategy).report()

    def train(self, batches=None, **strategy):
        return self.run(self.compile(**strategy), batches)

    def run(self, compiled, batches=None):
        return run_steps(compiled, self.model.state_dict(), batches or self.batches)

    def assert_trains_like_pytorch(self, optimizer=SGD, **strategy):
        expected = train_in_pytorch(self.model, self.batches, optimizer)
        assert_same_training(self.model, self.train(optimizer=optimizer, **strategy), expected)


@functools.cache
def stack(layers=2, width=6, batch_size=7, dropout=0.0, dtype=torch.float64):
    model = Stack(layers, width, batch_size, dropout, dtype)
    return Imported(model, model.batches)


def most(report, field):
    return max(program[field] for program in report["programs"])


def per_stage(report, field):
    stages = sorted({program["stage"] for program in report["programs"]})
    return [max(p[field] for p in report["programs"] if p["stage"] == stage) for stage in stages]


def collectives(report, stage=0, **wanted):
    """The collectives of the stage's first rank that have the `wanted` fields."""
    program = next(program for program in report["programs"] if program["stage"] == stage)
    return [c for c in program["collectives"] if wanted.items() <= c.items()]


def calls(report, **wanted):
    """The number of matching collectives in a step."""
    return sum(c["count"] for c in collectives(report, **wanted))


def traffic(report, **wanted):
    """The bytes of the matching collectives in a step."""
    return sum(c["bytes"] * c["count"] for c in collectives(report, **wanted))
