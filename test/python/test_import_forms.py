"""from_torch takes models and batches in the forms that people have them in."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers

import autopar
import models
from models import Expression
from training import assert_equal_states, assert_same_training, train, train_in_pytorch


def classifier():
    torch.manual_seed(0)
    return Expression(
        lambda ids, scale, labels, table: F.cross_entropy(
            F.linear(scale, F.embedding(ids, table).sum(1)), labels
        ),
        table=torch.randn(7, 4),
    )


BATCH = {
    "ids": torch.arange(15).view(5, 3) % 7,
    "scale": torch.linspace(-1, 1, 24).view(6, 4),
    "labels": torch.tensor([0, 4, -100, 2, 2, 1]),
}


def _backwards(tensor):
    array = tensor.numpy()[::-1]
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "convert",
    [torch.Tensor.numpy, _backwards, lambda tensor: torch.stack([tensor] * 2, -1)[..., 0]],
)
@pytest.mark.parametrize("container", [dict, transformers.BatchEncoding])
def test_only_shapes_and_types_matter(convert, container):
    model, batch = classifier(), container({name: convert(t) for name, t in BATCH.items()})
    assert str(autopar.from_torch(model, batch)) == str(autopar.from_torch(model, BATCH))


@pytest.mark.parametrize(
    "types", [{"ids": torch.int32, "labels": torch.int32}, {"scale": torch.float64}]
)
def test_a_batch_of_other_types_trains_alike(types):
    model = classifier()
    other = {name: tensor.to(types.get(name, tensor.dtype)) for name, tensor in BATCH.items()}
    actual, expected = train(model, [other], mesh="dp=2"), train(model, [BATCH], mesh="dp=2")
    assert actual.outputs == expected.outputs
    assert_equal_states(actual.state, expected.state)


def test_int32_tokens_train_a_language_model_alike():
    model, batches = models.gpt2(layers=1), models.token_batches(masked=True, steps=1)
    narrow = [{name: tensor.int() for name, tensor in batch.items()} for batch in batches]
    assert_same_training(model, train(model, narrow), train_in_pytorch(model, batches))


def test_a_bf16_model_takes_f32_inputs():
    model = classifier().bfloat16()
    rounded = BATCH | {"scale": BATCH["scale"].bfloat16()}
    assert_equal_states(train(model, [BATCH]).state, train(model, [rounded]).state)


def test_an_array_of_text_is_refused():
    with pytest.raises(autopar.Error, match=r"'ids' in the batch holds <U4"):
        autopar.from_torch(classifier(), BATCH | {"ids": np.array(["some", "text"])})


@pytest.fixture
def process_group():
    torch.distributed.init_process_group(
        "fake", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize(
    "wrap",
    [
        torch.compile,
        torch.nn.DataParallel,
        lambda model: torch.compile(
            torch.nn.parallel.DistributedDataParallel(model, init_sync=False)
        ),
    ],
)
def test_wrappers_are_taken_off(wrap, process_group):
    model = classifier()
    assert str(autopar.from_torch(wrap(model), BATCH)) == str(autopar.from_torch(model, BATCH))


def _layer_drop(rate):
    def skipping(x, w):
        return (x * w / 2 if torch.rand([]) < rate else x * w).sum()

    return Expression(skipping, w=torch.full((3,), 2.0))


@pytest.mark.parametrize(("rate", "loss"), [(0.0, 6), (1, 3)])
def test_a_draw_that_cannot_matter_may_steer_the_model(rate, loss):
    assert train(_layer_drop(rate), [{"x": torch.ones(3)}]).outputs == [{"loss": loss}]


def test_a_draw_that_matters_may_not():
    with pytest.raises(autopar.Error, match=r"test_import_forms\.py:\d+.*control flow"):
        autopar.from_torch(_layer_drop(0.1), {"x": torch.ones(3)})
