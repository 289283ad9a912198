"""The processes of paddle.distributed.launch join."""

import contextlib
import importlib.util
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import autopar
import test_launchers
from gpu_doubles import BUILD
from test_launchers import BATCH, find_free_port, needs_gloo, start

files, folder = test_launchers.files, test_launchers.folder

pytestmark = [
    needs_gloo,
    pytest.mark.skipif(not importlib.util.find_spec("paddle"), reason="Paddle is not installed"),
]

SCRIPT = Path(__file__).with_name("paddle_launched_rank.py")
LAUNCH = [sys.executable, "-m", "paddle.distributed.launch", "--enable_gpu_log=false"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NO_PROXY": "*", "no_proxy": "*"}


def launch(folder, *nodes, **variables):
    """Starts a launcher with each list of arguments. Returns their statuses, and all logs."""
    environment = os.environ | LOOPBACK | {"AUTOPAR_TIMEOUT": "200"} | variables
    with contextlib.ExitStack() as stack:
        log, jobs = stack.enter_context((folder / "launchers").open("w")), []
        for number, arguments in enumerate(nodes):
            command = [*LAUNCH, f"--log_dir=node-{number}", *arguments]
            job = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
            jobs.append(stack.enter_context(job))
            stack.callback(job.terminate)
        # A rank that waits for its time-out fails the test.
        statuses = [job.wait(150) for job in jobs]
    logs = [*sorted(folder.glob("node-*/workerlog.*")), folder / "launchers"]
    return statuses, "\n".join(path.read_text() for path in logs)


def run(folder, *nodes, **variables):
    statuses, log = launch(folder, *nodes, **variables)
    assert not any(statuses), log
    return [json.loads(path.read_text()) for path in sorted(folder.glob("rank-*.json"))]


def find_two_free_ports():
    """Returns the first of two in a row."""
    while True:
        port = find_free_port()
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port + 1)):
            return port


def on_two_nodes(*command):
    """Each has one process, and a loopback address of its own."""
    common = ["--ips=127.0.0.2,127.0.0.3", f"--start_port={find_free_port()}"]
    return [[*common, f"--host=127.0.0.{n}", *command] for n in (2, 3)]


def compile_for_gpus(folder):
    strategy = {"mesh": "dp=2", "target": "cuda", "optimizer": {"type": "adamw", "lr": 0.01}}
    autopar.compile(autopar.load_program(folder / "model.mlir"), strategy).save(folder / "gpus.apx")


def train_on_threads(folder, steps):
    with start(folder) as trainer:
        return [trainer.step(BATCH) for _ in range(steps)]


def test_trainers_run_beside_paddles_own_group(folder):
    """With --ips, Paddle's store has the port of rank 0."""
    options = ["--ips=127.0.0.1", "--host=127.0.0.1", f"--start_port={find_two_free_ports()}"]
    reports = run(folder, [*options, "--nproc_per_node=2", SCRIPT, "beside_paddle"])
    outputs = train_on_threads(folder, 2)
    assert reports == [{"ranks": [n], "outputs": outputs[:1] + outputs, "total": 3} for n in (0, 1)]


def test_parallelize_takes_the_replicas_from_the_launcher(folder):
    (folder / "fleet.prototxt").write_text("hybrid_configs { dp_degree: -1 }")
    reports = run(folder, ["--host=127.0.0.1", "--nproc_per_node=2", SCRIPT, "own_loop"])
    weight = torch.ones(3, 4, dtype=torch.float64, requires_grad=True)
    bias = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    optimizer, losses = torch.optim.SGD([weight, bias], lr=0.1), []
    for _ in range(2):
        loss = torch.nn.functional.mse_loss(BATCH["x"] @ weight.T + bias, BATCH["y"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert reports == [{"ranks": [n], "losses": pytest.approx(losses, rel=1e-12)} for n in (0, 1)]
    assert "autopar: " in (folder / "node-0/workerlog.0").read_text()
    assert "autopar: " not in (folder / "node-0/workerlog.1").read_text()


def test_autopar_run_joins_on_two_nodes(folder):
    tool = [BUILD / "bin/autopar-run", "three.apx", "--weights", "weights.safetensors"]
    tool += ["--batches", "batch.safetensors", "--steps", "3", "--output"]
    common = [f"--master=127.0.0.1:{find_free_port()}", "--host=127.0.0.1", "--nnodes=2"]
    nodes = [[*common, f"--rank={n}", f"--nproc_per_node={n + 1}", *tool, "apart"] for n in (0, 1)]
    run(folder, *nodes)
    subprocess.run([*tool, "together"], cwd=folder, check=True)
    assert (folder / "apart").read_bytes() == (folder / "together").read_bytes()


def test_each_process_takes_the_gpu_that_it_is_given(folder, doubles):
    compile_for_gpus(folder)
    variables = doubles.environment(CUDA_VISIBLE_DEVICES="2,4,5,7")
    reports = run(folder, ["--host=127.0.0.1", "--gpus=7,4", SCRIPT, "on_gpus"], **variables)
    outputs = [pytest.approx(step, rel=1e-9) for step in train_on_threads(folder, 2)]
    assert reports == [{"outputs": outputs, "gpus": [ordinal]} for ordinal in (3, 1)]


@pytest.mark.parametrize(
    ("name", "how", "rank"),
    [
        ("job.apx", "killed", 1),
        ("gpus.apx", "killed", 0),
        ("gpus.apx", "killed", 1),
        ("gpus.apx", "raises", 1),
    ],
)
def test_a_failing_process_stops_the_other_node(folder, request, name, how, rank):
    """Rank 1 serves the store, through which GPUs learn of failures."""
    variables = {}
    if name == "gpus.apx":
        variables = request.getfixturevalue("doubles").environment()
        compile_for_gpus(folder)
    nodes = on_two_nodes(SCRIPT, "fail", name, how, str(rank))
    statuses, log = launch(folder, *nodes, **variables)
    assert all(statuses) and f"rank {rank} has left the job" in log
    assert ("cannot reach" in log) == ((name, how, rank) == ("gpus.apx", "killed", 1))


def set_variables(monkeypatch, rank, endpoints, **more):
    variables = {"PADDLE_TRAINER_ID": str(rank), "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints)}
    for name, value in (variables | {"PADDLE_TRAINERS_NUM": str(len(endpoints))} | more).items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("endpoints", "more", "message"),
    [
        (["a", "b", "c"], {}, "paddle.distributed.launch has started 3 processes"),
        (["a", "b"], {}, "has 'b', which is not HOST:PORT"),
        (["a"], {"PADDLE_TRAINERS_NUM": "2"}, "PADDLE_TRAINER_ENDPOINTS lists 1"),
        # The launcher's variables outrank those of the node, and the node's own do not.
        (["a"] * 3, {"OMPI_COMM_WORLD_SIZE": "2", "PADDLE_RANK_IN_NODE": "0"}, "launch has .* 3"),
        (["a"] * 2, {"OMPI_COMM_WORLD_SIZE": "3"}, "mpirun has started 3"),
    ],
)
def test_variables_that_do_not_fit_are_refused(files, monkeypatch, endpoints, more, message):
    set_variables(monkeypatch, 0, endpoints, **more)
    with pytest.raises(autopar.Error, match=message):
        start(files)


def test_a_store_that_cannot_be_served_or_reached_is_named(files, monkeypatch):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{taken.getsockname()[1]}"
        for rank, message in enumerate(
            ["cannot reach rank 1's store", "cannot serve the job's store"]
        ):
            set_variables(monkeypatch, rank, [place] * 2)
            with pytest.raises(autopar.Error, match=f"{message} at {place}"):
                start(files, timeout=0.2)
