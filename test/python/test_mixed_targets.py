"""CPUs and GPUs in one job, with the GPUs on the doubles."""

import json
import sys
from pathlib import Path

import pytest
import torch

import autopar
from mixed_rank import Drifter, make_batches
from models import Expression, gpt2, llama, token_batches
from test_gpu_collectives import mixed_batches
from test_gpu_training import ADAMW, BATCHES, BF16, Job, assert_as_exact_as_amp, needs_mpi
from training import (
    SGD,
    assert_equal_states,
    assert_same_training,
    assert_trains_like_pytorch,
    evaluate,
    train,
)

pytestmark = pytest.mark.usefixtures("doubles")

PAIR = {"mesh": "dp=2", "target": ["cuda", "cpu"]}
ONE_GPU = {"mesh": "dp=3", "target": ["cpu", "cuda", "cpu"]}
STRATEGIES = {
    "zero-3": {"mesh": "dp=4", "target": ["cuda", "cpu", "cpu", "cuda"], "sharding": {"stage": 3}},
    "shares": {"mesh": "dp=3", "target": ["cuda", "cuda", "cpu"], "shares": {"dp": [3, 2, 1]}},
    "pp": {"mesh": "pp=2,dp=2", "target": ["cuda", "cpu"], "micro_batches": 2},
}


@pytest.fixture(scope="module")
def job(tmp_path_factory, doubles):
    return Job(tmp_path_factory.mktemp("mixed"), gpt2(dropout=0.1), doubles)


@pytest.fixture(scope="module")
def drifter():
    return autopar.from_torch(Drifter(), make_batches(1)[0])


def test_one_process_trains_like_pytorch(doubles):
    launches = doubles.count("kernelLaunches")
    assert_trains_like_pytorch(llama(), token_batches(masked=True), optimizer=ADAMW, **ONE_GPU)
    assert doubles.count("kernelLaunches") > launches


def test_inference_gives_the_serial_outputs():
    model, [batch] = Drifter().eval(), make_batches(1)
    assert evaluate(model, batch, **PAIR)["loss"] == pytest.approx(model(**batch).item(), 1e-5)


@needs_mpi
@pytest.mark.parametrize("name", STRATEGIES)
def test_processes_give_the_serial_result(job, name):
    job.assert_serial_result(STRATEGIES[name], seed=list(STRATEGIES).index(name))


@needs_mpi
def test_cpus_cut_their_collectives_as_the_gpus_do(tmp_path, doubles):
    model, batches = gpt2(layers=1), mixed_batches(4)
    job = Job(tmp_path, model, doubles, batches)
    keys = {"mesh": "dp=2,tp=2", "sequence_parallel": True, "tp_overlap_chunks": 2}
    actual = job.train({"optimizer": ADAMW, "target": ["cpu", "cuda"], **keys})
    assert not autopar.load_executable(tmp_path / "job.apx").report()["warnings"]
    assert_same_training(model, actual, train(model, batches, program=job.program, optimizer=ADAMW))


def test_resident_weights_give_the_serial_result_under_amp(job):
    actual = train(job.model, BATCHES, program=job.program, **PAIR, **BF16)
    assert_as_exact_as_amp(job.model, actual, program=job.program)


def test_a_maximum_over_both_kinds_keeps_a_nan():
    model = Expression(
        lambda a, x: (a * (x * a).detach().amax(0).nan_to_num(7)).sum(), a=torch.ones(3)
    )
    batches = [{"x": torch.tensor([[1, torch.nan, 3], [torch.nan, 2, 5]])}]
    assert train(model, batches, **ONE_GPU).outputs[0]["loss"] == 19


def test_muon_gives_the_serial_result_up_to_its_rounding():
    model, batches = llama(), token_batches()
    rest = {"params": ["*embed*", "lm_head.*", "*norm.weight"], "type": "sgd"}
    optimizer = {"type": "muon", "lr": 0.02, "groups": [rest]}
    actual, serial = (train(model, batches, optimizer=optimizer, **x) for x in (ONE_GPU, {}))
    # Newton-Schulz runs in bf16.
    for name, start in model.state_dict().items():
        wanted = serial.state[name]
        assert (actual.state[name] - wanted).norm() <= 16 * 2**-8 * (wanted - start).norm(), name


def test_local_sgd_means_what_it_means_on_cpus(drifter):
    model, batches = Drifter(), make_batches(4)
    keys = {"program": drifter, "mesh": "dp=2", "communication": {"local_sgd": {"k_steps": 2}}}
    actual = train(model, batches, **keys, target=PAIR["target"])
    assert_same_training(model, actual, train(model, batches, **keys))


@pytest.mark.parametrize(
    "keys",
    [
        {"optimizer": ADAMW, "gradient_merge": {"k_steps": 2}},
        {"optimizer": {"type": "adafactor"}, "sharding": {"stage": 2}, **BF16},
        {"optimizer": {"type": "lamb"}, "amp": {"dtype": "f16", "init_loss_scaling": 1e6}},
    ],
    ids=["adamw", "adafactor", "lamb-f16"],
)
def test_replicas_never_drift(tmp_path, drifter, keys):
    """A checkpoint has one copy of the state, so loading it makes all replicas equal. If that
    changes no later bit, they were."""
    compiled, batches = autopar.compile(drifter, ONE_GPU | keys), make_batches(60)
    with autopar.Trainer(compiled, Drifter().state_dict()) as trainer:
        earlier = [trainer.step(batch) for batch in batches[:50]]
        trainer.save(tmp_path / "saved")
        expected = [trainer.step(batch) for batch in batches[50:]], trainer.state_dict()
    with autopar.Trainer(compiled, Drifter().state_dict()) as trainer:
        trainer.load(tmp_path / "saved")
        assert [trainer.step(batch) for batch in batches[50:]] == expected[0]
        assert_equal_states(trainer.state_dict(), expected[1])
    if "init_loss_scaling" in keys.get("amp", {}):
        assert {outputs["skipped"] for outputs in earlier} == {True, False}


def test_the_kinds_do_round_differently(drifter):
    """Otherwise the tests of the replicas would show nothing."""
    on_gpu, on_cpu = (
        train(Drifter(), make_batches(1), program=drifter, target=target).state["trace"]
        for target in ("cuda", "cpu")
    )
    assert not torch.equal(on_gpu, on_cpu)


def test_the_users_loop_runs_under_torchrun_and_cpus_need_no_cuda(job):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "3"]
    torchrun += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    script = Path(__file__).with_name("mixed_rank.py")
    result = job.launch([*torchrun, "--local-addr", "127.0.0.1", script, "cuda", "cpu", "cuda"])
    assert result.returncode == 0, result.stderr
    ranks = [json.loads((job.folder / f"{rank}.json").read_text()) for rank in range(3)]
    assert [rank["has_cuda"] for rank in ranks] == [True, False, True]
    assert ranks[0]["losses"] == ranks[1]["losses"] == ranks[2]["losses"]


def test_the_report_names_each_programs_target_and_reads_back(job):
    strategy = {"mesh": "dp=3", "target": ["CUDA", "cuda", "cpu"], "optimizer": ADAMW}
    compiled = autopar.compile(job.program, strategy)
    report = compiled.report()
    assert report["strategy"]["target"] == ["cuda", "cuda", "cpu"]
    targets = {rank: own["target"] for own in report["programs"] for rank in own["ranks"]}
    assert targets == {0: "cuda", 1: "cuda", 2: "cpu"}
    for own in report["programs"]:
        assert own["optimizer_bytes"] < 0.4 * 2 * own["parameter_bytes"]
    assert bytes(autopar.compile(job.program, report["strategy"])) == bytes(compiled)
    assert "rank 2 (cpu)" in str(autopar.explain(job.program, strategy))


def test_verify_says_what_did_not_run():
    verdict = autopar.verify(Drifter(), make_batches(1)[0], PAIR | {"optimizer": SGD})
    assert verdict.agrees
    assert "the GPU's code did not run" in verdict.message


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (["cuda", "cuda", "cpu"], {}, "2 GPU ranks, but a process drives at most one"),
        (ONE_GPU["target"], {"transport": "nccl"}, "'nccl' does not reach the executable's CPU"),
        (ONE_GPU["target"], {"gpu": 99}, "there is no GPU 99"),
    ],
)
def test_a_job_that_cannot_start_says_so(drifter, target, options, message):
    compiled = autopar.compile(drifter, {"mesh": "dp=3", "target": target})
    with pytest.raises(autopar.Error, match=message):
        autopar.Trainer(compiled, Drifter().state_dict(), **options)


def test_executables_that_place_the_kinds_differently_share_no_state(drifter):
    other = autopar.from_torch(Drifter(), {"x": torch.randn(4, 24)})
    shapes = [
        autopar.compile(drifter, PAIR),
        autopar.compile(other, PAIR | {"target": ["cpu", "cuda"]}),
    ]
    with pytest.raises(autopar.Error, match=r"the target is 'cuda' for the ranks \{0\} in the"):
        autopar.Trainer(shapes, Drifter().state_dict())
