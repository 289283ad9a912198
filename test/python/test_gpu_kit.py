"""The folder that scripts/gpu-kit writes, moved elsewhere and run on the doubles."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpu_doubles import BUILD

SCRIPT = Path(__file__).parents[2] / "scripts/gpu-kit"


@pytest.fixture(scope="module")
def kit(tmp_path_factory, doubles):
    folder = tmp_path_factory.mktemp("kit")
    subprocess.run([SCRIPT, "written here", "sm_90"], cwd=folder, check=True)
    subprocess.run(["tar", "-xf", "written here/kernels.tar.gz"], cwd=folder, check=True)
    return (folder / "written here").rename(folder / "moved")


@pytest.fixture
def python(kit, doubles):
    def python(*command, folder=kit, **more):
        environment = doubles.environment(AUTOPAR_DUMP_KERNELS=str(kit.parent / "kernels"), **more)
        if command[0] != "run":
            environment["AUTOPAR_LIBRARY_DIR"] = str(BUILD / "lib")
        return subprocess.run(
            [sys.executable, *command], cwd=folder, env=environment, capture_output=True, text=True
        )

    return python


@pytest.fixture
def run(python, tmp_path):
    def run(*options, status=0, **more):
        """Returns what it printed, and the records of its results by name."""
        result = python("run", "--out", tmp_path / "out", *options, **more)
        assert result.returncode == status, result.stdout + result.stderr
        assert (tmp_path / "out/report.txt").read_text() == result.stdout
        records = map(json.loads, (tmp_path / "out/results.jsonl").read_text().splitlines())
        return result.stdout, {record["name"]: record for record in records}

    return run


def statuses(records):
    return {name: record["status"] for name, record in records.items() if name != "machine"}


def test_it_needs_no_compiler_or_mpi_and_has_room_for_a_second_architecture(kit):
    for name in ("LLVM", "MLIR", "mpi", "compiler"):
        assert not list(kit.glob(f"lib/*{name}*"))
    compiled = [kit / "kernels.tar.gz", *kit.glob("examples/*.apx.gz")]
    assert kit / "examples/llama-1b.sm_90.apx.gz" in compiled
    assert sum(path.stat().st_size for path in [*kit.rglob("*"), *compiled]) < 50 << 20


def test_its_steps_keep_to_their_times(python):
    listing = python("run", "--list").stdout
    steps = [int(x) for x in re.findall(r"^\S+ +(\d+) s(?!  =)", listing, re.MULTILINE)]
    # Each run first examines the machine, for a minute at most.
    assert max(steps) + 60 < 10 * 60
    assert sum(steps) + 60 < 40 * 60
    names = {"tests", "tool", "f32", "bf16", "f16", "dp", "tp", "pp", "zero-3", "experts", "ep"}
    assert names | {"speed"} <= set(listing.split())


# A process for each check would take twice as long.
EVERY_CHECK = """
import os, unittest.mock, check, contents
for name, entry in contents.read()["checks"].items():
    if entry["gpus"] == 1 and entry["step"] != "full-size":
        with unittest.mock.patch.dict(os.environ, entry["environment"]):
            print(name, check.main(name, contents.choose_executable(entry, 90)))
"""


def test_every_check_for_one_gpu_passes(kit, python):
    libraries = f"{BUILD / 'doubles'}:{kit / 'lib'}"
    result = python("-c", EVERY_CHECK, AUTOPAR_POISON="1", LD_LIBRARY_PATH=libraries)
    assert (result.returncode, result.stderr) == (0, "")
    verdicts = dict(re.findall(r"^(\S+) (\d)$", result.stdout, re.MULTILINE))
    assert len(verdicts) > 40
    assert set(verdicts.values()) == {"0"}, result.stdout


def test_its_checks_have_each_kind_of_mask_in_cudnn(python):
    code = """
import contents, files, json
for entry in contents.read()["checks"].values():
    if entry["step"] == "attention":
        [program] = files.load(contents.choose_executable(entry, 90)).report()["programs"]
        print(json.dumps(program["attention"][0]))
"""
    found = [json.loads(line) for line in python("-c", code).stdout.splitlines()]
    assert {each["kernel"] for each in found} == {"fused"}
    terms = {term for each in found for term in each["mask"]}
    assert terms == {"causal", "window", "key_padding", "same_document", "other"}


def test_it_runs_on_two_gpus_and_says_which(run):
    _, records = run("--only", "zero-3", "tool", "--under", "env A=1")
    assert statuses(records) == {"tool": "ok", "zero-3": "ok"}
    assert records["machine"]["gpus"][0] == {"name": "Test double sm_90", "capability": 90}
    assert records["machine"]["versions"]["cuBLASLt"] == 130400


def test_what_the_machine_cannot_run_is_skipped(run):
    options = ["--only", "tests", "dp", "bf16", "--jobs", "2"]
    _, records = run(*options, AUTOPAR_DOUBLE_DEVICES="1", AUTOPAR_DOUBLE_SM="80")
    assert records["dp"]["summary"] == "it needs 2 GPUs"
    assert records["bf16"]["summary"] == "the kit does not have it for sm_80"
    assert records["NcclTransport.TwoRanksGetWhatThreadsGet"]["status"] == "skipped"
    assert records["GpuDevice.AReplayedStepSeesEachNewBatch"]["status"] == "ok"


def test_a_wrong_result_names_its_step_and_tensor_and_the_part_at_fault(run):
    # One launch of a graph reports success and computes nothing.
    text, records = run("--only", "embedding", status=1, AUTOPAR_DOUBLE_INJECT="cuGraphLaunch:2:0")
    assert statuses(records) == {"embedding": "FAILED"}
    assert "; step 2: " in records["embedding"]["summary"]
    assert re.search(r"wide.weight \[203, 136\] is off by .*; element \[\d+, \d+\] moved by", text)
    assert "embedding with AUTOPAR_CUDA_GRAPHS=0 passes" in text
    assert "embedding with AUTOPAR_CUDNN=0 fails too" in text


FAULTY_TESTS = """#!/bin/sh
case $1 in
--gtest_list_tests) printf 'A.\\n  Hangs\\n  Crashes\\n  Passes\\n' ;;
*Hangs) trap '' TERM; sleep 60 ;;
*Crashes) kill -SEGV $$ ;;
esac
"""


def test_a_test_that_hangs_or_crashes_hides_no_other(kit, run, tmp_path):
    folder = tmp_path / "faulty"
    shutil.copytree(kit, folder, ignore=shutil.ignore_patterns("*.gz", "lib"))
    (folder / "bin/gpu-tests").write_text(FAULTY_TESTS)
    machine = {"gpus": [{"name": "none", "capability": 90}], "versions": {}, "cores": 1}
    (folder / "probe.py").write_text(f"print({json.dumps(machine)!r})")
    _, records = run("--only", "tests", "--patience", "0.05", status=1, folder=folder)
    assert statuses(records) == {"A.Hangs": "FAILED", "A.Crashes": "FAILED", "A.Passes": "ok"}
    assert records["A.Hangs"]["summary"].startswith("stopped after")
    assert "Segmentation fault" in records["A.Crashes"]["summary"]


def test_a_step_ends_at_its_deadline(python):
    code = """
import jobs, time
tasks = [jobs.Task(name, ["sleep", "60"], 60) for name in "ab"]
ended = jobs.run_all(tasks, time.monotonic() + 1)
print([outcome and outcome.seconds < 30 for _, outcome in ended])
"""
    assert python("-c", code).stdout == "[True, None]\n"


def test_the_systems_take_turns_and_train_alike_even_if_graphs_fail(run):
    # PyTorch's compiler would take longer than all the rest.
    faults = {"TORCH_COMPILE_DISABLE": "1", "AUTOPAR_DOUBLE_INJECT": "cuGraphLaunch:2:700"}
    _, records = run("--tiny", "--only", "llama-1b", status=1, **faults)
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in records["llama-1b-tiny, autopar"]["summary"]
    own, peer = (records[f"llama-1b-tiny, {x}"] for x in ("autopar, no graphs", "eager PyTorch"))
    assert len(own["turns"]) == len(peer["turns"]) == 3
    assert own["last_loss"] == pytest.approx(peer["last_loss"], rel=1e-3)
    assert own["predicted_seconds"] > 0
    ratio = records["llama-1b-tiny, eager PyTorch over autopar, no graphs"]["ratio"]
    assert ratio == pytest.approx(own["tokens_per_second"] / peer["tokens_per_second"])


def test_the_profile_gives_rates_and_source_lines(run, tmp_path):
    text, records = run("--tiny", "--only", "profile")
    assert list(statuses(records).values()) == ["ok"] * 3
    for row in (r"GB/s  kernel\n", r"TFLOP/s  matmul\n", r"TFLOP/s  attention\n", r" gpt.py:\d+\n"):
        assert re.search(row, text)
    assert "matmul [64,128,32] gpt.py" in (tmp_path / "out/profile.txt").read_text()
    assert len(list(tmp_path.glob("out/trace-*.json.gz"))) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--only", "fp32"], "there is no step, group or check 'fp32'"),
        (["--jobs", "0"], "at least 1"),
        (["--patience", "nan"], "a positive number"),
        (["--out", "LICENSE"], "--out needs a folder"),
        (["--under", "no-such-program"], "there is no program"),
    ],
)
def test_a_bad_option_is_refused(python, options, message):
    result = python("run", *options)
    assert result.returncode == 2
    assert message in result.stderr


def test_a_folder_in_use_is_left_alone(tmp_path, doubles):
    (tmp_path / "mine").touch()
    result = subprocess.run([SCRIPT, tmp_path], capture_output=True, text=True)
    assert "is not an empty folder" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
