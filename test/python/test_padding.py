"""Batches of many shapes share a few executables, and give PyTorch's results."""

import copy

import pytest
import torch

import autopar
from models import VOCABULARY, llama
from own_loop import SERIAL, assert_same_loop
from stack import stack

PAD = {"input_ids": 0, "attention_mask": 0, "labels": -100}


def text(rows, length):
    ids = torch.randint(VOCABULARY, (rows, length))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids}


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.05)


def test_rows_and_lengths_fall_into_buckets():
    sizes = [(4, 5), (4, 7), (3, 8), (4, 13), (4, 5), (1, 9), (4, 16), (2, 3)]
    batches = [text(*size) for size in sizes]
    *_, trainer = assert_same_loop(llama(layers=1), sgd, batches, {"mesh": "dp=2"}, pad=PAD)
    assert [shapes["labels"] for shapes in trainer.shapes] == [(4, 5), (4, 8), (4, 16)]


def test_outputs_come_back_without_the_padding():
    model = llama(layers=1, max_position_embeddings=12).eval()
    with autopar.parallelize(model, sgd(model), SERIAL, pad=PAD, outputs=["logits"]) as trainer:
        for size in [(3, 4), (2, 9), (3, 11), (1, 10)]:
            batch = text(*size)
            del batch["labels"]
            torch.testing.assert_close(trainer.evaluate(batch)["logits"], model(**batch).logits)
        assert trainer.shapes[-1]["input_ids"][1] == 12


def test_padding_that_changes_the_loss_is_refused():
    model = copy.deepcopy(stack().model)

    def batch(length):
        return {name: torch.randn(2, length, 6, dtype=torch.float64) for name in "xy"}

    with autopar.parallelize(model, sgd(model), SERIAL, pad={"x": 0, "y": 0}) as trainer:
        trainer.step(batch(3))
        with pytest.raises(autopar.Error, match=r"pad changes the result: .* x \[2, 5, 6\]"):
            trainer.step(batch(5))
    with autopar.parallelize(model, sgd(model), SERIAL, pad={"x": 0}) as trainer:
        trainer.step(batch(3))
        with pytest.raises(autopar.Error, match="has no value for 'y'"):
            trainer.step(batch(5))


def test_lengths_and_rows_are_each_checked():
    def loss(model, batch):
        return model(**batch).loss / len(batch["labels"])

    model = llama(layers=1)
    with autopar.parallelize(model, sgd(model), SERIAL, pad=PAD | {"labels": 0}) as trainer:
        trainer.step(text(2, 16))
        with pytest.raises(autopar.Error, match=r"pad changes the result: .*labels \[2, 11\]"):
            trainer.step(text(2, 11))
    with autopar.parallelize(model, sgd(model), SERIAL, pad=PAD, loss=loss) as trainer:
        list(trainer.steps([text(4, 16), text(4, 11)]))
        with pytest.raises(autopar.Error, match=r"pad changes the result: .*labels \[3, 16\]"):
            trainer.step(text(3, 16))


def test_many_shapes_give_a_warning_that_names_pad():
    model = copy.deepcopy(stack(layers=1).model)
    with autopar.parallelize(model, sgd(model), SERIAL) as trainer:
        with pytest.warns(autopar.CompileWarning, match="pad="):
            for rows in range(1, 9):
                trainer.step({name: torch.ones(rows, 6, dtype=torch.float64) for name in "xy"})
        assert len(trainer.shapes) == 8
