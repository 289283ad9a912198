"""Built-in clusters, and the report's model FLOPs, samples a second and MFU."""

import json

import pytest
import torch
import transformers

import autopar

ROWS, LENGTH, WIDTH, INNER, LAYERS, VOCABULARY = 32, 1024, 1024, 2816, 2, 4096
GPUS = {"target": "cuda", "amp": {"level": "O2"}, "optimizer": {"type": "adamw"}}


def import_mistral(window=None):
    config = transformers.MistralConfig(
        vocab_size=VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=INNER,
        num_hidden_layers=LAYERS,
        num_attention_heads=8,
        sliding_window=window,
        use_cache=False,
    )
    with torch.device("meta"):
        model = transformers.MistralForCausalLM(config)
    ids = torch.zeros(ROWS, LENGTH, dtype=torch.long)
    return autopar.from_torch(model, {"input_ids": ids, "labels": ids})


def count_forward_flops(window=LENGTH):
    weights = LAYERS * (4 * WIDTH * WIDTH + 3 * WIDTH * INNER) + WIDTH * VOCABULARY
    scores = sum(min(query + 1, window) for query in range(LENGTH))
    return ROWS * (2 * weights * LENGTH + LAYERS * 4 * WIDTH * scores)


@pytest.fixture(scope="module")
def program():
    return import_mistral()


def report(program, **keys):
    return autopar.explain(program, GPUS | keys).report


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"mesh": "dp=2,pp=2,tp=2", "micro_batches": 4},
        {"mesh": "dp=2", "recompute": {"modules": ["model.layers.*"]}},
        {"mesh": "idle=4"},
    ],
)
def test_mfu_counts_the_models_flops_whatever_the_strategy(program, keys):
    own = report(program, cluster="h100", **keys)
    seconds = own["predicted_step_seconds"]
    assert own["model_flops"] == pytest.approx(3 * count_forward_flops(), rel=1e-5)
    assert own["samples_per_second"] == pytest.approx(ROWS / seconds)
    assert own["mfu"] == pytest.approx(own["model_flops"] / seconds / own["world_size"] / 989e12)


def test_evaluation_has_no_gradient_and_a_window_hides_scores():
    own = autopar.explain(import_mistral(window=256), {}).report
    assert own["model_flops"] == pytest.approx(count_forward_flops(window=256), rel=1e-5)
    assert 0 < own["mfu"] < 1


def test_only_the_gradients_that_training_needs_count():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(torch.nn.Linear(8, 8) for _ in range(4))
            self.layers[1].requires_grad_(False)

        def forward(self, x):
            first, frozen, last, teacher = self.layers
            return (last(frozen(first(x))) - teacher(x).detach()).square().mean()

    own = autopar.from_torch(Model(), {"x": torch.zeros(5, 8)})
    found = autopar.compile(own, {"optimizer": {"type": "sgd"}}).report()
    assert found["model_flops"] == (2 + 2 + 3 + 1) * 2 * 5 * 8 * 8
    assert found["samples_per_second"] == pytest.approx(5 / found["predicted_step_seconds"])


def test_newer_built_in_gpus_are_faster_and_larger(program):
    reports = [report(program, cluster=x, mesh="dp=16") for x in ("a100", "H100", "h200", "b200")]
    rates = [own["samples_per_second"] for own in reports]
    assert rates == sorted(set(rates))
    assert [round(own["memory_limit"] / 0.95 / 2**30) for own in reports] == [80, 80, 140, 179]
    assert report(program, mesh="dp=16")["samples_per_second"] == rates[0]


def test_a_built_in_cluster_has_one_node_unless_more_are_asked_for(program):
    fixed = {"micro_batches": 1, "cluster": "h100"}
    assert report(program, auto={}, **fixed)["world_size"] == 8
    assert report(program, auto={"devices": 16}, **fixed)["world_size"] == 16


def test_a_file_wins_over_the_built_in_cluster_of_its_name(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "b200").mkdir()
    cluster = {"machines": 2, "devices_per_machine": 8, "device": {"model": "b200"}}
    (tmp_path / "h100").write_text(json.dumps(cluster))
    rates = {report(program, cluster=x, mesh="dp=16")["mfu"] for x in ("h100", "b200")}
    assert len(rates) == 1


def test_a_wrong_cluster_is_explained(program):
    with pytest.raises(autopar.Error, match=r"neither a file nor a built-in.*did you mean 'h200'"):
        report(program, cluster="gh200")
    with pytest.raises(autopar.Error, match="'h100' has only GPUs, which need the target 'cuda'"):
        report(program, cluster="h100", target="cpu")
