"""The model, its optimizer and what surrounds them stay in step with the trainer."""

import collections
import copy
import io
import types
import warnings

import peft
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import autopar
from autopar.engine import Engine
from models import llama, token_batches
from own_loop import SERIAL, ZERO, assert_same_loop, eager_step, sgd, start
from stack import stack
from training import assert_equal_states

MODEL, BATCHES = stack().model, stack().batches
WEIGHTS = {"main": 1.0}


def test_the_model_never_shows_older_weights():
    model, optimizer, trainer = start(ZERO)
    aliases = model.state_dict()
    with trainer:
        for look in (
            lambda: model.blocks[1](BATCHES[0]["x"]),
            model.state_dict,
            optimizer.state_dict,
            trainer.sync,
            lambda: model.blocks[0].up.bias.norm(),
            lambda: model.blocks[0].up.weight.T,
            lambda: torch.cat(tensors=[model.blocks[0].up.bias]),
            lambda: copy.deepcopy(model),
            lambda: len(optimizer.state),
            lambda: repr(model.blocks[0].up.bias),
            lambda: autopar.verify(model, BATCHES[0], ZERO),
            torch.inference_mode()(trainer.sync),
        ):
            trainer.step(BATCHES[0])
            look()
            assert_equal_states(aliases, trainer.state_dict())
        trainer.step(BATCHES[0])
        model.zero_grad()
        assert bytes(autopar.from_torch(model, BATCHES[0])) == bytes(stack().program)
        assert {(x.device.type, x.numel() > 0) for x in model.parameters()} == {("cpu", True)}
        assert not torch.equal(
            aliases["blocks.0.up.bias"], trainer.state_dict()["blocks.0.up.bias"]
        )
        torch.save([model, optimizer], io.BytesIO())
        twin = copy.deepcopy(model)
        trainer.step(BATCHES[0])
        assert twin(**BATCHES[0]) != model(**BATCHES[0])
    assert {type(x) for each in (model, twin) for x in each.parameters()} == {nn.Parameter}
    assert type(optimizer.state) is collections.defaultdict
    assert not any(module._forward_pre_hooks for module in model.modules())
    with pytest.raises(autopar.Error, match="closed"):
        trainer.step(BATCHES[0])


def test_the_trainer_follows_what_the_loop_changes():
    def between(model, _):
        def halve():
            with torch.no_grad():
                model.blocks[0].up.weight.mul_(0.5)

        changes = [
            halve,
            lambda: model.blocks[1].up.weight.data.clamp_(-0.1, 0.1),
            lambda: model.blocks[0].register_forward_hook(lambda _, __, y: y * 2),
            lambda: setattr(model, "scale", 3.0),
            lambda: model.load_state_dict(MODEL.state_dict()),
            lambda: model.offset.add_(1),
        ]
        return lambda: changes.pop(0)() if changes else None

    model = copy.deepcopy(MODEL)
    model.scale = 1.0
    model.register_buffer("offset", torch.zeros((), dtype=torch.float64), persistent=False)

    def loss(model, batch):
        return model.scale * model(batch["x"], batch["y"] + model.offset)

    assert_same_loop(model, sgd, BATCHES[:7], ZERO, between, loss=loss)


def test_a_change_to_older_weights_is_refused_and_loses_nothing():
    model, _, trainer = start()
    alias = model.blocks[0].up.bias.detach()
    with pytest.raises(autopar.Error, match=r"'blocks.0.up.bias' was changed .*sync\(\)"), trainer:
        trainer.step(BATCHES[0])
        trained = trainer.state_dict()
        alias.zero_()
    assert_equal_states(model.state_dict(), trained)


class Script:
    """A user's own trainer."""

    def __init__(self):
        self.options, self.offset = types.SimpleNamespace(power=1), torch.zeros(())
        self.steps = 0

    def loss(self, model, batch):
        return WEIGHTS["main"] * self.penalty(model(batch["x"] + self.offset, batch["y"]))

    def penalty(self, loss):
        return loss**self.options.power


def test_it_follows_the_python_values_that_the_loss_reads(monkeypatch, capfd):
    script = Script()

    def between(*_):
        vars(script).update(vars(Script()))
        monkeypatch.setitem(WEIGHTS, "main", 1.0)
        changes = {
            3: lambda: WEIGHTS.update(main=0.5),
            4: lambda: setattr(script.options, "power", 2),
            5: lambda: script.offset.add_(1),
        }

        def after():
            script.steps += 1
            changes.get(script.steps, lambda: None)()

        return after

    assert_same_loop(MODEL, sgd, BATCHES[:7], SERIAL, between, loss=script.loss)
    assert capfd.readouterr().err.count("importing the model") == 4


def test_a_value_that_changes_often_is_named():
    model = llama(layers=1, num_local_experts=2).eval()
    batch = token_batches()[0]
    with autopar.parallelize(model, sgd(model), SERIAL) as trainer:
        with warnings.catch_warnings(action="error"):
            for number in (3, 4, 5):
                model.config.num_local_experts = number
                trainer.evaluate(batch)
        model.config.num_local_experts = 6
        with pytest.warns(autopar.CompileWarning, match="'config.num_local_experts' changes"):
            trainer.evaluate(batch)


def test_adapters_merge_and_embeddings_grow_between_steps():
    def between(model, _):
        def merge():
            model.merge_adapter()
            model(**batches[0])
            model.unmerge_adapter()

        def grow():
            torch.manual_seed(0)
            model.resize_token_embeddings(model.config.vocab_size + 3, mean_resizing=False)

        changes = [merge, grow]
        return lambda: changes.pop(0)() if changes else None

    batches, config = token_batches(steps=3), peft.LoraConfig(r=2, target_modules=["q_proj"])
    model = peft.get_peft_model(llama(layers=1), config)
    eager = copy.deepcopy(model)
    optimizer, after = sgd(eager), between(eager, None)
    with autopar.parallelize(model, sgd(model), SERIAL) as trainer:
        own = between(model, None)
        for batch in batches:
            assert trainer.step(batch) == pytest.approx(eager_step(eager, optimizer, batch))
            own(), after()
        merged = model.merge_and_unload().state_dict()
    torch.testing.assert_close(merged, eager.merge_and_unload().state_dict())


def test_two_trainers_see_each_others_weights():
    def run(make_step):
        torch.manual_seed(0)
        maker, critic = nn.Linear(6, 6).double(), nn.Linear(6, 1).double()
        steps = [
            make_step(critic, lambda m, x: F.softplus(m(maker(x["x"])) - m(x["y"])).mean()),
            make_step(maker, lambda m, x: F.softplus(-critic(m(x["x"]))).mean()),
        ]
        return [step(batch)["loss"] for batch in BATCHES[:3] for step in steps]

    def eagerly(model, loss):
        optimizer = sgd(model)
        return lambda batch: eager_step(model, optimizer, batch, loss)

    got = run(lambda model, loss: autopar.parallelize(model, sgd(model), SERIAL, loss=loss).step)
    assert got == pytest.approx(run(eagerly), rel=1e-10)


def test_a_second_trainer_goes_on_from_one_that_is_still_open():
    eager = copy.deepcopy(MODEL)
    stepper = sgd(eager)
    model, optimizer, first = start()
    with first, autopar.parallelize(model, optimizer, ZERO) as second:
        for trainer, batch in zip([first, second, first], BATCHES, strict=False):
            assert trainer.step(batch) == pytest.approx(eager_step(eager, stepper, batch))
    torch.testing.assert_close(model.state_dict(), eager.state_dict())


def test_an_interrupted_close_can_be_repeated(monkeypatch):
    model, _, trainer = start()
    trainer.step(BATCHES[0])
    trained, fetch, left = trainer.state_dict(), Engine.fetch, [None] * 3

    def interrupted(*arguments):
        if not left:
            raise KeyboardInterrupt
        left.pop()
        return fetch(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Engine, "fetch", interrupted)
        trainer.close()
    trainer.close()
    assert_equal_states(model.state_dict(), trained)
