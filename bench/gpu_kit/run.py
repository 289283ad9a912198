#!/usr/bin/env python3
"""Checks autopar against PyTorch on this machine's GPUs, and times gpt2-124m beside it.

It ends within 8 minutes, with status 1 if anything failed or was cut short.
"""

import argparse
import ctypes
import json
import os
import signal
import site
import subprocess
import sys
import time
from pathlib import Path

from cases import CHECKS

KIT = Path(__file__).resolve().parent
DEADLINE = time.monotonic() + 450
# This limits the loss's error after 25 steps in bf16.
LOSS_TOLERANCE = 0.02


def make_environment() -> dict[str, str]:
    """NVIDIA's libraries come from PyTorch's packages if it has them, and else from the toolkit."""
    roots = [*site.getsitepackages(), site.getusersitepackages()]
    folders = [KIT / "lib", os.environ.get("LD_LIBRARY_PATH")]
    folders += [folder for root in roots for folder in sorted(Path(root).glob("nvidia/*/lib"))]
    folders.append(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64"))
    return {
        # Every rank is on this node.
        "NCCL_SOCKET_IFNAME": "lo",
        "AUTOPAR_TIMEOUT": "30",
        **os.environ,
        "AUTOPAR_LIBRARY_DIR": str(KIT / "lib"),
        "LD_LIBRARY_PATH": os.pathsep.join(str(folder) for folder in folders if folder),
    }


def find_gpus() -> list[str]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(f"this machine has no NVIDIA driver: {error}")
    count, name, names = ctypes.c_int(), ctypes.create_string_buffer(256), []
    if driver.cuInit(0) != 0 or driver.cuDeviceGetCount(ctypes.byref(count)) != 0:
        sys.exit("NVIDIA's driver finds no GPU")
    for ordinal in range(count.value):
        driver.cuDeviceGetName(name, len(name), ordinal)
        names.append(name.value.decode())
    return names


def run(title: str, command: list[str | Path], seconds: float = 90) -> str | None:
    """Prints how a job went. Returns its last line, or None if it failed."""
    with subprocess.Popen(
        command,
        env=make_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as job:
        try:
            output, errors = job.communicate(timeout=min(seconds, DEADLINE - time.monotonic()))
        except subprocess.TimeoutExpired:
            # Unlike a kill, this lets torchrun end its ranks.
            job.terminate()
            try:
                output, errors = job.communicate(timeout=2)
            except subprocess.TimeoutExpired as cut:
                os.killpg(job.pid, signal.SIGKILL)
                output, errors = ((text or b"").decode() for text in (cut.stdout, cut.stderr))
            errors += "it took too long\n"
        except KeyboardInterrupt:
            job.terminate()
            raise
    if job.returncode != 0 or not output:
        print(f"FAILED {title}\n{output}{errors}", flush=True)
        return None
    last = output.splitlines()[-1]
    warnings = [line for line in errors.splitlines() if line.startswith("autopar:")]
    print(f"ok     {title}: {last}", *warnings, sep="\n", flush=True)
    return last


def work(*arguments: str, gpus: int = 1) -> list[str | Path]:
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", str(gpus)]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [sys.executable, *(torchrun if gpus > 1 else []), KIT / "worker.py", *arguments]


def compare_speed(case: str) -> bool:
    results = {}
    for system in ("autopar", "eager", "compiled"):
        if line := run(f"{case}, {system}", work("time", case, system), seconds=180):
            results[system] = json.loads(line)
    own = results.pop("autopar", None)
    if own is None or not results:
        return False
    agrees = True
    for system, peer in results.items():
        print(
            f"autopar takes {own['seconds'] * 1e3:.1f} ms a step, and {system} PyTorch "
            f"{peer['seconds'] * 1e3:.1f} ms: {peer['seconds'] / own['seconds']:.2f} times as long"
        )
        if not abs(own["loss"] - peer["loss"]) <= LOSS_TOLERANCE * peer["loss"]:
            print(f"FAILED the last loss is {own['loss']}, but {peer['loss']} in {system} PyTorch")
            agrees = False
    return agrees and len(results) == 2


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["tests", "tool", *CHECKS, "speed"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="default: all")
    chosen = parser.parse_args().only
    gpus = find_gpus()
    print(f"{len(gpus)} x {gpus[0]}", flush=True)

    passed = []
    if "tests" in chosen:
        passed.append(run("device and transport", [KIT / "bin/gpu-tests", "--gtest_brief=1"], 150))
    if "tool" in chosen:
        passed.append(run("autopar-run", work("tool", "f32")))
    for name, case in CHECKS.items():
        if name in chosen and case.gpus > len(gpus):
            print(f"skipped {name}: it needs {case.gpus} GPUs")
        elif name in chosen:
            passed.append(run(name, work("check", name, gpus=case.gpus)))
    if "speed" in chosen:
        passed.append(compare_speed("gpt2-124m"))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
