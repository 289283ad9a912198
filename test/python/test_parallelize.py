"""`parallelize` in a loop: what comes out, and what it takes."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim

import autopar
from own_loop import HYBRID, ZERO, assert_same_loop, eager_step, sgd, start
from stack import most, stack
from training import assert_equal_states

MODEL, BATCHES = stack().model, stack().batches
MICRO = {"mesh": "dp=2", "micro_batches": 3}


def with_metrics(model, batch):
    scores = model.blocks(batch["x"])
    right = scores.argmax(1) == batch["y"].argmax(1)
    return {
        "loss": (scores - batch["y"]).square().mean(),
        "accuracy": right.double().mean().item(),
        "extremes": {"top": scores.max(), "right": right.sum()},
        "scores": scores,
        "unasked": scores * 2,
    }


@pytest.mark.parametrize("strategy", [MICRO, HYBRID, ZERO], ids=["micro", "hybrid", "zero"])
def test_metrics_tensors_and_gradients_come_out(strategy):
    model, _, trainer = start(strategy, loss=with_metrics)
    eager = copy.deepcopy(MODEL)
    stepper = sgd(eager)
    with trainer:
        for batch in BATCHES[:2]:
            wanted = with_metrics(eager, batch)
            results = [trainer.evaluate(batch, outputs=["scores"])]
            gradients = trainer.gradients(batch)
            results.append(trainer.step(batch, outputs=["scores"]))
            eager_step(eager, stepper, batch, with_metrics)
            torch.testing.assert_close(gradients, {k: x.grad for k, x in eager.named_parameters()})
            for result in results:
                torch.testing.assert_close(result.pop("scores"), wanted["scores"])
                assert result == pytest.approx(
                    {"loss": wanted["loss"].item(), "accuracy": wanted["accuracy"]}
                    | {f"extremes.{name}": x.item() for name, x in wanted["extremes"].items()}
                )
        with pytest.raises(autopar.Error, match=r"returns no 'score', but .*'scores'"):
            trainer.evaluate(batch, outputs=["score"])
    torch.testing.assert_close(model.state_dict(), eager.state_dict())


def test_from_torch_returns_chosen_tensors_and_leaves_out_what_it_cannot_import():
    def loss(model, batch):
        return with_metrics(model, batch) | {"rank": torch.linalg.matrix_rank(batch["x"])}

    with pytest.warns(autopar.OutputWarning, match="'rank' is left out"):
        program = autopar.from_torch(MODEL, BATCHES[0], loss=loss, outputs=["scores"])
    with autopar.Trainer(autopar.compile(program, MICRO), MODEL.state_dict()) as trainer:
        result = trainer.evaluate(BATCHES[0])
        assert result.keys() == {"loss", "accuracy", "extremes.top", "extremes.right", "scores"}
        with pytest.raises(autopar.Error, match=r"from_torch\(..., outputs=\['unasked'\]\)"):
            trainer.evaluate(BATCHES[0], outputs=["unasked"])


@pytest.mark.parametrize(
    "strategy",
    [
        {"mesh": "dp=2", "amp": {"dtype": "f16", "init_loss_scaling": 64}},
        {"mesh": "dp=2", "amp": {"level": "o2"}, "sharding": {"stage": 1}},
        {"mesh": "pp=2", "amp": {}, "micro_batches": 2, "pipeline": {"schedule": "zb-v"}},
    ],
    ids=["scaled", "o2", "zb-v"],
)
def test_looking_changes_no_step(strategy):
    model = stack(layers=4, dropout=0.3, dtype=torch.float32).model
    batch, short = model.batches[0], {name: x[:4] for name, x in model.batches[1].items()}
    states = []
    for looks in (False, True):
        own, optimizer, trainer = start(strategy, model)
        with trainer:
            trainer.step(batch)
            before = trainer.state_dict()
            if looks:
                loss = trainer.evaluate(short)["loss"]
                assert loss == pytest.approx(own.eval()(**short).item(), rel=0.03)
                own.train()
                gradients = trainer.gradients(batch)
                momenta = optimizer.state_dict()["state"]
                momenta = [momenta[n]["momentum_buffer"] for n in range(len(momenta))]
            trainer.step(batch)
        states.append(own.state_dict())
    assert_equal_states(*states)
    for (name, gradient), momentum in zip(gradients.items(), momenta, strict=True):
        torch.testing.assert_close(
            before[name] - 0.1 * (gradient + 0.5 * momentum), states[1][name]
        )


@pytest.mark.parametrize("strategy", [ZERO, HYBRID], ids=["zero", "hybrid"])
def test_a_frozen_second_model_is_divided_too(strategy):
    teacher = copy.deepcopy(stack(layers=3).model).eval()
    before = copy.deepcopy(teacher.state_dict())

    def distill(model, batch):
        with torch.no_grad():
            target = teacher.blocks(batch["x"])
        return F.kl_div(model.blocks(batch["x"]).log_softmax(1), target.softmax(1), reduction="sum")

    assert_same_loop(MODEL, sgd, BATCHES[:3], strategy, loss=distill)
    assert_equal_states(teacher.state_dict(), before)
    with start(strategy, loss=distill)[2] as trainer:
        trainer.step(BATCHES[0])
        assert trainer.state_dict().keys() == MODEL.state_dict().keys()
        everything = 8 * (MODEL.elements + teacher.elements)
        assert 0.24 * everything < most(trainer.report(), "parameter_bytes") < 0.5 * everything


def test_the_optimizer_decides_what_trains():
    temperature = []

    def make(model):
        temperature[:] = [nn.Parameter(torch.tensor(1.5, dtype=torch.float64))]
        return optim.Adam([*model.blocks[1].parameters(), *temperature], 0.05)

    def loss(model, batch):
        return model(**batch) / temperature[0] + temperature[0].log()

    assert_same_loop(MODEL, make, BATCHES[:3], ZERO, loss=loss)
    assert temperature[0] != 1.5


def test_an_exception_in_the_loop_keeps_the_weights_and_statistics():
    model = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6)).double()
    loss = lambda model, batch: (model(batch["x"]) - batch["y"]).square().mean()  # noqa: E731
    own, _, trainer = start({"mesh": "dp=2"}, model, loss=loss)
    with pytest.raises(KeyboardInterrupt), trainer:
        own.eval()
        trainer.evaluate(BATCHES[0])
        own.train()
        trainer.step(BATCHES[0])
        raise KeyboardInterrupt
    eager_step(model, sgd(model), BATCHES[0], loss)
    torch.testing.assert_close(own.state_dict(), model.state_dict())


def test_a_module_outside_the_model_trains_with_its_buffers_and_modes():
    heads = []

    def make(model):
        torch.manual_seed(0)
        heads.append(nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 6)).double())
        return optim.SGD([*model.parameters(), *heads[-1].parameters()], 0.1)

    def loss(model, batch):
        return (heads[-1](model.blocks(batch["x"])) - batch["y"]).square().mean()

    def between(model, _):
        return lambda: heads[-1].train(not heads[-1].training)

    assert_same_loop(MODEL, make, BATCHES[:3], {"mesh": "dp=2"}, between, loss=loss)
    torch.testing.assert_close(heads[1].state_dict(), heads[0].state_dict())


def test_looking_after_a_load_keeps_the_masters(tmp_path):
    model, batches = stack(dtype=torch.bfloat16).model, stack(dtype=torch.bfloat16).batches
    with start(model=model)[2] as trainer:
        trainer.step(batches[0])
        trainer.save(tmp_path)
        trainer.step(batches[1])
        wanted = trainer.extra_state()
    own, _, trainer = start(model=model)
    with trainer:
        trainer.load(tmp_path)
        own(**batches[0])
        trainer.gradients(batches[0])
        trainer.step(batches[1])
        assert_equal_states(trainer.extra_state(), wanted)


def test_a_checkpoint_has_the_optimizers_edits_and_knows_what_it_lacks(tmp_path):
    model, optimizer, trainer = start()
    with trainer:
        trainer.step(BATCHES[0])
        model.blocks[0].requires_grad_(False)
        trainer.step(BATCHES[1])
        optimizer.state[model.blocks[1].up.bias]["momentum_buffer"].fill_(3)
        trainer.save(tmp_path)
    model, optimizer, trainer = start()
    model.blocks[0].requires_grad_(False)
    with trainer:
        trainer.load(tmp_path)
        gradient = trainer.gradients(BATCHES[2])["blocks.1.up.bias"]
        trainer.step(BATCHES[2])
        momentum = optimizer.state[model.blocks[1].up.bias]["momentum_buffer"]
        torch.testing.assert_close(momentum, gradient + 1.5)
        model.requires_grad_(True)
        with pytest.raises(autopar.Error, match="was frozen when the checkpoint was saved"):
            trainer.step(BATCHES[3])


def test_a_step_may_end_an_accumulation_early():
    model, _, trainer = start(MICRO | {"gradient_merge": {"k_steps": 3, "avg": False}})
    eager = copy.deepcopy(MODEL)
    stepper = sgd(eager)
    with trainer:
        for group in (BATCHES[:2], BATCHES[2:5], BATCHES[5:6]):
            eager_step(eager, stepper, group, lambda m, batches: sum(m(**x) for x in batches))
            for batch in group:
                trainer.step(batch, update=batch is group[-1] and len(group) < 3)
    torch.testing.assert_close(model.state_dict(), eager.state_dict())


def test_it_resumes_on_another_mesh_with_the_groups(tmp_path):
    model, optimizer, trainer = start(ZERO)
    with trainer:
        with pytest.raises(autopar.Error, match="before the first step"):
            trainer.save(tmp_path)
        assert trainer.load(tmp_path, ignore_empty=True) is None
        list(trainer.steps(BATCHES[:2]))
        optimizer.param_groups[0].update(lr=0.03, nesterov=True)
        trainer.save(tmp_path, {"step": 2})
        saved = trainer.state_dict()
        list(trainer.steps(BATCHES[2:4]))

    other, resumed, trainer = start(HYBRID)
    with trainer:
        assert trainer.load(tmp_path) == (0, {"step": 2})
        assert_equal_states(other.state_dict(), saved)
        list(trainer.steps(BATCHES[2:4]))
    torch.testing.assert_close(other.state_dict(), model.state_dict())
    assert resumed.state_dict()["param_groups"] == optimizer.state_dict()["param_groups"]

    # As `weights`, a checkpoint leaves the optimizer new.
    with torch.device("meta"):
        empty = type(MODEL)(2, 6, 7, 0.0, torch.float64)
    with autopar.parallelize(empty, sgd(empty), HYBRID, weights=tmp_path) as trainer:
        trainer.step(BATCHES[0])
        other.load_state_dict(saved)
        eager_step(other, sgd(other), BATCHES[0])
        torch.testing.assert_close(trainer.state_dict(), other.state_dict())


def test_amp_is_the_autocast_of_the_first_step(capfd):
    model = stack(dtype=torch.float32).model
    with start(None, model)[2] as trainer, torch.autocast("cpu"):
        trainer.step(model.batches[0])
        assert trainer.report()["strategy"]["amp"]["dtype"] == "bf16"
    assert "planning and compiling" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": {"Optimizer": {"type": "sgd"}}}, "the strategy has an 'optimizer'"),
        ({"strategy": {"mseh": "dp=2"}}, "unknown key 'mseh'"),
        ({"clip_norm": 0}, "clip_norm must be"),
        ({"batches": "own"}, "'global' or 'local'"),
        ({"pad": {"z": 0}}, "pad names 'z'"),
        ({"pad": {"x": None}}, "must be a number"),
        ({"loss": lambda model, batch: model(**batch).detach()}, "none of the optimizer's"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(autopar.Error, match=message):
        start(**options)[2].step(BATCHES[0])


def test_a_loss_function_may_return_outputs_alone():
    with start(loss=lambda model, batch: {"y": model.blocks(batch["x"])})[2] as trainer:
        got = trainer.evaluate(BATCHES[0], outputs=["y"])["y"]
    torch.testing.assert_close(got, MODEL.blocks(BATCHES[0]["x"]))
