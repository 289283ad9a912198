"""16-bit parameters train in f32 masters."""

import pytest
import torch

import autopar
from stack import Imported, most, traffic
from training import assert_equal_states

# Each step is an eighth of the spacing of bf16 just below 1, and every sum here is exact in f32.
RATE = 2.0**-11
SGD = {"type": "sgd", "lr": RATE}
BATCH = {"x": torch.ones(4, 8)}


class Offsets(torch.nn.Module):
    """The gradient of each weight is the mean of its column of the input."""

    def __init__(self, dtype):
        super().__init__()
        self.blocks = torch.nn.ModuleList(torch.nn.Linear(8, 1, bias=False) for _ in range(2))
        for block in self.to(dtype).blocks:
            torch.nn.init.ones_(block.weight)

    def forward(self, x):
        x = x.to(self.blocks[0].weight.dtype)
        return (self.blocks[0](x).float() + self.blocks[1](x).float()).mean()


@pytest.fixture(scope="module")
def case():
    return Imported(Offsets(torch.bfloat16), [BATCH] * 16)


def assert_all(state, value, dtype=torch.bfloat16):
    assert_equal_states(state, dict.fromkeys(state, torch.full((1, 8), value, dtype=dtype)))


def train(trainer, steps):
    for _ in range(steps):
        trainer.step(BATCH)
    return trainer.state_dict()


@pytest.mark.filterwarnings("ignore::autopar.StrategyWarning")
@pytest.mark.parametrize(
    "strategy",
    [
        {},
        {"amp": {"level": "O2"}, "mesh": "dp=2", "sharding": {"stage": 1}},
        {"mesh": "dp=3", "sharding": {"stage": 3}},
        {"mesh": "pp=2,tp=2", "micro_batches": 2, "layouts": {"*.weight": "_,tp"}},
        {"mesh": "dp=2", "gradient_merge": {"k_steps": 2, "avg": False}},
        {"mesh": "dp=2", "communication": {"local_sgd": {"k_steps": 3}}},
        {"mesh": "dp=2", "communication": {"dgc": {}}, "optimizer": {**SGD, "momentum": 1e-9}},
    ],
    ids=str,
)
def test_steps_below_the_spacing_of_a_weight_add_up(case, strategy):
    assert_all(case.train(**{"optimizer": SGD, **strategy}).state, 1 - 16 * RATE)


def test_without_masters_they_are_lost(case):
    assert_all(case.train(optimizer={**SGD, "master_weights": False}).state, 1)


def test_a_skipped_update_leaves_the_master():
    model = Offsets(torch.float16)
    batches = [BATCH, {"x": BATCH["x"] * torch.inf}] * 8
    amp = {"init_loss_scaling": 4, "use_dynamic_loss_scaling": False}
    with pytest.warns(autopar.StrategyWarning, match="white list"):
        history = Imported(model, batches).train(optimizer={**SGD, "lr": RATE / 8}, amp=amp)
    assert_all(history.state, 1 - RATE, torch.float16)


def test_masters_start_from_the_bits_that_were_given(case):
    weights = {name: w.float() - 3 * RATE for name, w in case.model.state_dict().items()}
    with autopar.Trainer(case.compile(optimizer=SGD), weights) as trainer:
        assert_all(trainer.state_dict(), 1)
        assert_all(train(trainer, 2), 1 - 8 * RATE)


def test_checkpoints_hold_the_masters(case, tmp_path):
    start = case.model.state_dict()
    sharded = case.compile(optimizer=SGD, mesh="dp=3", sharding={})
    with autopar.Trainer(sharded, start) as trainer:
        train(trainer, 3)
        trainer.save(tmp_path / "with")
    plain = case.compile(optimizer={**SGD, "master_weights": False})
    with autopar.Trainer(plain, start) as trainer:
        trainer.save(tmp_path / "without")
        with pytest.raises(autopar.Error, match=r"holds '.*weight.master'.*partial"):
            trainer.load(tmp_path / "with")
    with autopar.Trainer(case.compile(optimizer=SGD), start) as trainer:
        trainer.load(tmp_path / "with")
        assert_all(train(trainer, 2), 1 - 8 * RATE)
        # The masters that these steps leave round to the loaded weights, and must go all the same.
        trainer.load(tmp_path / "with")
        trainer.load(tmp_path / "without")
        assert_all(train(trainer, 2), 1)


def test_zero_shards_the_masters_and_gathers_16_bits(case):
    report = case.report(optimizer=SGD, mesh="dp=2", sharding={"stage": 1})
    assert (most(report, "parameter_bytes"), most(report, "optimizer_bytes")) == (2 * 16, 4 * 8)
    assert traffic(report, kind="all_gather") == 2 * 16


def test_a_master_follows_the_elements_that_the_model_changes(tmp_path):
    (tmp_path / "clamped.mlir").write_text("""
        !w = tensor<2xbf16>
        ap.global parameter @weight : !w {names = ["w"]}
        ap.entry @train {
          %w = ap.read @weight : !w
          %one = ap.constant dense<1.0> : !w
          %clamped = ap.min %w, %one : !w
          ap.write @weight, %clamped : !w
          %loss = ap.reduce sum %w dims [0] : !w -> tensor<bf16>
          ap.output "loss", %loss : tensor<bf16>
        }""")
    compiled = autopar.compile(autopar.load_program(tmp_path / "clamped.mlir"), {"optimizer": SGD})
    with autopar.Trainer(compiled, {"w": torch.tensor([3, 1 - 3 * RATE])}) as trainer:
        for _ in range(10):
            trainer.step({})
        assert trainer.state_dict()["w"].tolist() == [1 - 8 * RATE, 1 - 16 * RATE]
