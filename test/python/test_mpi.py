"""Real MPI jobs: training as on threads, ranks that die or stall, and two hosts."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch

import autopar
from models import MEGATRON, gpt2, token_batches
from training import SGD, assert_equal_states

pytestmark = pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")

SETTINGS = Path(__file__).parents[1] / "loopback.env"
LOOPBACK = dict(line.split("=") for line in SETTINGS.read_text().split())
ADAMW = {"type": "adamw", "lr": 0.01, "clip_norm": 1.0}
STRATEGIES = [
    {"mesh": "dp=2,tp=2", "layouts": MEGATRON["gpt2"], "optimizer": ADAMW},
    {"mesh": "dp=4", "sharding": {"stage": 3}, "optimizer": ADAMW},
    {"mesh": "dp=2,pp=2", "micro_batches": 3, "optimizer": ADAMW},
    {
        "mesh": "sep=4",
        "context_parallel": "ring",
        "sharding": {"stage": 1},
        "amp": {"level": "O2", "resident_weights": True},
        "optimizer": ADAMW,
    },
]
BATCH = {name: tensor.clone() for name, tensor in token_batches()[0].items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("job"), gpt2(dropout=0.1)
    program = autopar.from_torch(model, BATCH)
    program.save(folder / "model.mlir")
    autopar.compile(program, {"mesh": "dp=2", "optimizer": SGD}).save(folder / "pair.apx")
    (folder / "strategies.json").write_text(json.dumps(STRATEGIES))
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    safetensors.torch.save_file(weights, folder / "weights.safetensors")
    safetensors.torch.save_file(BATCH, folder / "batch.safetensors")
    return folder


@pytest.fixture(autouse=True)
def one_thread_a_rank(monkeypatch):
    """Results are the same bit for bit only with the same number of threads."""
    monkeypatch.setenv("AUTOPAR_THREADS", "1")


def launch(folder, scenario, *options, prefix=(), **environment):
    script = Path(__file__).with_name("mpi_rank.py")
    command = [*prefix, "mpirun", "--oversubscribe", *options, sys.executable, script]
    with subprocess.Popen(
        [*command, scenario, folder],
        env=os.environ | LOOPBACK | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output, _ = job.communicate(timeout=300)
        finally:
            # Unlike a kill, this lets mpirun end its ranks.
            job.terminate()
    return job.returncode, output


def test_processes_train_bit_for_bit_like_threads(folder):
    program = autopar.load_program(folder / "model.mlir")
    executables = [autopar.compile(program, strategy) for strategy in STRATEGIES]
    for index, compiled in enumerate(executables):
        compiled.save(folder / f"{index}.apx")
    status, output = launch(folder, "train", "-n", "4")
    assert status == 0, output
    reports = [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(4)]
    for (bad_batch, bad_size), _ in reports:
        assert "labels" in bad_batch
        assert "the mesh has 2 ranks, but the MPI job has 4" in bad_size
    assert reports[0][0][0].startswith("rank 2: ")

    for index, compiled in enumerate(executables):
        with autopar.Trainer(compiled, folder / "weights.safetensors") as trainer:
            assert trainer.ranks == [0, 1, 2, 3]
            expected, state = [trainer.step(BATCH) for _ in range(3)], trainer.state_dict()
        for rank, (_, outputs) in enumerate(reports):
            assert [step[index] for step in outputs] == expected
            path = folder / f"state-{index}-{rank}.safetensors"
            assert_equal_states(safetensors.torch.load_file(path), state)


@pytest.mark.parametrize(
    ("fate", "message"),
    [
        ("SIGKILL", "signal 9"),
        ("exception", "the data has run out"),
        ("SIGSTOP", "time-out: rank 0 waited 5 s for rank 1 in agreeing on the next call"),
        ("late SIGSTOP", "time-out: waited 5 s for the other ranks in MPI_Finalize"),
    ],
)
def test_a_dead_or_stalled_rank_ends_the_job(folder, fate, message):
    status, output = launch(folder, fate, "-n", "2")
    assert status != 0
    assert message in output


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "5"])
def test_a_bad_timeout_is_refused(folder, timeout):
    compiled = autopar.load_executable(folder / "pair.apx")
    with pytest.raises(autopar.Error, match="timeout must be a positive number of seconds"):
        autopar.Trainer(compiled, folder / "weights.safetensors", timeout=timeout)


@pytest.fixture
def hosts():
    """The names of two network namespaces, at 10.0.0.1 and 10.0.0.2, that reach only each other."""

    def ip(*arguments):
        subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True)

    names = [f"autopar-{os.getpid()}-{side}" for side in "ab"]
    with contextlib.ExitStack() as cleanup:
        try:
            for name in names:
                ip("netns", "add", name)
                cleanup.callback(ip, "netns", "delete", name)
            peer = ("peer", "name", "wire", "netns", names[1])
            ip("-n", names[0], "link", "add", "name", "wire", "type", "veth", *peer)
            for number, name in enumerate(names, 1):
                ip("-n", name, "address", "add", f"10.0.0.{number}/24", "dev", "wire")
                ip("-n", name, "link", "set", "wire", "up")
                ip("-n", name, "link", "set", "lo", "up")
            ip("netns", "exec", names[1], "unshare", "--uts", "hostname", "second")
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"no network namespaces here: {getattr(error, 'stderr', error)}")
        yield names


def test_two_hosts_over_tcp(folder, hosts):
    # It stands in for ssh, and so gets the host's address and a command line.
    agent = folder / "agent"
    agent.write_text(
        "#!/bin/sh\nshift\n"
        f'exec ip netns exec {hosts[1]} unshare --uts sh -c "hostname second; $*"\n'
    )
    agent.chmod(0o755)
    status, output = launch(
        folder,
        "healthy",
        *("-n", "2", "--host", "10.0.0.1,10.0.0.2"),
        prefix=("ip", "netns", "exec", hosts[0]),
        OMPI_MCA_plm_rsh_agent=str(agent),
        OMPI_MCA_btl="self,tcp",
        OMPI_MCA_btl_tcp_if_include="wire",
        OMPI_MCA_oob_tcp_if_include="wire",
    )
    assert status == 0, output
    compiled = autopar.load_executable(folder / "pair.apx")
    with autopar.Trainer(compiled, folder / "weights.safetensors") as trainer:
        loss = [trainer.step(BATCH)["loss"] for _ in range(2)][-1]
    assert output.count(f"loss {loss!r} on ") == 2
    assert output.count(" on second") == 1
