"""Checks that a long run of autopar-run does not grow in memory or in open files.

It shuffles a token file, evaluates, saves checkpoints and logs, so all of those count.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.torch import save_file

import autopar
from workloads import ADAMW, GPTS

PERIODS = 10
# The allocator's pools settle in the first periods, each of which evaluates and saves once.
SETTLING_PERIODS = 2
TOLERANCE_KIB = 512


def prepare(workload, mesh, folder):
    model = workload.model()
    strategy = {"mesh": mesh, "optimizer": {"type": "adamw", **ADAMW}}
    autopar.compile(autopar.from_torch(model, workload.batch(0)), strategy).save(folder / "model")
    save_file(model.state_dict(), folder / "weights")
    tokens = np.concatenate([workload.batch(step)["tokens"].flatten() for step in range(256)])
    np.save(folder / "tokens.npy", tokens.astype(np.uint16))


def measure(pid):
    """Anonymous KiB and open files. Pages of mapped files, such as the data, do not count."""
    found = re.search(r"^RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    return int(found[1]), len(list(Path(f"/proc/{pid}/fd").iterdir()))


def train(runner, folder, period):
    """Yields a step, its loss and the measures, in the middle of each period."""
    flags = {
        "weights": "weights",
        "tokens": "tokens.npy",
        "feed": "tokens=ids,targets=next",
        "shuffle": 0,
        "steps": PERIODS * period,
        "warmup": period,
        "lr-decay": "cosine",
        "eval-tokens": "tokens.npy",
        "eval-every": period,
        "eval-steps": 4,
        "checkpoints": "saved",
        "checkpoint-every": period,
        "keep-last": 2,
        "log": "log",
        "format": "json",
    }
    command = [runner, "model", *(f"--{name}={value}" for name, value in flags.items())]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as child:
        for event in map(json.loads, child.stdout):
            if event["event"] == "step" and event["step"] % period == period // 2:
                yield event["step"], float(event["outputs"]["loss"]), *measure(child.pid)
    if child.returncode:
        sys.exit(f"{runner} failed with status {child.returncode}")


def main():
    built = Path(__file__).resolve().parents[1] / "build" / "bin" / "autopar-run"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", choices=GPTS, default="gpt-tiny")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--mesh", default="dp=2")
    parser.add_argument("--runner", type=Path, default=built, help="the path of autopar-run")
    options = parser.parse_args()
    if options.steps < 10 * PERIODS or options.steps % PERIODS:
        parser.error(f"--steps must be a multiple of {PERIODS}, and at least {10 * PERIODS}")
    if not options.runner.is_file():
        parser.error(f"there is no {options.runner}: build it, or give --runner")

    samples = []
    with tempfile.TemporaryDirectory() as folder:
        prepare(GPTS[options.workload], options.mesh, Path(folder))
        print(f"{'step':>8}{'loss':>10}{'anonymous KiB':>16}{'open files':>12}")
        for step, loss, kib, files in train(
            options.runner.resolve(), folder, options.steps // PERIODS
        ):
            print(f"{step:8}{loss:10.4f}{kib:16,}{files:12}", flush=True)
            samples.append((kib, files))
    kib, files = np.subtract(samples[-1], samples[SETTLING_PERIODS])
    print(f"Growth after settling: {kib} KiB and {files} files.")
    if kib > TOLERANCE_KIB or files > 0:
        sys.exit(f"That is more than {TOLERANCE_KIB} KiB and 0 files.")


if __name__ == "__main__":
    main()
