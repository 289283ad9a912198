"""The folder that scripts/gpu-kit writes, moved elsewhere and run on the doubles."""

import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

from gpu_doubles import BUILD

SCRIPT = Path(__file__).parents[2] / "scripts/gpu-kit"


@pytest.fixture(scope="module")
def kit(tmp_path_factory, doubles):
    folder = tmp_path_factory.mktemp("kit")
    subprocess.run([SCRIPT, "written here"], cwd=folder, check=True)
    return (folder / "written here").rename(folder / "moved")


def run(kit, doubles, *command, **more):
    environment = doubles.environment(AUTOPAR_DUMP_KERNELS=str(kit / "kernels"), **more)
    if command[0] != "run":
        environment["AUTOPAR_LIBRARY_DIR"] = str(BUILD / "lib")
    return subprocess.run(
        [sys.executable, *command], cwd=kit, env=environment, capture_output=True, text=True
    )


def test_it_holds_the_kernels_and_needs_no_compiler_or_mpi(kit):
    assert list(kit.glob("kernels/*.ptx"))
    assert (kit / "examples/gpt2-124m.apx").is_file()
    for name in ("LLVM", "MLIR", "mpi", "compiler"):
        assert not list(kit.glob(f"lib/*{name}*"))


def test_its_checks_pass(kit, doubles):
    parts = ["tests", "tool", "f16", "zero-3"]
    result = run(kit, doubles, "run", "--only", *parts, AUTOPAR_TIMEOUT="2")
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("\nok ") == len(parts)


def test_a_wrong_result_fails_it(kit, doubles):
    # The first matmul reports success and computes nothing.
    result = run(kit, doubles, "run", "--only", "f32", AUTOPAR_DOUBLE_INJECT="cublasLtMatmul:1:0")
    assert result.returncode == 1
    assert "FAILED f32" in result.stdout


def test_its_timed_loops_train_alike(kit, doubles):
    results = [run(kit, doubles, "worker.py", "time", "f32", name) for name in ("autopar", "eager")]
    own, peer = (json.loads(result.stdout)["loss"] for result in results)
    assert own == pytest.approx(peer, rel=0.02)
    assert own < math.log(203) - 0.05


def test_a_folder_in_use_is_left_alone(tmp_path, doubles):
    (tmp_path / "mine").touch()
    result = subprocess.run([SCRIPT, tmp_path], capture_output=True, text=True)
    assert "is not an empty folder" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
