"""Which ops run in low precision, and how the loss scale moves."""

import math

import pytest
import torch
import torch.nn.functional as F

import autopar
from models import Expression
from stack import Imported, most, stack, traffic
from training import assert_equal_states, assert_same_training, train_in_pytorch

# Exact in f32, and 1 in bf16 and f16.
FINE = 1 + 2.0**-12
UNIT_STEP = {"type": "sgd", "lr": 1.0}


class Probes(torch.nn.Module):
    """Each output shows the precision of one op."""

    def __init__(self):
        super().__init__()
        self.first, self.second = (torch.nn.Linear(1, 1, bias=False) for _ in range(2))
        self.first.weight.data.fill_(FINE)
        self.second.weight.data.fill_(FINE)
        self.gain = torch.nn.Parameter(torch.tensor(FINE))

    def forward(self, one, fine):
        matmul = self.first(one)
        return {
            "first": matmul,
            "second": self.second(one),
            "exp": matmul.exp(),
            "tanh": matmul.tanh(),
            "times_input": matmul * fine,
            "times_parameter": matmul * self.gain,
        }


@pytest.fixture(scope="module")
def probe():
    batch = {"one": torch.ones(1, 1), "fine": torch.full((1, 1), FINE)}
    probes = Imported(Probes(), [batch])

    def evaluate(**amp):
        compiled = autopar.compile(probes.program, {"amp": amp})
        with autopar.Trainer(compiled, probes.model.state_dict()) as trainer:
            outputs = trainer.evaluate(batch)
        assert {output.dtype for output in outputs.values()} == {torch.float32}
        return {name: output.item() for name, output in outputs.items()}

    return evaluate


def rounded(value, dtype=torch.bfloat16):
    return torch.tensor(value).to(dtype).item()


@pytest.mark.parametrize("level", ["O1", "O2"])
@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("f16", torch.float16)])
def test_matmuls_are_low_and_other_ops_follow_their_operands(probe, name, dtype, level):
    expected = {
        "first": 1,
        "second": 1,
        "exp": math.e,
        "tanh": rounded(math.tanh(1), dtype),
        "times_input": FINE,
        "times_parameter": FINE if level == "O1" else 1,
    }
    assert probe(dtype=name, level=level) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("amp", "changes"),
    [
        ({"custom_white_list": ["exp"]}, {"exp": rounded(math.e)}),
        ({"custom_white_list": ["elementwise_mul"]}, {"times_input": 1, "times_parameter": 1}),
        ({"custom_black_list": ["TANH"]}, {"tanh": math.tanh(1)}),
        ({"custom_black_varnames": ["second"]}, {"second": FINE}),
        ({"custom_black_varnames": ["sec*.weight"]}, {"second": FINE}),
        ({"level": "O2", "custom_black_varnames": ["gain"]}, {}),
    ],
)
def test_an_override_changes_only_what_it_names(probe, amp, changes):
    assert probe(**amp) == pytest.approx(probe() | changes, rel=1e-6)


@pytest.mark.parametrize(
    "amp", [{"custom_black_list": ["matmul_v2"]}, {"custom_black_varnames": ["one"]}]
)
def test_sparing_every_matmul_warns(probe, amp):
    with pytest.warns(autopar.StrategyWarning, match="nothing runs in low precision"):
        assert probe(**amp)["first"] == FINE


def test_an_f64_model_warns_and_stays_exact():
    with pytest.warns(autopar.StrategyWarning, match="nothing runs in low precision"):
        history = stack().train(amp={})
    assert_equal_states(history.state, stack().train().state)


@pytest.fixture(scope="module")
def linear():
    """The gradient of w is the sum of the samples in x."""
    model = Expression(lambda x, w: F.linear(x, w).sum(), w=torch.ones(1, 4))
    return Imported(model, [CLEAN])


CLEAN = {"x": torch.full((2, 4), 2.0**-4)}
OVERFLOW = {"x": CLEAN["x"].clone()}
OVERFLOW["x"][1, 3] = math.inf


def spell(steps):
    return [OVERFLOW if step == "!" else CLEAN for step in steps]


@pytest.mark.parametrize("sharding", [{}, {"sharding": {"stage": 1}}, {"sharding": {"stage": 3}}])
def test_masters_keep_updates_that_low_precision_would_lose(linear, sharding):
    optimizer = {"type": "sgd", "lr": 2.0**-12}
    history = linear.train(
        spell("...."), mesh="dp=2", amp={"level": "O2"}, optimizer=optimizer, **sharding
    )
    assert_equal_states(history.state, {"w": torch.full((1, 4), 1 - 2.0**-13)})
    assert history.outputs[0].keys() == {"loss"}


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_low_precision_halves_the_activations_of_a_block(level):
    def get_growth(**strategy):
        small, large = (stack(layers=n, batch_size=512, dtype=torch.float32) for n in (2, 3))
        kept = [most(model.report(**strategy), "activation_bytes") for model in (small, large)]
        return kept[1] - kept[0]

    assert get_growth(amp={"level": level}) / get_growth() == pytest.approx(0.5, abs=0.01)


def test_a_constant_below_the_range_of_f16_does_not_become_zero():
    model = Expression(lambda x, w: (x @ w).clamp(min=1e-8).log().sum(), w=torch.zeros(1, 1))
    history = Imported(model, [{"x": torch.ones(1, 1)}]).train(amp={"dtype": "f16"})
    assert history.outputs[0]["loss"] == pytest.approx(math.log(1e-8))


def test_sharded_masters_are_gathered_in_low_precision():
    model = stack(width=16, dtype=torch.float32)
    report = model.report(mesh="dp=2", amp={"level": "O2"}, sharding={"stage": 1})
    assert traffic(report, kind="all_gather") == 2 * model.model.elements
    assert most(report, "parameter_bytes") == 4 * model.model.elements / 2


def test_scaling_saves_a_gradient_that_would_underflow():
    model = Expression(lambda x, w: F.linear(x, w).log().sum() * 2.0**-30, w=torch.ones(1, 1))
    tiny = Imported(model, [{"x": torch.ones(1, 1)}])
    optimizer = {"type": "sgd", "lr": 2.0**29}
    for scale, weight in [(1, 1), (2**15, 0.5)]:
        amp = {"dtype": "f16", "init_loss_scaling": scale, "use_dynamic_loss_scaling": False}
        assert tiny.train(amp=amp, optimizer=optimizer).state["w"].item() == weight


@pytest.mark.parametrize(
    ("amp", "steps", "scales"),
    [
        ({"dtype": "f16"}, ".!!", [32768, 32768, 26214.4]),
        ({"init_loss_scaling": 8, "incr_every_n_steps": 2}, ".....", [8, 16, 16, 32, 32]),
        ({"init_loss_scaling": 8, "incr_every_n_steps": 2, "incr_ratio": 3}, ".!..", [8, 8, 8, 24]),
        ({"init_loss_scaling": 8, "decr_ratio": 0.5}, "!.!!!!", [8, 8, 8, 4, 4, 2]),
        ({"init_loss_scaling": 1.5, "decr_every_n_nan_or_inf": 1}, "!!!!", [1.2, 1, 1, 1]),
        ({"init_loss_scaling": 2.0**126, "incr_every_n_steps": 1}, "...", [2.0**127] * 3),
        ({"init_loss_scaling": 8, "use_dynamic_loss_scaling": False}, "!!!.", [8] * 4),
    ],
    ids=["defaults", "grows", "overflow_resets", "clean_resets", "floor", "ceiling", "static"],
)
def test_the_loss_scale(linear, amp, steps, scales):
    history = linear.train(spell(steps), mesh="dp=2", amp=amp, optimizer=UNIT_STEP)
    assert [step["loss_scale"] for step in history.outputs] == pytest.approx(scales)
    assert [step["skipped"] for step in history.outputs] == [step == "!" for step in steps]
    assert history.state["w"].tolist() == [[1 - steps.count(".") / 8] * 4]


def test_a_scale_that_is_too_large_backs_off(linear):
    amp = {"dtype": "f16", "init_loss_scaling": 2**17, "decr_every_n_nan_or_inf": 1}
    history = linear.train(spell("..."), amp=amp | {"decr_ratio": 0.5})
    assert [step["skipped"] for step in history.outputs] == [True, True, False]
    assert [step["loss"] for step in history.outputs] == [0.5] * 3


@pytest.mark.parametrize("sharding", [{}, {"sharding": {"stage": 2}}])
def test_under_gradient_merge_the_scale_counts_updates(linear, sharding):
    amp = {"dtype": "f16", "init_loss_scaling": 8, "incr_every_n_steps": 2}
    history = linear.train(
        spell("!....."),
        mesh="dp=2",
        amp=amp | {"decr_every_n_nan_or_inf": 1, "decr_ratio": 0.5},
        gradient_merge={"k_steps": 2},
        optimizer=UNIT_STEP,
        **sharding,
    )
    assert [step["loss_scale"] for step in history.outputs] == [8, 4, 4, 4, 4, 8]
    assert [step["skipped"] for step in history.outputs] == [False, True] + [False] * 4
    assert history.state["w"].tolist() == [[0.75] * 4]


def test_clipping_sees_unscaled_gradients(linear):
    optimizer = {**UNIT_STEP, "clip_norm": 0.1}
    history = linear.train(amp={"dtype": "f16"}, optimizer=optimizer)
    expected = train_in_pytorch(linear.model, linear.batches, optimizer)
    assert_same_training(linear.model, history, expected)


@pytest.mark.parametrize(
    "strategy",
    [
        {"mesh": "dp=2"},
        {"mesh": "tp=2", "layouts": {"w": "_,tp"}},
        {"mesh": "dp=2", "sharding": {"stage": 1}},
        {"mesh": "dp=2", "sharding": {"stage": 3}},
        {"mesh": "dp=2", "communication": {"local_sgd": {"k_steps": 2, "begin_step": 9}}},
        {"micro_batches": 2},
    ],
)
def test_an_overflow_in_one_shard_stops_every_rank_and_adams_count(linear, strategy):
    strategy = strategy | {"amp": {"dtype": "f16"}, "optimizer": {"type": "adamw", "lr": 0.1}}
    skipping, clean = (linear.train(spell(steps), **strategy) for steps in ("!.!.", ".."))
    assert_equal_states(skipping.state, clean.state)
    assert clean.state["w"][0].tolist() == pytest.approx([(0.999 - 0.1) * 0.999 - 0.1] * 4)


class Normed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
        self.norm = torch.nn.BatchNorm1d(4)

    def forward(self, x):
        return self.last(self.norm(self.first(x))).square().mean()


@pytest.fixture(scope="module")
def normed():
    return Imported(Normed(), [{"x": torch.randn(6, 4)} for _ in range(3)])


@pytest.mark.filterwarnings("ignore:with one micro-batch")
@pytest.mark.parametrize(
    ("strategy", "steps", "kept"),
    [
        ({"mesh": "dp=2"}, "0!1!", "01"),
        ({"mesh": "pp=2", "pipeline": {"cuts": ["last"]}}, "!0", "0"),
        ({"mesh": "dp=2", "gradient_merge": {"k_steps": 2}}, "2!01!2", "01"),
    ],
    ids=["plain", "pipeline", "merge"],
)
def test_a_skipped_update_leaves_running_statistics_as_they_were(normed, strategy, steps, kept):
    overflow = {"x": torch.full((6, 4), 1e6)}
    amp = {"dtype": "f16", "init_loss_scaling": 8, "use_dynamic_loss_scaling": False}
    compiled = normed.compile(amp=amp, **strategy)
    skipping, clean = (
        normed.run(compiled, [overflow if c == "!" else normed.batches[int(c)] for c in spelling])
        for spelling in (steps, kept)
    )
    assert_equal_states(skipping.state, clean.state)
    assert clean.state["norm.num_batches_tracked"] == len(kept)
