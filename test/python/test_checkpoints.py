"""Resuming: bitwise on the same strategy, and to rounding on any other."""

import functools
import json
import re
import resource
from pathlib import Path

import pytest
import torch

import autopar
import models
from training import SGD, History, assert_equal_states, assert_same_training

ADAMW = {"type": "adamw", "lr": 1e-2, "eps": 1e-3, "clip_norm": 1.0}
MOMENTUM = {"type": "sgd", "lr": 0.1, "momentum": 0.9}
MERGE = {"gradient_merge": {"k_steps": 3}}
LOCAL = {"communication": {"local_sgd": {"k_steps": 3}}}
DGC = {"optimizer": MOMENTUM, "communication": {"dgc": {"sparsity": [0.5, 0.9], "rampup_step": 4}}}
F16 = {"amp": {"dtype": "f16", "init_loss_scaling": 8, "incr_every_n_steps": 2}}


class Wide(torch.nn.Module):
    """Its first weight is large enough for DGC."""

    def __init__(self, width=4099):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = torch.nn.Linear(4, width), torch.nn.Linear(width, 3)

    def forward(self, x, y):
        return (self.second(self.first(x).tanh() / 30) - y).square().mean()


class Job:
    def __init__(self, model, batches):
        self.model, self.batches = model, batches
        self.program = autopar.from_torch(model, batches[0])

    @functools.cache  # noqa: B019
    def compile(self, strategy):
        return autopar.compile(self.program, {"optimizer": ADAMW, **json.loads(strategy)})

    def start(self, strategy):
        return autopar.Trainer(self.compile(json.dumps(strategy)), self.model.state_dict())

    def run(self, strategy, folder, steps):
        """Trains on all batches, and saves after the first `steps`."""
        with self.start(strategy) as trainer:
            for batch in self.batches[:steps]:
                trainer.step(batch)
            trainer.save(folder)
            return self.finish(trainer, steps)

    def resume(self, strategy, folder, steps, **options):
        with self.start(strategy) as trainer:
            # Whatever this step leaves in the state must go.
            trainer.step(self.batches[-1])
            trainer.load(folder, **options)
            return self.finish(trainer, steps)

    def finish(self, trainer, steps):
        return History([trainer.step(b) for b in self.batches[steps:]], trainer.state_dict())


@pytest.fixture(scope="module")
def gpt():
    return Job(models.gpt2(dropout=0.1), models.token_batches(steps=4))


@pytest.fixture(scope="module")
def wide():
    batches = models.regression_batches(steps=9)
    return Job(Wide(), [{name: x.float() for name, x in batch.items()} for batch in batches])


def assert_bitwise(actual, expected):
    assert actual.outputs == expected.outputs
    assert_equal_states(actual.state, expected.state)


def test_a_transformer_with_dropout_resumes_on_any_mesh(gpt, tmp_path):
    first = {"mesh": "pp=2,tp=3", "layouts": models.MEGATRON["gpt2"], "micro_batches": 2}
    straight = gpt.run(first, tmp_path, 2)
    assert_bitwise(gpt.resume(first, tmp_path, 2), straight)
    second = {"mesh": "dp=4", "sharding": {"stage": 3}}
    assert_same_training(gpt.model, gpt.resume(second, tmp_path, 2), straight)
    assert_same_training(gpt.model, gpt.resume({}, tmp_path, 2), straight)


@pytest.mark.parametrize(
    "strategy",
    [
        {"mesh": "dp=3", "sharding": {"stage": 1}},
        {"mesh": "dp=2", **F16},
        {"mesh": "dp=3", **MERGE},
        {"mesh": "dp=2", **MERGE, **F16},
        {"mesh": "dp=3", **LOCAL},
        {"mesh": "dp=2,tp=2", "layouts": {"first.weight": "tp,_"}, **LOCAL, **MERGE},
        {"mesh": "dp=2", **DGC},
    ],
    ids=json.dumps,
)
def test_resuming_is_bitwise(wide, tmp_path, strategy):
    steps = 7 if "gradient_merge" in strategy else 3
    straight = wide.run(strategy, tmp_path, steps)
    assert_bitwise(wide.resume(strategy, tmp_path, steps), straight)


@pytest.mark.parametrize(
    "second",
    [
        {},
        {"mesh": "dp=2"},
        {"mesh": "dp=4"},
        {"mesh": "dp=2", "sharding": {"stage": 2}},
        {"mesh": "pp=2", "micro_batches": 2},
    ],
    ids=json.dumps,
)
def test_a_merge_goes_on_with_other_replicas(wide, tmp_path, second):
    straight = wide.run({"mesh": "dp=3", **MERGE}, tmp_path, 5)
    assert_same_training(wide.model, wide.resume({**second, **MERGE}, tmp_path, 5), straight)


@pytest.mark.parametrize(
    ("second", "cause"),
    [({}, "k_steps"), ({"gradient_merge": {"k_steps": 2}}, "k_steps"), ({**MERGE, **F16}, "scale")],
)
def test_half_merged_gradients_are_dropped_only_on_request(wide, tmp_path, second, cause):
    wide.run({"mesh": "dp=3", **MERGE}, tmp_path / "half", 5)
    wide.run({"mesh": "dp=3", **MERGE}, tmp_path / "full", 3)
    with pytest.raises(autopar.Error, match=f"2 of 3 steps.*{cause}.*partial"):
        wide.resume(second, tmp_path / "half", 5)
    dropped = wide.resume(second, tmp_path / "half", 5, partial=True)
    assert_bitwise(dropped, wide.resume(second, tmp_path / "full", 5))


def test_a_merge_of_another_length_starts_afresh(wide, tmp_path):
    wide.run({"mesh": "dp=3", **MERGE}, tmp_path, 3)
    outputs = wide.resume({"gradient_merge": {"k_steps": 2}}, tmp_path, 5).outputs
    assert ["grad_norm" in output for output in outputs] == [False, True, False, True]


def test_replicas_that_drifted_apart_load_elsewhere_as_their_mean(wide, tmp_path):
    def after_three_steps(k_steps):
        strategy = {"mesh": "dp=3", "communication": {"local_sgd": {"k_steps": k_steps}}}
        with wide.start(strategy) as trainer:
            for batch in wide.batches[:3]:
                trainer.step(batch)
            trainer.save(tmp_path)
            return trainer.state_dict()

    averaged, drifted = after_three_steps(2), after_three_steps(3)
    torch.testing.assert_close(drifted, averaged)
    assert '"rows": "copies"' in (tmp_path / "1/manifest.json").read_text()
    with wide.start({"mesh": "dp=2"}) as trainer:
        trainer.load(tmp_path)
        torch.testing.assert_close(trainer.state_dict(), averaged)


def test_dgc_keeps_its_total_on_other_replicas(wide, tmp_path):
    # While DGC is dense it is linear in the replicas' gradients, so their number does not matter.
    dense = {**DGC, "communication": {"dgc": {"rampup_begin_step": 99}}}
    straight = wide.run({"mesh": "dp=3", **dense}, tmp_path, 3)
    assert_same_training(wide.model, wide.resume({"mesh": "dp=2", **dense}, tmp_path, 3), straight)
    with pytest.raises(autopar.Error, match=r"lacks 'first.weight.momentum'.*velocity"):
        wide.resume({"optimizer": MOMENTUM}, tmp_path, 3)


@pytest.mark.parametrize(("before", "after"), [(1, 1), (3, 1), (1, 2), (3, 2), (2, 2)])
def test_the_ramp_of_dgc_goes_on_at_its_update(wide, tmp_path, before, after):
    """Update 0 is dense, 1 and 2 send half of the elements, and the later ones a hundredth."""

    def strategy(mesh, k_steps):
        dgc = {"sparsity": [0.5, 0.99], "rampup_begin_step": 1, "rampup_step": 4}
        merge = {"k_steps": k_steps}
        return {**DGC, "mesh": mesh, "gradient_merge": merge, "communication": {"dgc": dgc}}

    def measure_update(trainer, k_steps):
        weight = trainer.state_dict()["first.weight"]
        for batch in wide.batches[:k_steps]:
            trainer.step(batch)
        return (trainer.state_dict()["first.weight"] != weight).float().mean().item()

    with wide.start(strategy("dp=3", before)) as trainer:
        for _ in range(2):
            measure_update(trainer, before)
        trainer.save(tmp_path)
    with wide.start(strategy("dp=2", after)) as trainer:
        trainer.load(tmp_path)
        # The two replicas may choose the same elements, or different ones.
        assert 0.49 < measure_update(trainer, after) < 0.99
        assert 0.009 < measure_update(trainer, after) < 0.021


def test_a_refused_index_leaves_no_trace_in_a_checkpoint(tmp_path):
    def loss(w, v, i):
        # The index depends on a weight, so it is checked only in the middle of the step.
        return torch.nn.functional.dropout(w[i + v.long()], 0.5).sum() + v

    model = models.Expression(loss, w=torch.ones(3), v=torch.zeros(()))
    job = Job(model, [{"i": torch.tensor([0, 1])}])
    with job.start({"mesh": "dp=2", "gradient_merge": {"k_steps": 2}}) as trainer:
        trainer.step(job.batches[0])
        trainer.save(tmp_path)
        with pytest.raises(autopar.Error, match="index 7"):
            trainer.step({"i": torch.tensor([0, 7])})
        trainer.save(tmp_path)
    assert (tmp_path / "1/manifest.json").read_text() == (tmp_path / "0/manifest.json").read_text()


def test_optimizer_state_is_never_lost_silently(wide, tmp_path):
    saved = wide.run({}, tmp_path, len(wide.batches)).state
    for optimizer, message in ((SGD, "holds '.*exp_avg"), (MOMENTUM, "lacks '.*momentum")):
        with wide.start({"optimizer": optimizer}) as trainer:
            with pytest.raises(autopar.Error, match=message + ".*partial"):
                trainer.load(tmp_path)
            assert_equal_states(trainer.state_dict(), wide.model.state_dict())
            trainer.load(tmp_path, partial=True)
            assert_equal_states(trainer.state_dict(), saved)
    with autopar.Trainer(autopar.compile(wide.program), wide.model.state_dict()) as inference:
        inference.load(tmp_path)
        assert_equal_states(inference.state_dict(), saved)


def test_another_model_is_refused(wide, tmp_path):
    wide.run({}, tmp_path, 1)
    with pytest.raises(autopar.Error, match=r"'first.weight' is f32 \[4099, 4\] there.*\[5, 4\]"):
        Job(Wide(5), wide.batches).resume({}, tmp_path, 1, partial=True)


def test_large_tensors_are_cut_and_spread_over_their_holders(tmp_path):
    model = models.Expression(lambda w, x: (w * x).sum(), w=torch.randn(1, 2100, 2100))
    job = Job(model, [{"x": torch.ones(())}])
    saved = job.run({"mesh": "copies=2", "optimizer": SGD}, tmp_path, 1)
    sizes = [path.stat().st_size for path in tmp_path.glob("0/*.safetensors")]
    assert len(sizes) == 2
    assert sum(sizes) == pytest.approx(4 * 2100**2, abs=1000)
    second = {"mesh": "tp=3", "layouts": {"w": "_,_,tp"}, "optimizer": SGD}
    assert_equal_states(job.resume(second, tmp_path, 1).state, saved.state)


def test_saving_and_loading_need_no_second_copy_of_the_state(tmp_path):
    model = models.Expression(lambda w, x: (w * x).sum(), w=torch.randn(6000, 4000))
    job = Job(model, [{"x": torch.ones(())}])
    with job.start({"optimizer": SGD}) as trainer:
        # This limit counts all writable private memory, and no mapped file.
        used = int(re.search(r"VmData:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) << 10
        usual = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (used + (8 << 20), usual[1]))
        try:
            trainer.save(tmp_path)
            trainer.step(job.batches[0])
            trainer.load(tmp_path)
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, usual)
        assert torch.equal(trainer.state_dict()["w"], model.w)
