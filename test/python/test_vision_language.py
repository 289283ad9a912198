"""Models that read images among their tokens, wherever those stand in each row and batch."""

import functools

import pytest
import torch

import autopar
from architectures import build, selected
from multimodal import IMAGE, VIDEO, patches, pictures, prompts
from stack import Imported, most
from training import assert_same_training, train_in_pytorch

ROWS, GRID = 4, (1, 4, 6)
BATCHES = {
    "qwen2_vl": lambda: patches([[GRID]] * ROWS),
    "qwen2_5_vl": lambda: patches([[GRID]] * ROWS),
    "qwen3_vl": lambda: patches([[GRID, (1, 2, 4)]] * ROWS),
    "gemma3_vision": lambda: pictures([2] * ROWS),
    "llava": lambda: pictures([1] * ROWS, types=None),
}
STRATEGIES = {
    "micro_batches": {"mesh": "dp=2", "micro_batches": 2, "sharding": {"stage": 3}},
    "pipeline": {"mesh": "pp=2,tp=2", "micro_batches": 2},
}
CASES = [(name, kind) for name in BATCHES for kind in STRATEGIES]
USUAL = [("qwen2_5_vl", "micro_batches"), ("qwen3_vl", "micro_batches")]
USUAL += [("gemma3_vision", "pipeline")]


@functools.cache
def case(name):
    model, _ = build(name, steps=0)
    return Imported(model, [BATCHES[name]() for _ in range(2)])


@pytest.mark.parametrize(("name", "kind"), selected(CASES, USUAL))
def test_trains_like_pytorch_and_divides_the_flops(name, kind):
    imported = case(name)
    compiled = imported.compile(**STRATEGIES[kind])
    expected = train_in_pytorch(imported.model, imported.batches)
    assert_same_training(imported.model, imported.run(compiled), expected)
    share = 0.5 if kind == "micro_batches" else 0.6**2
    assert most(compiled.report(), "flops") <= share * most(imported.report(), "flops")


def test_videos_and_rows_with_different_images():
    def mixed(runs):
        batch = patches([[GRID, (1, 4, 2)]]) | prompts(runs, 24)
        videos = {"pixel_values_videos": torch.randn(24, 24)}
        videos |= {"video_grid_thw": torch.tensor([[3, 2, 4]])}
        return batch | videos | {"second_per_grid_ts": torch.tensor([0.7])}

    model, _ = build("qwen2_5_vl", steps=0)
    large, small, video = (IMAGE, 6), (IMAGE, 2), (VIDEO, 6)
    batches = [mixed([[large, video, small], [], []]), mixed([[video], [large], [small]])]
    imported = Imported(model, batches)
    assert imported.program.fixed_inputs == (
        "image_grid_thw",
        "second_per_grid_ts",
        "video_grid_thw",
    )
    imported.assert_trains_like_pytorch()


def test_a_batch_that_breaks_an_assumption_fails_the_step():
    imported = case("qwen2_5_vl")
    split = imported.batches[0]["mm_token_type_ids"].clone()
    split[2, split[2].argmax() + 1] = 0
    faults = {
        r"reads 'image_grid_thw'.*\[\[1, 4, 6\]": patches([[(1, 6, 4)]] * ROWS),
        "selects 6 elements in each row": patches([[GRID] * 2, [], [GRID], [GRID]]),
        "does not have the length of its grid": imported.batches[0] | {"mm_token_type_ids": split},
    }
    with autopar.Trainer(imported.compile(), imported.model.state_dict()) as trainer:
        for message, batch in faults.items():
            with pytest.raises(autopar.Error, match=message):
                trainer.step(batch)
