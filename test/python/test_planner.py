"""Plans that the compiler finds: their layouts, their memory, and that they train right."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers

import autopar
from models import gpt2, llama, token_batches
from stack import Imported, calls, most, stack
from test_mpi import LOOPBACK
from training import SGD, History, assert_same_training

ADAMW = {"type": "adamw", "lr": 0.01, "eps": 1e-3, "clip_norm": 1.0}


def write_gpus(folder, nodes, each=8, memory=80):
    path = folder / "cluster.json"
    device = {"type": "GPU", "memory": memory, "sp_gflops": 67000, "hp_gflops": 989000}
    cluster = {"machines": nodes, "devices_per_machine": each, "device": device}
    path.write_text(json.dumps(cluster | {"intra_link": {"bandwidth": 450}}))
    return path


@pytest.fixture(scope="module")
def small():
    return Imported(llama(layers=4), token_batches())


@pytest.fixture(scope="module")
def large():
    config = transformers.LlamaConfig(
        hidden_size=8192, intermediate_size=28672, num_hidden_layers=4, num_attention_heads=64
    )
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    ids = torch.zeros(16, 4096, dtype=torch.long)
    return autopar.from_torch(model, {"input_ids": ids, "labels": ids})


def test_a_bare_tp_axis_finds_megatrons_layouts(small):
    assert small.report(mesh="tp=2")["strategy"]["layouts"] == {
        **{f"model.layers.*.self_attn.{name}_proj.weight": "tp,_" for name in "qkv"},
        **{f"model.layers.*.mlp.{name}_proj.weight": "tp,_" for name in ("gate", "up")},
        "model.layers.*.self_attn.o_proj.weight": "_,tp",
        "model.layers.*.mlp.down_proj.weight": "_,tp",
        "model.embed_tokens.weight": "tp,_",
        "lm_head.weight": "tp,_",
    }


def test_a_bare_tp_axis_splits_fused_heads_with_two_sums_each_way():
    two, three = (Imported(gpt2(layers=layers), token_batches()) for layers in (2, 3))
    compiled = two.compile(mesh="tp=2")
    assert calls(three.report(mesh="tp=2")) - calls(compiled.report()) == 4
    assert bytes(autopar.compile(two.program, compiled.report()["strategy"])) == bytes(compiled)
    assert_same_training(two.model, two.run(compiled), two.train())


def test_chosen_patterns_leave_the_users_layouts_alone():
    given = {"blocks.1.up.weight": "_,x"}
    model = stack(layers=3)
    compiled = model.compile(mesh="x=2,tp=2", layouts=given)
    strategy = compiled.report()["strategy"]
    assert strategy["layouts"].items() > given.items()
    assert bytes(autopar.compile(model.program, strategy)) == bytes(compiled)


@pytest.mark.parametrize("algorithm", ["exhaustive", "MCMC"])
def test_a_plan_meets_its_limit_repeats_and_is_right(small, algorithm):
    limit = most(small.report(mesh="dp=4", optimizer=ADAMW), "peak_bytes") // 2
    given = {
        "optimizer": ADAMW,
        "auto": {"devices": 4, "memory_limit": limit, "algorithm": algorithm},
    }
    compiled = small.compile(**given)
    report = compiled.report()
    assert report["world_size"] == 4
    assert most(report, "peak_bytes") <= limit
    assert autopar.plan(small.program, given) == report["strategy"]
    assert bytes(autopar.compile(small.program, report["strategy"])) == bytes(compiled)
    assert_same_training(small.model, small.run(compiled), small.train(optimizer=ADAMW))


def test_a_plan_does_not_depend_on_the_planners_threads(small, tmp_path):
    given = {
        "optimizer": ADAMW,
        "target": "cuda",
        "cluster": write_gpus(tmp_path, 1, 4),
        "auto": {},
    }
    on_all, cores = autopar.explain(small.program, given).text, os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert autopar.explain(small.program, given).text == on_all
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize(
    "fixed",
    [
        {"mesh": "pp=2,tp=2"},
        {"micro_batches": 3, "sequence_parallel": True},
        {"sharding": {"stage": 3, "prefetch": 2}},
        {"sharding": {"prefetch": 2}, "micro_batches": 1},
        {"pipeline": {"schedule": "gpipe"}},
        {"pipeline": {"chunks": 2}, "mesh": "dp=2,pp=2"},
        {"recompute": {"modules": ["model.layers.1"]}},
        {"layouts": {"*.up_proj.weight": "tp,_"}},
    ],
    ids=lambda fixed: next(iter(fixed)),
)
def test_keys_that_are_set_stay(small, fixed):
    found = autopar.plan(small.program, {"optimizer": SGD, "auto": {"devices": 4}, **fixed})
    for key, value in fixed.items():
        assert (
            value.items() <= found[key].items() if isinstance(value, dict) else value == found[key]
        )
    assert "amp" not in found
    assert "auto" not in found


def test_the_limit_of_automatic_recomputation_is_the_plans_too():
    model = stack(layers=4, width=32)
    limit = most(model.report(mesh="dp=4", optimizer=ADAMW), "peak_bytes") // 2
    recompute = {"auto": True, "memory_limit": limit}
    report = model.report(optimizer=ADAMW, recompute=recompute, auto={"devices": 4})
    assert most(report, "peak_bytes") <= limit


def test_hidden_gpus_are_not_planned_for(small, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    given = {"target": "cuda", "cluster": write_gpus(tmp_path, 2), "auto": {}}
    assert autopar.explain(small.program, given).report["world_size"] == 4


def test_keys_that_no_mesh_suits_are_named(small):
    with pytest.raises(autopar.Error, match=r"no mesh of size 3 .* 'sharding.degree' is 2"):
        small.compile(sharding={"degree": 2}, mesh="", auto={"devices": 3})


def test_the_smallest_plan_that_an_error_names_does_fit(small):
    with pytest.raises(autopar.Error, match="no plan fits") as refusal:
        small.compile(auto={"devices": 2, "memory_limit": 1000})
    needed = int(str(refusal.value).split(" needs ")[1].split()[0])
    assert most(small.report(auto={"devices": 2, "memory_limit": needed}), "peak_bytes") <= needed


@pytest.mark.filterwarnings("ignore::autopar.StrategyWarning")
def test_an_option_that_the_model_refuses_is_passed_over():
    class Normed(torch.nn.Sequential):
        def forward(self, x):
            return super().forward(x).square().mean()

    layers = [torch.nn.Linear(64, 64), torch.nn.BatchNorm1d(64)]
    model = Imported(Normed(*layers, torch.nn.Linear(64, 64)), [{"x": torch.randn(512, 64)}])
    with pytest.raises(autopar.Error, match="micro"):
        model.compile(micro_batches=2)
    assert model.report(mesh="pp=2", auto={})["strategy"]["micro_batches"] == 1


def test_axes_are_ordered_by_the_links_that_they_use(large, tmp_path):
    given = {"optimizer": ADAMW, "amp": {}, "target": "cuda", "cluster": write_gpus(tmp_path, 2)}

    def predict(**more):
        return autopar.explain(large, given | more).report["predicted_step_seconds"]

    inside, across = predict(mesh="dp=2,tp=8"), predict(mesh="tp=8,dp=2")
    assert inside < across
    assert predict(auto={}) <= inside
    assert predict(auto={"algorithm": "mcmc"}) <= inside


def test_a_plan_for_gpus_needs_their_number(small):
    with pytest.raises(autopar.Error, match="the number of GPUs is unknown"):
        small.compile(target="cuda", auto={})


def test_predictions_follow_the_schedules_bubbles(large):
    def predict(schedule, micro_batches):
        strategy = {"optimizer": SGD, "mesh": "pp=2", "target": "cuda", "amp": {}}
        strategy |= {"micro_batches": micro_batches, "pipeline": {"schedule": schedule}}
        report = autopar.explain(large, strategy).report
        return report["idle_seconds"] / report["predicted_step_seconds"], report["bubble_fraction"]

    for schedule, micro_batches in (("1f1b", 2), ("1f1b", 8), ("zb-v", 8)):
        predicted, in_flops = predict(schedule, micro_batches)
        assert predicted == pytest.approx(in_flops, abs=0.04)


@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
def test_a_deep_models_few_trials_find_a_plan_as_good_as_plain_zero_3():
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_attention_heads": 64}
    config = transformers.LlamaConfig(**sizes, num_key_value_heads=8, num_hidden_layers=64)
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    ids = torch.zeros(256, 8192, dtype=torch.long)
    program = autopar.from_torch(model, {"input_ids": ids, "labels": ids})

    def predict(**keys):
        gpus = {"optimizer": SGD, "target": "cuda", "amp": {"level": "O2"}, "cluster": "h100"}
        return autopar.explain(program, gpus | keys).report["predicted_step_seconds"]

    recompute = {"modules": [f"model.layers.{number}" for number in range(48)]}
    plain = predict(mesh="dp=256", sharding={"stage": 3}, recompute=recompute)
    assert predict(auto={"devices": 256}) < 1.02 * plain


def test_a_job_restarted_with_more_processes_plans_again_and_resumes(tmp_path):
    model = stack(layers=4)
    model.program.save(tmp_path / "model.mlir")
    safetensors.torch.save_file(model.model.state_dict(), tmp_path / "weights.safetensors")
    safetensors.torch.save_file(model.batches[0], tmp_path / "batch.safetensors")
    script = Path(__file__).with_name("elastic_rank.py")
    lines = []
    for count in (2, 3):
        command = ["mpirun", "--oversubscribe", "-n", str(count), sys.executable, script]
        output = subprocess.check_output(
            command, cwd=tmp_path, env=os.environ | LOOPBACK, text=True
        )
        lines += map(json.loads, output.splitlines())
    assert [(line["step"], line["ranks"]) for line in lines] == [(0, 2), (1, 2), (2, 3), (3, 3)]
    actual = History(lines, safetensors.torch.load_file(tmp_path / "after.safetensors"))
    expected = model.train(model.batches[:1] * 4, optimizer=ADAMW)
    assert_same_training(model.model, actual, expected)
