"""Sizes that come from an input's values, and masks that select a known number of elements."""

import pytest
import torch
from torch import nn

import autopar
from own_loop import SERIAL, assert_same_loop
from stack import Imported


class Model(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.layer = function, nn.Linear(3, 3).double()

    def forward(self, x, **rest):
        return self.function(self.layer(x), **rest).sin().mean()


def batch(**rest):
    return {"x": torch.randn(4, 6, 3).double()} | {k: torch.tensor(x) for k, x in rest.items()}


def cropped(x, sizes, labels):
    print(labels.tolist())
    return x[:, : sizes.max()] * labels[:, None, None]


def test_only_the_input_that_gives_a_size_is_fixed(tmp_path):
    batches = [batch(sizes=[2, 4], labels=labels) for labels in ([1, 2, 3, 4], [4, 0, 1, 1])]
    imported = Imported(Model(cropped), batches)
    imported.assert_trains_like_pytorch(mesh="dp=2")
    imported.program.save(tmp_path / "program.mlir")
    assert autopar.load_program(tmp_path / "program.mlir").fixed_inputs == ("sizes",)
    with pytest.raises(autopar.Error, match=r"sizes\.py:\d+.*reads 'sizes' into Python.*\[2, 4\]"):
        imported.train([batch(sizes=[2, 5], labels=[1, 2, 3, 4])], mesh="dp=2")


def test_a_numpy_example_gives_its_values_too():
    example = {k: x.numpy() for k, x in batch(sizes=[2, 4], labels=[1, 2, 3, 4]).items()}
    assert autopar.from_torch(Model(cropped), example).fixed_inputs == ("sizes",)


@pytest.mark.parametrize(
    ("function", "given"),
    [
        (lambda x, y: x[:, : y.sum(1).max()], [[1] * 6] * 4),
        (lambda x, y: x[:, : (y > 0).sum()], [1, 0, 1, 1]),
        (lambda x, y: x[:, : int(y)], 2.0),
    ],
    ids=["mask", "count", "float"],
)
def test_data_is_never_fixed(function, given):
    with pytest.raises(autopar.Error, match=r"test_data_dependent_sizes\.py:\d+.*depend"):
        autopar.from_torch(Model(function), batch(y=given))


def selecting(x, mask):
    values, y, z = x[:, :2].flatten(0, 1).cos(), x.clone(), x.clone()
    y[mask] = y[mask] * values
    z[~mask] = x.new_tensor([1, 2, 3])
    return y * z + x.masked_scatter(mask[..., None], values)


def masks(counts):
    return (torch.rand(4, 6).argsort(1) < torch.tensor(counts)[:, None]).tolist()


def test_rows_that_select_equally_many_stay_apart():
    batches = [batch(mask=masks([2] * 4)) for _ in range(2)]
    imported = Imported(Model(selecting), batches)
    assert imported.program.fixed_inputs == ()
    imported.assert_trains_like_pytorch(mesh="dp=2", micro_batches=2)


def test_other_rows_must_only_add_up():
    batches = [batch(mask=masks(counts)) for counts in ([1, 5, 0, 2], [2] * 4, [6, 0, 0, 2])]
    imported = Imported(Model(selecting), batches)
    imported.assert_trains_like_pytorch(mesh="dp=3")
    with pytest.raises(autopar.Error, match=r"sizes\.py:\d+.*must select 8 elements"):
        imported.train([batch(mask=masks([2, 2, 2, 1]))])


def attending(x, lengths):
    parts = x.reshape(1, 1, -1, 3).split(lengths * 4, 2)
    results = [nn.functional.scaled_dot_product_attention(*[y] * 3, is_causal=True) for y in parts]
    return torch.cat(results, 2)


@pytest.mark.parametrize("lengths", [[6], [2, 4]], ids=["equal", "repeating"])
def test_attention_in_a_loop_over_slices_is_split_by_samples(lengths):
    imported = Imported(Model(lambda x: attending(x, lengths)), [batch()])
    imported.assert_trains_like_pytorch(mesh="dp=2", micro_batches=2)


def test_parallelize_keeps_a_program_for_each_value_of_a_fixed_input(capfd):
    batches = [batch(sizes=[2, size], labels=[1, 2, 3, 4]) for size in (4, 5, 4, 5)]
    assert_same_loop(Model(cropped), lambda m: torch.optim.Adam(m.parameters()), batches, SERIAL)
    assert capfd.readouterr().err.count("importing the model") == 2
