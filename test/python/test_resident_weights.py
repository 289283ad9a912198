"""`amp.resident_weights`: the 16-bit copies change no bit of a result, and are never stale."""

import functools
import json

import pytest
import torch
from torch import nn

import autopar
from stack import Imported, collectives, most
from training import SGD, History, assert_equal_states

ADAMW = {"type": "adamw", "lr": 0.05}
WIDTH = 16


class Model(nn.Module):
    """It has a tied weight, a frozen one, and two that the forward pass writes."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.frozen, self.clamped, self.fading, self.last = (
            nn.Linear(WIDTH, WIDTH) for _ in range(5)
        )
        self.last.weight = self.first.weight
        self.frozen.requires_grad_(False)
        self.fading.requires_grad_(False)

    def forward(self, x, y):
        if self.training:
            with torch.no_grad():
                self.clamped.weight.clamp_(-0.2, 0.2)
                self.fading.weight.mul_(0.9)
        for layer in (self.first, self.frozen, self.clamped, self.fading):
            x = layer(x).tanh()
        return (self.last(x) - y).square().mean()


def make_batches(rows, count=5):
    generator = torch.Generator().manual_seed(rows)
    return [
        {name: torch.randn(rows, WIDTH, generator=generator) for name in "xy"} for _ in range(count)
    ]


@functools.cache
def imported(rows=6):
    return Imported(Model(), make_batches(rows))


@functools.cache
def build(is_resident, text="{}", rows=6):
    strategy = json.loads(text)
    amp = strategy.get("amp", {}) | {"resident_weights": is_resident}
    return imported(rows).compile(**{"optimizer": ADAMW} | strategy | {"amp": amp})


def run(trainer, batches):
    outputs = [call(batch) for batch in batches for call in (trainer.evaluate, trainer.step)]
    return History(outputs, trainer.state_dict())


def assert_same_bits(actual, expected):
    assert json.dumps(actual.outputs) == json.dumps(expected.outputs)
    assert_equal_states(actual.state, expected.state)


O2 = {"amp": {"level": "O2"}}
ZERO = {"mesh": "dp=3", "sharding": {"stage": 1}}
STRATEGIES = {
    "serial": {},
    "zero_1": ZERO,
    "sharded_masters": {**ZERO, **O2},
    "zero_3": {"mesh": "dp=2", "sharding": {"stage": 3}, "micro_batches": 2, **O2},
    "pipeline": {"mesh": "pp=2,tp=2", "micro_batches": 3, "layouts": {"first.weight": "tp,_"}},
    "local_sgd": {"mesh": "dp=2", "communication": {"local_sgd": {"k_steps": 2}}},
    "merge_in_f16": {"gradient_merge": {"k_steps": 2}, "amp": {"dtype": "f16"}},
}


@pytest.mark.parametrize("name", STRATEGIES)
def test_no_bit_changes(name):
    batches = make_batches(6)
    if "f16" in name:
        batches[1]["y"] *= 1e9
    histories = []
    for is_resident in (True, False):
        compiled = build(is_resident, json.dumps(STRATEGIES[name]))
        with autopar.Trainer(compiled, imported().model.state_dict()) as trainer:
            histories.append(run(trainer, batches))
    assert_same_bits(*histories)
    assert "f16" not in name or histories[0].outputs[3]["skipped"]


def test_a_step_converts_no_weight():
    def explain(is_resident):
        strategy = {"optimizer": ADAMW, "amp": {"resident_weights": is_resident}}
        return autopar.explain(imported().program, strategy).report

    resident, converted = explain(True), explain(False)
    # Resident copies are there throughout, and converted ones come and go.
    series = [report["programs"][0]["memory"]["weight_copies"] for report in (resident, converted)]
    copies = [max(each) - min(each) for each in series]
    # The weights that the model writes are rounded where it uses them.
    assert copies[1] - copies[0] >= 2 * WIDTH * WIDTH * 2
    for field in ("parameter_bytes", "optimizer_bytes", "activation_bytes"):
        assert most(resident, field) == most(converted, field)


def test_sharded_masters_are_gathered_in_16_bits_after_the_update():
    report = build(True, json.dumps(STRATEGIES["sharded_masters"])).report()
    gathers = collectives(report, kind="all_gather")
    assert not [c for c in gathers if c["phase"] != "update" and c["module"] in ("first", "last")]
    assert max(c["bytes"] for c in gathers if c["phase"] == "update") == WIDTH * WIDTH * 2


def test_checkpoints_hold_no_copies_and_renew_them_on_any_mesh(tmp_path):
    weights, batches = imported().model.state_dict(), make_batches(6, 2)
    with autopar.Trainer(build(True), weights) as trainer:
        run(trainer, batches)
        trainer.save(tmp_path)
        assert trainer.state_dict().keys() == weights.keys()
    assert b"rounded" not in b"".join(path.read_bytes() for path in tmp_path.glob("*/*"))
    for name in ("sharded_masters", "pipeline"):
        histories = []
        for is_resident in (True, False):
            compiled = build(is_resident, json.dumps(STRATEGIES[name]))
            with autopar.Trainer(compiled, weights) as trainer:
                trainer.step(batches[0])
                trainer.load(tmp_path)
                histories.append(run(trainer, batches))
        assert_same_bits(*histories)


def test_several_shapes_share_the_copies():
    batches = [*make_batches(4, 1), *make_batches(6, 1)] * 2
    histories = []
    for is_resident in (True, False):
        shapes = [build(is_resident), build(is_resident, rows=4)]
        with autopar.Trainer(shapes, imported().model.state_dict()) as trainer:
            histories.append(run(trainer, batches))
    assert_same_bits(*histories)


def test_the_compiler_keeps_the_copies_where_there_is_room(tmp_path):
    def choose(**strategy):
        strategy = {"optimizer": SGD, "amp": {}, **strategy}
        return autopar.explain(imported().program, strategy).report

    def is_resident(**strategy):
        return choose(**strategy)["strategy"]["amp"]["resident_weights"]

    assert is_resident()
    assert not is_resident(mesh="dp=2", sharding={"stage": 3})
    # Without gradients, the copies would be made and dropped one at a time.
    peak = most(choose(optimizer=None), "peak_bytes")
    for limit, fits in [(peak, True), (peak - 1, False)]:
        assert is_resident(optimizer=None, auto={"devices": 1, "memory_limit": limit}) == fits
        device = {"type": "CPU", "memory": f"{limit} B", "sp_gflops": 100}
        cluster = tmp_path / "cluster.json"
        cluster.write_text(json.dumps({"machines": 1, "devices_per_machine": 1, "device": device}))
        assert is_resident(optimizer=None, cluster=str(cluster)) == fits


def test_it_warns_if_no_weight_is_converted():
    amp = {"resident_weights": True, "custom_black_list": ["linear"]}
    with pytest.warns(autopar.StrategyWarning) as caught:
        imported().compile(amp=amp)
    assert any("amp.resident_weights has no effect" in str(each.message) for each in caught)
