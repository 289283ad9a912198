"""Full training runs through the GPU device and the NCCL transport, on the doubles."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch.utils.checkpoint import checkpoint

import autopar
from gpu_doubles import BUILD
from models import MEGATRON, Expression, gpt2, llama, token_batches
from test_mpi import LOOPBACK
from training import SGD, History, assert_equal_states, assert_same_training, train

pytestmark = pytest.mark.usefixtures("doubles")
needs_mpi = pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")

ADAMW = {"type": "adamw", "lr": 0.01, "eps": 1e-3, "clip_norm": 1.0}
BATCHES = token_batches(steps=4)
BF16 = {"amp": {"dtype": "bf16", "level": "O2"}}
STRATEGIES = {
    "dp": {"mesh": "dp=2", "communication": {"nccl_comm_num": 2, "bucket_bytes": 9000}},
    "tp": {"mesh": "tp=3", "layouts": MEGATRON["gpt2"], "sequence_parallel": True},
    "pp": {"mesh": "pp=2", "micro_batches": 3},
    "zero-3": {"mesh": "dp=3", "sharding": {"stage": 3}},
    "ring": {"mesh": "sep=2", "context_parallel": "ring"},
    "heads": {"mesh": "sep=3", "context_parallel": "heads", "sharding": {"stage": 1}},
    "dp-pp-tp": {"mesh": "dp=2,pp=2,tp=2", "layouts": MEGATRON["gpt2"], "micro_batches": 2},
}


class Job:
    """A model's files, for autopar-run or a script."""

    def __init__(self, folder, model, doubles, batches=BATCHES, program=None):
        self.folder, self.model, self.doubles = folder, model, doubles
        self.program = program or autopar.from_torch(model, batches[0])
        weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        safetensors.torch.save_file(weights, folder / "weights.safetensors")
        stacked = {name: torch.stack([batch[name] for batch in batches]) for name in batches[0]}
        safetensors.torch.save_file(stacked, folder / "batches.safetensors")

    def compile(self, strategy):
        compiled = autopar.compile(self.program, {"target": "cuda", **strategy})
        compiled.save(self.folder / "job.apx")
        return compiled.report()["world_size"]

    def launch(self, command, **environment):
        return subprocess.run(
            command,
            cwd=self.folder,
            env=self.doubles.environment(**LOOPBACK, AUTOPAR_POISON="1", AUTOPAR_TIMEOUT="120")
            | environment,
            capture_output=True,
            text=True,
            check=False,
        )

    def run(self, ranks, *options, **environment):
        launcher = ["mpirun", "--oversubscribe", "-n", str(ranks)] if ranks > 1 else []
        command = [*launcher, BUILD / "bin/autopar-run", "job.apx", "--format", "json", *options]
        command += ["--weights", "weights.safetensors", "--batches", "batches.safetensors"]
        return self.launch([*command, "--output", "after.safetensors"], **environment)

    def read(self, result):
        assert result.returncode == 0, result.stderr
        lines = [json.loads(line) for line in result.stdout.splitlines()]
        state = safetensors.torch.load_file(self.folder / "after.safetensors")
        if "transformer.wte.weight" in state:
            state.setdefault("lm_head.weight", state["transformer.wte.weight"])
        return History([line["outputs"] for line in lines if "outputs" in line], state)

    def train(self, strategy, **environment):
        return self.read(self.run(self.compile(strategy), **environment))

    def train_serially(self, **strategy):
        return train(self.model, BATCHES, program=self.program, **strategy)

    def assert_serial_result(self, strategy, seed):
        actual = self.train({"optimizer": ADAMW, **strategy}, AUTOPAR_DOUBLE_SEED=str(seed))
        assert_same_training(self.model, actual, self.train_serially(optimizer=ADAMW))


def assert_as_exact_as_amp(model, actual, batches=BATCHES, program=None):
    """The error against serial f32 is at most twice that of the CPU's serial run under AMP."""
    program = program or autopar.from_torch(model, batches[0])
    exact, rounded = (train(model, batches, program=program, **amp) for amp in ({}, BF16))

    def distance(history):
        return sum((history.state[k] - v).square().sum() for k, v in exact.state.items()).sqrt()

    assert distance(actual) < 2 * distance(rounded)
    assert distance(rounded) < 0.05 * distance(History([], model.state_dict()))
    for got, wanted in zip(actual.outputs, exact.outputs, strict=True):
        assert got["loss"] == pytest.approx(wanted["loss"], rel=5e-3)


@pytest.fixture(scope="module")
def job(tmp_path_factory, doubles):
    return Job(tmp_path_factory.mktemp("gpus"), gpt2(dropout=0.1), doubles)


@pytest.mark.parametrize("model", [gpt2, llama])
def test_one_gpu_trains_like_the_cpu(model):
    model, batches = model(), token_batches(masked=True)
    on_gpu, on_cpu = (train(model, batches, optimizer=ADAMW, target=t) for t in ("cuda", "cpu"))
    assert_same_training(model, on_gpu, on_cpu)


@pytest.mark.parametrize(
    "strategy",
    [
        {"optimizer": {"type": "lamb", "lr": 0.01, "eps": 1e-3}, "micro_batches": 2},
        {"gradient_merge": {"k_steps": 2}, "recompute": {"modules": ["transformer.h.*"]}},
    ],
    ids=["lamb", "merge"],
)
def test_options_mean_the_same_on_a_gpu(job, strategy):
    on_gpu = job.train_serially(target="cuda", **strategy)
    assert_same_training(job.model, on_gpu, job.train_serially(**strategy))


@needs_mpi
@pytest.mark.parametrize("name", STRATEGIES)
def test_gpus_give_the_serial_result(job, name):
    job.assert_serial_result(STRATEGIES[name], seed=list(STRATEGIES).index(name))


@needs_mpi
def test_a_recomputed_maximum_over_the_batch_is_reduced_as_floats(tmp_path, doubles):
    def scaled(w, x):
        return (x @ w / (x @ w).abs().amax(0)).sin().square().mean()

    torch.manual_seed(0)
    model = Expression(
        lambda w, x: checkpoint(scaled, w, x, use_reentrant=False), w=torch.randn(6, 6)
    )
    batches = [{"x": torch.randn(4, 6)} for _ in range(2)]
    actual = Job(tmp_path, model, doubles, batches).train({"optimizer": SGD, "mesh": "dp=2"})
    assert_same_training(model, actual, train(model, batches))


@needs_mpi
@pytest.mark.parametrize("name", ["dp", "tp", "pp", "zero-3", "ring"])
def test_gpus_give_the_serial_result_under_amp(job, name):
    actual = job.train({"optimizer": SGD, **STRATEGIES[name], **BF16})
    assert_as_exact_as_amp(job.model, actual, program=job.program)


@needs_mpi
def test_compression_picks_what_it_picks_on_the_cpu(job):
    strategy = {
        "mesh": "dp=2",
        "optimizer": {"type": "sgd", "lr": 0.1, "momentum": 0.9},
        "communication": {"dgc": {"sparsity": [0.9]}},
    }
    torch.manual_seed(0)
    model = Expression(lambda a, x: (x @ a).sin().sum(), a=torch.randn(130, 140))
    batches = [{"x": torch.randn(4, 130) / 9} for _ in range(3)]
    folder = job.folder / "dgc"
    folder.mkdir()
    actual = Job(folder, model, job.doubles, batches).train(strategy)
    assert_same_training(model, actual, train(model, batches, **strategy))


@needs_mpi
def test_a_split_maximum_and_minimum_keep_a_nan(job):
    """Three ranks share two samples, so one has an empty shard."""

    def extremes(a, x):
        y = (x * a).detach()
        largest, least = y.amax(0), y.amin(0)
        return (a * (largest.nan_to_num(7) + least.nan_to_num(70))).sum()

    model = Expression(extremes, a=torch.ones(3))
    batches = [{"x": torch.tensor([[1, torch.nan, 3], [torch.nan, 2, 5]])}]
    folder = job.folder / "nan"
    folder.mkdir()
    actual = Job(folder, model, job.doubles, batches).train({"mesh": "dp=3", "optimizer": SGD})
    assert actual.outputs[0]["loss"] == model(**batches[0]).item() == 162


@needs_mpi
def test_gpus_resume_bit_for_bit(job):
    uninterrupted = job.train({"optimizer": ADAMW, **STRATEGIES["zero-3"]})
    job.read(job.run(3, "--checkpoints", "saved", "--steps", "2"))
    resumed = job.read(
        job.run(3, "--checkpoints", "saved", "--trace", "t.json", "--trace-skip", "0")
    )
    assert len(resumed.outputs) == 2
    assert_equal_states(resumed.state, uninterrupted.state)


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=needs_mpi)])
def test_the_users_loop_runs_on_gpus(job, ranks):
    launcher = ["mpirun", "--oversubscribe", "-n", str(ranks)] if ranks > 1 else []
    script = Path(__file__).with_name("gpu_loop_rank.py")
    result = job.launch([*launcher, sys.executable, script, str(ranks)])
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("3 shapes agree") == ranks


def test_torchrun_starts_the_ranks(job):
    """In Python NCCL keeps no order among communicators, and a pipeline has several."""
    job.compile({"optimizer": ADAMW, **STRATEGIES["pp"]})
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    script = Path(__file__).with_name("torchrun_rank.py")
    result = job.launch([*torchrun, "--local-addr", "127.0.0.1", script])
    assert_same_training(job.model, job.read(result), job.train_serially(optimizer=ADAMW))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"AUTOPAR_DOUBLE_DRIVER": "12040"}, "driver is too old: it supports CUDA 12.4"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "driver finds none; CUDA_VISIBLE_DEVICES is ''"),
        ({"AUTOPAR_DOUBLE_MEMORY": "1000"}, "not enough memory: the rank needs"),
        ({"AUTOPAR_DOUBLE_SM": "75"}, "sm_80"),
    ],
)
def test_a_node_that_cannot_run_it_says_so_before_the_first_step(job, setting, message):
    result = job.run(job.compile({"optimizer": SGD}), **setting)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


@pytest.mark.skipif(Path("/proc/driver/nvidia").exists(), reason="this machine has a driver")
def test_a_node_without_a_driver_says_so(job):
    result = job.run(job.compile({"optimizer": SGD}), LD_LIBRARY_PATH="")
    assert result.returncode == 1
    assert "the executable is for GPUs, which need NVIDIA's driver" in result.stderr


@needs_mpi
@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"CUDA_VISIBLE_DEVICES": "3"}, "too few GPUs: rank 1 is one of 2 ranks that share 1 GPU"),
        ({"AUTOPAR_DOUBLE_INJECT": "ncclGetVersion:1:21805"}, "NCCL is too old: it is 2.18"),
    ],
)
def test_a_job_that_cannot_start_says_so(job, setting, message):
    result = job.run(job.compile({"optimizer": SGD, "mesh": "dp=2"}), **setting)
    assert result.returncode != 0
    assert message in result.stderr


def bf16_attention():
    def attend(a, x):
        heads = (x * a).bfloat16()
        return torch.nn.functional.scaled_dot_product_attention(heads, heads, heads).float().sum()

    return Expression(attend, a=torch.ones(8))


def test_a_cudnn_that_is_wrong_is_found_and_not_used(tmp_path, doubles):
    model = bf16_attention()
    job = Job(tmp_path, model, doubles, [{"x": torch.randn(1, 2, 16, 8)}])
    expected = job.train({"optimizer": SGD})
    # Its first run reports success and computes nothing.
    result = job.run(1, AUTOPAR_DOUBLE_INJECT="cudnnBackendExecute:1:0")
    assert "runs blockwise, which is slower: cuDNN gets the output wrong" in result.stderr
    torch.testing.assert_close(job.read(result).state, expected.state, rtol=2e-2, atol=0)


def test_the_memory_of_blockwise_attention_is_taken_only_if_cudnn_fails(tmp_path, doubles):
    model = bf16_attention()
    job = Job(tmp_path, model, doubles, [{"x": torch.randn(16, 64, 256, 8)}])
    job.compile({"optimizer": SGD})
    # The scores of all heads take 256 MiB.
    assert (
        autopar.load_executable(tmp_path / "job.apx").report()["programs"][0]["peak_bytes"]
        < 200 << 20
    )
    result = job.run(
        1, AUTOPAR_DOUBLE_INJECT="cudnnGetVersion:1:90100", AUTOPAR_DOUBLE_MEMORY=str(250 << 20)
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert "attention must run blockwise (cuDNN is older than 9.10.2), which takes" in result.stderr
    assert "MiB beyond the plan" in result.stderr


@needs_mpi
@pytest.mark.parametrize("context", ["gather", "heads", "ring"])
def test_context_parallelism_stays_in_cudnn(tmp_path, doubles, context):
    model = llama(layers=1, head_dim=8, use_cache=False)
    positions = torch.tensor([0, 1, 2, 3, 4, 0, 1, 2, 0, 0, 1, 2]).repeat(5, 1)
    batches = [batch | {"position_ids": positions} for batch in token_batches(steps=2, length=12)]
    job = Job(tmp_path, model, doubles, batches)
    ranks = job.compile({"optimizer": SGD, "mesh": "sep=2", "context_parallel": context, **BF16})
    [program] = autopar.load_executable(tmp_path / "job.apx").report()["programs"]
    assert {entry["kernel"] for entry in program["attention"]} == {"fused"}
    result = job.run(ranks)
    assert "blockwise" not in result.stderr
    assert_as_exact_as_amp(model, job.read(result), batches)


def test_matmuls_add_up_the_gradients_of_micro_batches_under_amp():
    model = llama(layers=1)
    assert_as_exact_as_amp(model, train(model, BATCHES, target="cuda", micro_batches=3, **BF16))


@needs_mpi
@pytest.mark.parametrize(
    ("nodes", "visible", "message"),
    [
        ([{"0": [5], "1": [2]}], "2,5", None),
        ([{"0": [5], "1": [2]}], "0,5", "the mapping gives it GPU 2, which CUDA_VISIBLE_DEVICES"),
        ([{"0": [0], "1": [8]}], None, "there is no GPU 8"),
        ([{"0": [0]}, {"1": [0]}], None, "has ranks 0 and 1 on different nodes"),
        ([{"0": [0]}], None, "the mesh has 2 ranks, but the mapping has 1"),
    ],
)
def test_a_mapping_gives_the_ranks_their_gpus(job, nodes, visible, message):
    (job.folder / "mapping.json").write_text(json.dumps([{"ranks": own} for own in nodes]))
    setting = {"CUDA_VISIBLE_DEVICES": visible} if visible else {}
    ranks = job.compile({"optimizer": SGD, "mesh": "dp=2"})
    result = job.run(ranks, "--mapping", "mapping.json", "--steps", "1", **setting)
    assert message in result.stderr if message else len(job.read(result).outputs) == 1
