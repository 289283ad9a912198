"""With no transport given, the processes of mpirun and torchrun join."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch

import autopar
from gpu_doubles import BUILD
from models import Regression, regression_batches
from test_mpi import LOOPBACK
from training import assert_equal_states

MODEL = Regression()
BATCH = regression_batches()[0]
RANK = [sys.executable, Path(__file__).with_name("launched_rank.py")]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--rdzv-backend=c10d"]
TORCHRUN += ["--local-addr=127.0.0.1"]
PAIR = [*TORCHRUN, "--rdzv-endpoint=127.0.0.1:0", "--nproc-per-node=2"]
TORCHRUN_VARIABLES = {"RANK": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}

needs_mpi = pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
needs_gloo = pytest.mark.skipif(
    not (BUILD / "lib/libautopar_gloo.so").exists(), reason="the build has no Gloo transport"
)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, program = tmp_path_factory.mktemp("files"), autopar.from_torch(MODEL, BATCH)
    program.save(folder / "model.mlir")
    for name, ranks in (("job", 2), ("three", 3)):
        strategy = {"mesh": f"dp={ranks}", "optimizer": {"type": "adamw", "lr": 0.01}}
        autopar.compile(program, strategy).save(folder / f"{name}.apx")
    safetensors.torch.save_file(MODEL.state_dict(), folder / "weights.safetensors")
    safetensors.torch.save_file(BATCH, folder / "batch.safetensors")
    return folder


@pytest.fixture
def folder(files, tmp_path):
    return Path(shutil.copytree(files, tmp_path / "job"))


def start(folder, **options):
    compiled = autopar.load_executable(folder / "job.apx")
    return autopar.Trainer(compiled, folder / "weights.safetensors", **options)


def run_at_once(folder, *commands):
    """Returns the output of all."""
    environment = os.environ | LOOPBACK | {"GLOO_SOCKET_IFNAME": "lo", "AUTOPAR_TIMEOUT": "120"}
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        jobs = []
        for command in commands:
            job = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
            jobs.append(stack.enter_context(job))
            # Unlike a kill, this lets a launcher end its ranks.
            stack.callback(job.terminate)
        statuses = [job.wait(300) for job in jobs]
    assert not any(statuses), (folder / "log").read_text()
    return (folder / "log").read_text()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def by_hand():
    """As a cluster's own scripts start `torch.distributed`, with no launcher to serve the store."""
    common = ["env", "WORLD_SIZE=2", "MASTER_ADDR=127.0.0.1", f"MASTER_PORT={find_free_port()}"]
    return [[*common, f"RANK={rank}"] for rank in range(2)]


@pytest.mark.parametrize(
    "launchers",
    [
        pytest.param(lambda: [["mpirun", "--oversubscribe", "-n", "2"]], marks=needs_mpi),
        pytest.param(by_hand, marks=needs_gloo),
    ],
    ids=["mpirun", "torchrun's variables"],
)
def test_as_many_processes_as_ranks_are_one_job(folder, launchers):
    run_at_once(folder, *([*launcher, *RANK, "train"] for launcher in launchers()))
    reports = [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(2)]
    with start(folder) as trainer:
        outputs = [trainer.step(BATCH) for _ in range(3)]
        state = trainer.state_dict()
        outputs += [trainer.step(BATCH) for _ in range(3)][::2]
        assert_equal_states(safetensors.torch.load_file(folder / "after.safetensors"), state)
        trainer.load(folder / "saved")
        assert_equal_states(trainer.state_dict(), state)
    for report in reports:
        assert report["outputs"] == outputs
        assert 'transport="threads"' in report["other_size"]
        assert (report["alone"], report["verified"], report["child"]) == ([0, 1, 2], True, 7)
        assert all("different batches: input 'y'" in message for message in report["own_batch"])
        assert "rank 0 calls save, but rank 1 calls load" in report["other_call"]
    assert reports[0]["notes"][0].startswith("autopar: step ")


@needs_gloo
def test_autopar_run_joins_under_torchrun(folder):
    tool = [BUILD / "bin/autopar-run", "job.apx", "--weights", "weights.safetensors"]
    tool += ["--batches", "batch.safetensors", "--steps", "3"]
    assert run_at_once(folder, [*PAIR, *tool, "--output", "apart"]).count("step 3") == 1
    run_at_once(folder, [*tool, "--output", "together"])
    assert (folder / "apart").read_bytes() == (folder / "together").read_bytes()


@needs_gloo
def test_a_job_on_two_nodes_resumes_when_torchrun_restarts_it(folder):
    node = [*TORCHRUN, f"--rdzv-endpoint=127.0.0.1:{find_free_port()}", "--nnodes=2"]
    node += ["--max-restarts=1"]
    run_at_once(folder, *([*node, f"--rdzv-conf=is_host={n}", *RANK, "restart"] for n in (1, 0)))
    with start(folder) as trainer:
        second = [trainer.step(BATCH) for _ in range(2)][-1]
    for rank in range(2):
        assert json.loads((folder / f"restarted-{rank}.json").read_text()) == second


@pytest.mark.parametrize(
    "variables",
    [
        {"OMPI_COMM_WORLD_SIZE": "1"},
        {"SLURM_STEP_NUM_TASKS": "1", "SLURM_NTASKS": "4"},
        {"SLURM_NTASKS": "2"},
        TORCHRUN_VARIABLES | {"RANK": "0", "WORLD_SIZE": "1", "SLURM_STEP_NUM_TASKS": "2"},
    ],
)
def test_one_process_runs_all_ranks(files, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with start(files) as trainer:
        assert trainer.ranks == [0, 1]


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"OMPI_COMM_WORLD_SIZE": "3"}, "mpirun has started 3 processes"),
        ({"PMI_SIZE": "4"}, "has started 4 processes"),
        ({"SLURM_STEP_NUM_TASKS": "3"}, "srun has started 3 processes"),
        ({"SLURM_STEP_NUM_TASKS": "2"}, "--mpi=pmix"),
        (TORCHRUN_VARIABLES | {"WORLD_SIZE": "4"}, "torchrun has started 4 processes"),
    ],
)
def test_any_other_count_is_refused(files, monkeypatch, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(autopar.Error, match=message + '.*transport="threads"'):
        start(files)
    with start(files, transport="threads") as trainer:
        assert trainer.ranks == [0, 1]


def test_gloo_needs_torchrun(files):
    with pytest.raises(autopar.Error, match="'gloo' needs torchrun"):
        start(files, transport="gloo")
