"""One process of test_mixed_targets.py. It runs `parallelize` on the target that it is given."""

import copy
import json
import sys
from pathlib import Path

import pytest
import torch

import autopar
from own_loop import eager_step


class Drifter(torch.nn.Module):
    """It has state that no layout divides: a scalar weight, and buffers that the model writes."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.norm = torch.nn.Linear(24, 33, bias=False), torch.nn.BatchNorm1d(33)
        self.second, self.scale = torch.nn.Linear(33, 24), torch.nn.Parameter(torch.tensor(0.3))
        self.register_buffer("trace", torch.randn(33))

    def forward(self, x):
        hidden = self.norm(self.first(x)).tanh() * self.scale.exp()
        if self.training:
            with torch.no_grad():
                self.trace.copy_((self.first.weight @ self.second.weight @ self.trace).exp().sin())
        return (self.second(hidden + self.trace) - x).square().mean()


def make_batches(steps):
    generator = torch.Generator().manual_seed(1)
    return [{"x": torch.randn(7, 24, generator=generator)} for _ in range(steps)]


def main(target):
    model = Drifter()
    eager = copy.deepcopy(model)
    own, stepper = (torch.optim.NAdam(x.parameters(), 0.003, eps=1e-3) for x in (model, eager))
    batches = make_batches(40)
    with autopar.parallelize(model, own, {"target": target}, clip_norm=0.5) as trainer:
        for batch in [*batches[:2], {"x": batches[2]["x"][:5]}]:
            expected = eager_step(eager, stepper, batch, clip_norm=0.5)["loss"]
            assert trainer.step(batch)["loss"] == pytest.approx(expected, 1e-5)
        trainer.sync()
        torch.testing.assert_close(model.state_dict(), eager.state_dict())
        losses = [outputs["loss"] for outputs in trainer.steps(batches)]
        # The processes compare the bits of their weights and buffers.
        trainer._engine.calls.run("comparing the weights", lambda own: own.accept_state())
        [rank] = trainer.ranks
    has_cuda = "doubles/libcuda" in Path("/proc/self/maps").read_text()
    Path(f"{rank}.json").write_text(json.dumps({"losses": losses, "has_cuda": has_cuda}))


if __name__ == "__main__":
    main(sys.argv[1:])
