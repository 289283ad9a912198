"""Models built from ordinary PyTorch idioms train as in eager PyTorch, in all of their state."""

import os
import random

import pytest
import torch
from torch import nn

import autopar
from idioms import FULL_BATCH, IDIOMS, WIDTH

pytestmark = [
    pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad"),
    pytest.mark.filterwarnings("ignore::autopar.StrategyWarning"),
]

# Weight decay and momentum tell a gradient of zeros from none.
SGD = {"type": "sgd", "lr": 0.1, "momentum": 0.5, "weight_decay": 0.1}
ADAMW = {"type": "adamw", "lr": 0.02, "eps": 1e-3, "weight_decay": 0.1}


class Chain(nn.Module):
    def __init__(self, names):
        super().__init__()
        self.stem = nn.Linear(WIDTH, WIDTH)
        self.layers = nn.ModuleList(IDIOMS[name]() for name in names)
        self.head = nn.Linear(WIDTH, 2)

    def forward(self, x):
        x = self.stem(x)
        for layer in self.layers:
            x = x + layer(x).tanh()
        return self.head(x).square().mean()


def make(names, seed):
    """A copy of a model would lose its hooks."""
    torch.manual_seed(seed)
    return Chain(names).double()


def assert_trains_alike(names, seed, **strategy):
    options, k_steps = dict(strategy["optimizer"]), 1
    if "gradient_merge" in strategy:
        k_steps = strategy["gradient_merge"]["k_steps"]
    model = make(names, seed)
    batches = [{"x": torch.randn(5, 3, WIDTH, dtype=torch.float64)} for _ in range(3 * k_steps)]
    compiled = autopar.compile(autopar.from_torch(model, batches[0]), strategy)
    torch.testing.assert_close(model.state_dict(), make(names, seed).state_dict(), rtol=0, atol=0)
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        losses = [trainer.step(batch)["loss"] for batch in batches]
        losses.append(trainer.evaluate(batches[0])["loss"])
        state = trainer.state_dict()

    kind = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[options.pop("type")]
    optimizer, expected = kind(model.parameters(), **options), []
    for number, batch in enumerate(batches, 1):
        loss = model(**batch)
        (loss / k_steps).backward()
        expected.append(loss.item())
        if number % k_steps == 0:
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(dict(state), dict(model.state_dict()), rtol=1e-9, atol=1e-11)
    assert losses == pytest.approx([*expected, model.eval()(**batches[0]).item()], rel=1e-9)


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_trains_as_in_pytorch(name):
    assert_trains_alike([name], 0, mesh="dp=2", optimizer=SGD)


def test_state_is_written_beside_a_custom_gradient_and_a_checkpoint():
    names = ["running_average", "straight_through", "checkpointed"]
    assert_trains_alike(names, 0, mesh="dp=2", optimizer=SGD)


def draw_strategy(choose, names):
    mesh = choose.choice(["dp=1", "dp=2", "dp=3", "dp=2,tp=2", "pp=2", "dp=2,pp=2", "sep=2"])
    strategy = {"mesh": mesh, "optimizer": choose.choice([SGD, ADAMW])}
    if FULL_BATCH.isdisjoint(names) and choose.random() < 0.5:
        strategy["micro_batches"] = choose.choice([2, 3])
    if "dp" in mesh and mesh != "dp=1" and choose.random() < 0.5:
        strategy["sharding"] = {"stage": choose.choice([1, 2, 3])}
    if choose.random() < 0.25:
        strategy["recompute"] = {"modules": ["layers.*"]}
    if choose.random() < 0.25:
        strategy["gradient_merge"] = {"k_steps": 2}
    return strategy


@pytest.mark.parametrize("seed", range(int(os.environ.get("AUTOPAR_TEST_CASES", "24"))))
def test_random_combinations_train_as_in_pytorch(seed):
    choose = random.Random(seed)
    names = choose.choices(sorted(IDIOMS), k=choose.randint(2, 4))
    strategy = draw_strategy(choose, names)
    print(names, strategy)
    assert_trains_alike(names, seed, **strategy)


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_custom_gradients_run_under_amp(level):
    model = make(["reversed_gradient", "library_op", "weight_hooks", "checkpointed"], 0).float()
    strategy = {"mesh": "dp=2", "optimizer": SGD, "amp": {"level": level}}
    verdict = autopar.verify(model, {"x": torch.randn(5, 3, WIDTH)}, strategy)
    assert verdict, str(verdict)
