"""The quick tests that most steps make see every change that the full searches see."""

import pytest
import torch
from torch import nn

from autopar.loop.settings import Settings
from autopar.loop.surroundings import Surroundings


def make():
    model = nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.Dropout(0.1), nn.Linear(2, 1)))
    model.table = torch.zeros(2)
    model.register_buffer("mask", torch.ones(2), persistent=False)
    model.register_buffer("count", torch.ones(2))
    model[0].weight.register_hook(torch.neg)
    for hook in (print, repr):
        model[0].register_forward_hook(hook)
    return model


def rename(own, old, new):
    own[new] = own.pop(old)


CHANGES = {
    "attribute": lambda m: setattr(m[1][0], "p", 0.2),
    "new attribute": lambda m: setattr(m[1], "scale", 2),
    "renamed attribute": lambda m: rename(vars(m[1][0]), "inplace", "other"),
    "all attributes": lambda m: setattr(m[1][0], "__dict__", vars(m[1][0]) | {"p": 0.3}),
    "mode": lambda m: m[1][0].eval(),
    "module": lambda m: m[1].__setitem__(1, nn.Linear(2, 1)),
    "first module": lambda m: m[1][0].add_module("inner", nn.Dropout()),
    "equal parameter": lambda m: setattr(m[1][1], "bias", nn.Parameter(m[1][1].bias.detach())),
    "frozen": lambda m: m[0].bias.requires_grad_(False),
    "type": lambda m: m[0].double(),
    "shape": lambda m: setattr(m[0].bias, "data", torch.zeros(3)),
    "first gradient hook": lambda m: m[0].bias.register_hook(torch.neg),
    "second gradient hook": lambda m: m[0].weight.register_hook(torch.neg),
    "first hook": lambda m: m[1].register_forward_pre_hook(print),
    "order of hooks": lambda m: m[0]._forward_hooks.move_to_end(min(m[0]._forward_hooks)),
    "written attribute": lambda m: m.table.add_(1),
    "written constant": lambda m: m.mask.add_(1),
    "persistence": lambda m: m._non_persistent_buffers_set.clear(),
    "buffer": lambda m: setattr(m, "count", torch.ones(2)),
}


@pytest.mark.parametrize("name", CHANGES)
def test_settings_notice_a_change(name):
    roots = {"": make()}
    old = Settings(roots)
    roots[""].count.add_(1)
    assert old.are_current(roots)
    CHANGES[name](roots[""])
    assert not old.are_current(roots)


def test_settings_notice_another_model():
    model = make()
    assert not Settings({"": model}).are_current({"": make()})
    assert not Settings({"": model}).are_current({"": model, "other_model": make()})


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_script_module_is_always_read_anew():
    roots = {"": nn.Sequential(torch.jit.script(nn.Linear(2, 2)))}
    assert not Settings(roots).are_current(roots)


def test_a_named_attribute_that_appears_is_a_change():
    model = make()
    known = set(map(id, model.modules()))
    watched = Surroundings({"loss": lambda m: getattr(m, "scale", 1), "model": model}, {}, known)
    model[1].unnamed = 1
    assert watched.find_change() is None
    model[1].scale = 2
    assert watched.find_change() == "model.1.scale"
