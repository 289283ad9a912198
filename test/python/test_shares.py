"""Unequal shares divide the work in their ratio, and the planner derives them from a cluster."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

import autopar
from mixtures import mixture
from stack import Imported, most, per_stage, stack
from training import assert_equal_states

ADAMW = {"type": "adamw", "lr": 0.01, "eps": 1e-3, "clip_norm": 1.0}
THREE_TO_ONE = [3, 1]


def by_rank(report, field):
    values = {rank: p[field] for p in report["programs"] for rank in p["ranks"]}
    return [values[rank] for rank in sorted(values)]


@pytest.fixture(scope="module")
def small():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 20}
    config = transformers.LlamaConfig(num_hidden_layers=2, num_attention_heads=4, **sizes)
    model = transformers.LlamaForCausalLM(config)
    ids = [torch.randint(20, (8, 16), generator=torch.Generator().manual_seed(n)) for n in (0, 1)]
    return Imported(model, [{"input_ids": x, "labels": x} for x in ids])


@pytest.mark.parametrize(
    ("axis", "options"),
    [
        ("dp", {}),
        ("dp", {"micro_batches": 2, "sharding": {"stage": 2}}),
        ("sharding", {"sharding": {"stage": 3}, "loss_block_tokens": 16}),
        ("tp", {}),
        ("tp", {"sequence_parallel": True}),
        ("sep", {"context_parallel": "gather"}),
        ("sep", {"context_parallel": "heads"}),
        ("sep", {"context_parallel": "ring"}),
    ],
)
def test_an_axis_divides_the_work_by_its_shares(small, axis, options):
    strategy = {"mesh": f"{axis}=2", "shares": {axis: THREE_TO_ONE}, "optimizer": ADAMW, **options}
    small.assert_trains_like_pytorch(**strategy)
    fast, slow = by_rank(small.report(**strategy), "flops")
    assert fast == pytest.approx(3 * slow, rel=0.1)


def test_zero_shards_follow_the_shares():
    report = stack(width=64, batch_size=8).report(
        mesh="dp=2", shares={"dp": THREE_TO_ONE}, sharding={"stage": 3}, optimizer=ADAMW
    )
    for field in ("parameter_bytes", "optimizer_bytes"):
        large, little = by_rank(report, field)
        assert large == pytest.approx(3 * little, rel=0.05)


def test_a_stage_gets_its_share_of_the_blocks():
    model = stack(layers=8, batch_size=8)
    strategy = {"mesh": "pp=2", "shares": {"pp": THREE_TO_ONE}, "micro_batches": 8}
    compiled = model.compile(**strategy)
    fast, slow = per_stage(compiled.report(), "flops")
    assert fast == pytest.approx(3 * slow, rel=0.1)
    assert compiled.report()["bubble_fraction"] < 0.2
    assert bytes(autopar.compile(model.program, compiled.report()["strategy"])) == bytes(compiled)
    model.assert_trains_like_pytorch(**strategy)


def test_experts_follow_the_shares():
    model = mixture(size=8)
    strategy = {"mesh": "ep=2", "shares": {"ep": THREE_TO_ONE}, "micro_batches": 2}
    model.assert_trains_like_pytorch(**strategy)
    many, few = (layers[0]["held"] for layers in by_rank(model.report(**strategy), "experts"))
    assert many > 2 * few > 0


def test_dropout_draws_the_same_bits():
    model = stack(batch_size=8, dropout=0.3)
    shared, serial = model.train(mesh="dp=3", shares={"dp": [1, 5, 2]}), model.train()
    torch.testing.assert_close(shared.state, serial.state, rtol=1e-10, atol=1e-12)


def test_a_checkpoint_loads_under_other_shares(tmp_path):
    model = stack(width=16, batch_size=8)
    keys = {"mesh": "dp=2", "sharding": {"stage": 3}, "optimizer": ADAMW}
    first, second = (model.compile(shares={"dp": sizes}, **keys) for sizes in ([3, 1], [1, 7]))
    weights = model.model.state_dict()
    with autopar.Trainer(first, weights) as before, autopar.Trainer(second, weights) as after:
        before.step(model.batches[0])
        before.save(tmp_path)
        after.load(tmp_path)
        assert_equal_states(after.state_dict(), before.state_dict())
        assert after.step(model.batches[1]) == pytest.approx(before.step(model.batches[1]))
    with pytest.raises(autopar.Error, match=r"'dp=3:1'.*'dp=1:7'"):
        autopar.Trainer([first, second], weights)


def test_shares_that_move_nothing_are_named():
    with pytest.warns(autopar.StrategyWarning, match="shares.dp leaves the work divided equally"):
        stack(batch_size=2).compile(mesh="dp=2", shares={"dp": THREE_TO_ONE})


@pytest.fixture(scope="module")
def large():
    config = transformers.LlamaConfig(
        hidden_size=2048, intermediate_size=8192, num_hidden_layers=8, num_attention_heads=16
    )
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    ids = torch.zeros(64, 1024, dtype=torch.long)
    return autopar.from_torch(model, {"input_ids": ids, "labels": ids})


def on_gpus(folder, speeds, memory=None, others=(), **keys):
    devices = [
        {"type": "GPU", "memory": size, "sp_gflops": 2e4 * speed, "memory_bandwidth": 1e3 * speed}
        for speed, size in zip(speeds, memory or [80] * len(speeds), strict=True)
    ]
    cluster = {"machines": [{"devices": [*devices, *others]}], "intra_link": {"bandwidth": 300}}
    path = folder / "cluster.json"
    path.write_text(json.dumps(cluster))
    return {"target": "cuda", "cluster": str(path), "amp": {}, "optimizer": ADAMW} | keys


def explain(program, strategy):
    return autopar.explain(program, strategy).report


def test_each_rank_is_timed_on_its_own_device(large, tmp_path):
    def seconds(shares):
        strategy = on_gpus(tmp_path, [3, 1], mesh="dp=2", shares={"dp": shares})
        return explain(large, strategy)["predicted_step_seconds"]

    assert seconds([3, 1]) == pytest.approx(seconds([1, 1]) / 2, rel=0.1)
    assert seconds([1, 3]) == pytest.approx(seconds([1, 1]) * 1.5, rel=0.1)


@pytest.mark.parametrize("mesh", ["dp=2", "pp=2", "tp=2"])
def test_the_planner_gives_the_faster_device_more(large, tmp_path, mesh):
    report = explain(large, on_gpus(tmp_path, [1, 3], mesh=mesh, auto={}))
    slow, fast = by_rank(report, "flops")
    assert 2 * slow < fast < 4.5 * slow


def test_shares_that_are_set_stay(large, tmp_path):
    given = on_gpus(tmp_path, [1, 3], mesh="dp=2", shares={"data": [1, 1]}, auto={})
    assert autopar.plan(large, given)["shares"] == {"dp": [1, 1]}


def test_equal_devices_get_no_shares(large, tmp_path):
    assert "shares" not in autopar.plan(large, on_gpus(tmp_path, [1, 1.02], auto={}))


def test_a_small_device_gets_what_it_can_hold(large, tmp_path):
    keys = {"mesh": "dp=2", "sharding": {"stage": 3}, "micro_batches": 16}
    equal = most(explain(large, on_gpus(tmp_path, [1, 1], **keys)), "peak_bytes") / 2**30
    memory = [3 * equal, 0.75 * equal]
    report = explain(large, on_gpus(tmp_path, [1, 1], memory, auto={}, **keys))
    assert report["strategy"]["shares"]["dp"][0] > 1
    for peak, size in zip(by_rank(report, "peak_bytes"), memory, strict=True):
        assert peak <= size * 2**30
    # The larger rank needs more than the smaller device has.
    assert most(report, "peak_bytes") > memory[1] * 2**30
    limits = by_rank(report, "memory_limit")
    assert limits == pytest.approx([0.95 * size * 2**30 for size in memory])
    warnings = explain(large, on_gpus(tmp_path, [1, 1], memory, **keys))["warnings"]
    assert any("a rank needs" in warning for warning in warnings)


def test_a_cpu_beside_a_gpu_gets_little(large, tmp_path):
    cores = [{"type": "CPU", "memory": 8, "sp_gflops": 200}] * 64
    given = on_gpus(tmp_path, [1], others=cores, target=["cpu", "cuda"], auto={})
    plan = autopar.plan(large, given)
    assert plan["mesh"] == "dp=2"
    # The gradients cross at 24 GB/s, and nothing hides that.
    report = explain(large, plan)
    assert report["communication_seconds"] > most(report, "parameter_bytes") / 2 / 24e9
    assert plan["shares"]["dp"][1] > 5 * plan["shares"]["dp"][0]


def test_a_rank_that_the_others_wait_for_is_named(large, tmp_path):
    def warnings(**keys):
        return explain(large, on_gpus(tmp_path, [3, 1], mesh="dp=2", **keys))["warnings"]

    assert any("rank 1 is predicted to compute" in text for text in warnings())
    assert not any("predicted to compute" in text for text in warnings(shares={"dp": [3, 1]}))


def test_a_plan_for_cpus_and_gpus_does_not_depend_on_this_node(monkeypatch):
    plans = []
    for threads in ("1", "2"):
        monkeypatch.setenv("AUTOPAR_THREADS", threads)
        given = {"target": ["cuda", "cpu"], "optimizer": ADAMW}
        plans.append(autopar.plan(stack(batch_size=64, width=64).program, given))
    assert plans[0] == plans[1]


def test_later_shapes_keep_the_shares_of_the_first(tmp_path):
    cores = [{"type": "CPU", "memory": 4, "sp_gflops": speed} for speed in (100, 30)]
    (path := tmp_path / "c.json").write_text(json.dumps({"machines": [{"devices": cores}]}))
    model = copy.deepcopy(stack(width=64).model)
    first, second = (stack(width=64, batch_size=size).batches[0] for size in (2, 512))
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    wanted = model(**second).item()
    with autopar.parallelize(model, optimizer, {"mesh": "dp=2", "cluster": path}) as trainer:
        trainer.step(first)
        assert trainer.step(second)["loss"] == pytest.approx(wanted)


def test_a_mapping_keeps_each_rank_on_its_kind_of_device(large, tmp_path, monkeypatch):
    large.save(tmp_path / "m.mlir")
    given = on_gpus(tmp_path, [3, 1, 1, 3], mesh="dp=2", shares={"dp": THREE_TO_ONE})
    (tmp_path / "s.json").write_text(json.dumps(given | {"micro_batches": 8}))
    tool = Path(sys.executable).with_name("autopar")
    command = [tool, "plan", "m.mlir", "--strategy", "s.json", "-o", "p.json"]

    def place(visible):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return subprocess.run(
            [*command, "--mapping", "map.json"], cwd=tmp_path, capture_output=True, text=True
        )

    assert place("2,3").returncode == 0
    assert json.loads((tmp_path / "map.json").read_text())[0]["ranks"] == {"0": [3], "1": [2]}
    assert "rank 0 needs a GPU like number 0" in place("1,2").stderr
